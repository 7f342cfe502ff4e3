//! Stored names: what they look like, and what they say of a key.

use std::fs::File;
use std::io::Result;
use std::path::Path;

use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::gocryptfs::name::{
    self, FOLDER_IV_FILE, FolderIv, LONG, MAX_FULL_NAME_LEN, NameCipher, STEP, Shape, fronts,
};
pub use cryptfs_format::gocryptfs::name::{is_base64, is_encrypted, originals};
use cryptfs_format::gocryptfs::{Key, Names, Settings};

use super::{Doubt, Refusal};
use crate::entries::Kind;
use crate::survey::GLANCE;
use crate::{Error, disk};

/// Why a stored name does not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameFault {
    MissingFolderIv,
    DamagedFolderIv,
    DamagedName,
    MissingSideFile,
    DamagedSideFile,
}

/// How many of the root's names a key is tried on.
const SAMPLE: usize = 64;

/// Whether it is the config, a side file or a long name, or a draft or copy of one.
pub fn is_reserved(stored: &[u8]) -> bool {
    let stored = stored.strip_prefix(b".").unwrap_or(stored);
    let is_like = |own: &str| stored.starts_with(own.as_bytes());
    // A conflict copy has its text in front of the extension.
    let is_copy = is_like("gocryptfs") && (stored.ends_with(b".conf") || stored.ends_with(b".diriv"));
    is_copy || [FILE_NAME, FOLDER_IV_FILE, LONG].into_iter().any(is_like)
}

/// Whether it is one of the format's names, perhaps with a sync tool's text around it.
pub fn looks_stored(stored: &[u8]) -> bool {
    let stored = stored.strip_prefix(b".").unwrap_or(stored);
    is_reserved(stored) || fronts(stored).any(is_encrypted)
}

/// The first names in a folder, as far as it can be listed.
fn glance(dir: &File) -> impl Iterator<Item = Vec<u8>> {
    disk::names(dir).into_iter().flatten().map_while(Result::ok).take(GLANCE)
}

/// Of the root's first entries, how many pass `test` and how many do not.
pub(super) fn count_in_root(root: &File, test: fn(&[u8]) -> bool) -> (usize, usize) {
    let entries = glance(root).filter(|name| {
        Kind::of(name) != Kind::Housekeeping && (!is_reserved(name) || Shape::of(name) == Shape::Long)
    });
    entries.fold((0, 0), |(yes, no), name| if test(&name) { (yes + 1, no) } else { (yes, no + 1) })
}

/// Flags are not authenticated, and without the root's IV no name can be tried. A user's own names can
/// look the same, so this is no reason to keep anyone from reading.
pub(super) fn doubt_plain(root: &File, settings: Settings) -> Option<Doubt> {
    let (random, other) =
        (settings.names == Names::Plain).then(|| count_in_root(root, name::looks_random))?;
    (random >= other.max(1)).then_some(Doubt::EncryptedNames)
}

pub(super) fn has_ivs(settings: Settings) -> bool {
    matches!(settings.names, Names::Encrypted { folder_ivs: true, .. })
}

/// The IV of a folder's names, or what is wrong with its side file.
pub fn folder_iv(dir: &File, settings: Settings) -> Result<std::result::Result<FolderIv, NameFault>> {
    if !has_ivs(settings) {
        return Ok(Ok(FolderIv::DETERMINISTIC));
    }
    Ok(match disk::unless_absent(disk::read_small(dir, FOLDER_IV_FILE.as_bytes(), FolderIv::LEN))? {
        None => Err(NameFault::MissingFolderIv),
        Some(bytes) => bytes.and_then(|bytes| FolderIv::parse(&bytes)).ok_or(NameFault::DamagedFolderIv),
    })
}

/// Whether a folder has a sound IV, whatever the volume's settings.
pub(super) fn holds_iv(dir: &File) -> bool {
    matches!(folder_iv(dir, Settings::default()), Ok(Ok(_)))
}

/// Without the root's IV a view could neither list nor make a name.
pub fn check_root(dir: &Path, settings: Settings) -> std::result::Result<(), Error> {
    let iv = folder_iv(&disk::open_root(dir)?, settings).map_err(Error::at(&dir.join(FOLDER_IV_FILE)))?;
    iv.map(drop).map_err(|_| Refusal::RootIv.at(dir))
}

/// The clear name of an entry, or what is wrong with its name.
pub fn open(
    cipher: &NameCipher,
    dir: &File,
    iv: FolderIv,
    stored: &[u8],
) -> Result<std::result::Result<Vec<u8>, NameFault>> {
    if Shape::of(stored) != Shape::Long {
        return Ok(cipher.open(iv, stored).map_err(|_| NameFault::DamagedName));
    }
    Ok(match disk::unless_absent(disk::read_small(dir, &name::side_file(stored), MAX_FULL_NAME_LEN))? {
        None => Err(NameFault::MissingSideFile),
        Some(full) => {
            full.and_then(|full| cipher.open_long(iv, stored, &full).ok()).ok_or(NameFault::DamagedSideFile)
        }
    })
}

/// How a key fares with the root's names. They have no tag, so only their padding speaks.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    opened: u32,
    pub(super) failed: u32,
    /// The bytes of padding that were right. A wrong key gets each right once in 256 times.
    padding: usize,
}

impl Tally {
    pub(super) fn of(root: &File, key: &Key) -> Self {
        let mut tally = Self::default();
        let Ok(Ok(iv)) = folder_iv(root, key.settings) else { return tally };
        let cipher = NameCipher::new(key);
        let is_entry = |stored: &Vec<u8>| is_encrypted(stored) || Shape::of(stored) == Shape::Long;
        for stored in
            glance(root).filter(|stored| key.settings.names != Names::Plain && is_entry(stored)).take(SAMPLE)
        {
            if let Ok(Ok(clear)) = open(&cipher, root, iv, &stored) {
                tally.opened += 1;
                tally.padding += STEP - clear.len() % STEP;
            } else {
                tally.failed += 1;
            }
        }
        tally
    }

    /// Whether chance is ruled out.
    pub(super) fn is_sure(self) -> bool {
        self.opened >= self.failed && self.padding >= 4
    }

    pub(super) fn is_likely(self) -> bool {
        self.is_sure() || (self.opened > 0 && self.failed == 0)
    }
}
