//! Stored names: what they look like, and what they say of a key.

use std::io;

use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::gocryptfs::name::{
    self, FOLDER_IV_FILE, FolderIv, LONG, MAX_FULL_NAME_LEN, NameCipher, STEP, Shape, fronts, is_encrypted,
};
use cryptfs_format::gocryptfs::{Key, Names, Settings};
use lowerfs::errno::unless_absent;
use lowerfs::{Dir, StoredName, known_name};

use crate::Location;
use crate::diagnostic::{Diagnostic, Result, escape};
use crate::names::NameKind;

/// How many of the root's names a key is tried on.
const TRIED_NAMES: usize = 64;

/// A root folder, and the first names in it.
#[derive(Clone, Copy)]
pub(crate) struct RootSample<'a> {
    pub(crate) dir: &'a Dir,
    pub(crate) names: &'a [StoredName],
}

/// Whether it is the config, a side file or a long name, or a temporary file or copy of one.
pub fn is_reserved(stored: &StoredName) -> bool {
    let stored = undotted(stored);
    let is_like = |own: &str| stored.starts_with(own.as_bytes());
    // A conflict copy has its text in front of the extension.
    let is_copy = is_like("gocryptfs") && (stored.ends_with(b".conf") || stored.ends_with(b".diriv"));
    is_copy || [FILE_NAME, FOLDER_IV_FILE, LONG].into_iter().any(is_like)
}

/// Whether it is one of the format's names, perhaps with a sync tool's text around it.
pub fn looks_stored(stored: &StoredName) -> bool {
    is_reserved(stored) || fronts(undotted(stored)).any(is_encrypted)
}

/// Tools hide the file that they are writing behind a leading dot.
fn undotted(stored: &StoredName) -> &[u8] {
    stored.as_bytes().strip_prefix(b".").unwrap_or(stored.as_bytes())
}

impl RootSample<'_> {
    /// How many of the user's entries pass `test`, and how many do not.
    pub(super) fn count(self, test: impl Fn(&StoredName) -> bool) -> (usize, usize) {
        let entries = self.names.iter().filter(|name| {
            NameKind::of(name) != NameKind::Housekeeping
                && (!is_reserved(name) || Shape::of(name.as_bytes()) == Shape::Long)
        });
        entries.fold((0, 0), |(yes, no), name| if test(name) { (yes + 1, no) } else { (yes, no + 1) })
    }

    /// Doubts a config that claims plain names if the stored ones look encrypted. Its flags are not authenticated, and
    /// without the root's IV no name can be tried. A user's own names can look the same, so reading stays allowed.
    pub(super) fn doubt_plain_names(self, settings: Settings) -> Option<Diagnostic> {
        let (random, other) =
            (settings.names == Names::Plain).then(|| self.count(|it| name::looks_random(it.as_bytes())))?;
        (random >= other.max(1)).then(|| {
            Diagnostic::new(
                "its config says that names are not encrypted, but the stored ones look so",
                "restore gocryptfs.conf and gocryptfs.diriv from a backup; \
             if those names are your own, move them into a subfolder of the encrypted folder",
            )
        })
    }
}

pub(super) fn has_ivs(settings: Settings) -> bool {
    matches!(settings.names, Names::Encrypted { folder_ivs: true, .. })
}

/// The IV of a folder's names, unless its side file is missing, has the wrong length, or holds only zeros.
pub fn folder_iv(dir: &Dir, settings: Settings) -> io::Result<Option<FolderIv>> {
    if !has_ivs(settings) {
        return Ok(Some(FolderIv::DETERMINISTIC));
    }
    let bytes = unless_absent(dir.read_small(&known_name(FOLDER_IV_FILE), FolderIv::LEN))?;
    Ok(bytes.flatten().and_then(|bytes| FolderIv::parse(&bytes)))
}

/// Whether a folder has a sound IV, whatever the volume's settings.
pub(super) fn holds_iv(dir: &Dir) -> bool {
    matches!(folder_iv(dir, Settings::default()), Ok(Some(_)))
}

/// The random IV of the volume's root, which tells one volume from another. With plain or deterministic names there is none.
pub fn root_iv(location: &Location) -> Option<[u8; FolderIv::LEN]> {
    folder_iv(&location.root().ok()?, Settings::default()).ok()??.bytes().try_into().ok()
}

/// Fails if the root needs an IV and has none. A view could then neither list nor make a name.
pub(crate) fn check_root_iv(location: &Location, settings: Settings) -> Result<()> {
    let (root, dir) = (location.root()?, location.dir());
    root.open_for_reading().map_err(Diagnostic::at(dir))?;
    let iv = folder_iv(&root, settings).map_err(Diagnostic::at(&dir.join(FOLDER_IV_FILE)))?;
    iv.map(drop).ok_or_else(|| {
        Diagnostic::new(
            format!("gocryptfs.diriv in {} is missing or damaged, so no name there can be read", escape(dir)),
            "check the folder and --header, or restore that file from a backup: a new one would not do",
        )
    })
}

/// The clear name of an entry, if it decrypts.
fn open_name(cipher: &NameCipher, dir: &Dir, iv: FolderIv, stored: &[u8]) -> Option<Vec<u8>> {
    if Shape::of(stored) != Shape::Long {
        return cipher.open(iv, stored).ok();
    }
    let full = dir.read_small(&known_name(name::side_file(stored)), MAX_FULL_NAME_LEN).ok()??;
    cipher.open_long(iv, stored, &full).ok()
}

/// The result of trying a key on the root's names. They have no MAC, so only valid padding shows that one has opened.
#[derive(Clone, Copy, Default)]
pub(super) struct NameTrial {
    opened: u32,
    pub(super) failed: u32,
    /// The bytes of padding that were right. A wrong key gets each right once in 256 times.
    padding: usize,
}

impl NameTrial {
    pub(super) fn of(root: RootSample<'_>, key: &Key) -> Self {
        let mut trial = Self::default();
        let Ok(Some(iv)) = folder_iv(root.dir, key.settings) else { return trial };
        let cipher = NameCipher::new(key);
        let is_entry = |stored: &[u8]| is_encrypted(stored) || Shape::of(stored) == Shape::Long;
        let entries =
            root.names.iter().filter(|it| key.settings.names != Names::Plain && is_entry(it.as_bytes()));
        for stored in entries.take(TRIED_NAMES) {
            if let Some(clear) = open_name(&cipher, root.dir, iv, stored.as_bytes()) {
                trial.opened += 1;
                trial.padding += STEP - clear.len() % STEP;
            } else {
                trial.failed += 1;
            }
        }
        trial
    }

    /// Whether chance is ruled out.
    pub(super) fn is_sure(self) -> bool {
        self.opened >= self.failed && self.padding >= 4
    }

    pub(super) fn is_likely(self) -> bool {
        self.is_sure() || (self.opened > 0 && self.failed == 0)
    }
}
