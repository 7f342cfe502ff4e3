//! Trying a master key on what is sealed in a folder: file contents, link targets and attribute values.

use std::fs::File;
use std::io::Result;
use std::os::unix::fs::FileExt;

use cryptfs_format::MasterKey;
use cryptfs_format::gocryptfs::attribute::{AttributeCipher, STORED_PREFIX};
use cryptfs_format::gocryptfs::block::{BLOCK_LEN, BlockCipher, FileId, HEADER_LEN};
use cryptfs_format::gocryptfs::link::LinkCipher;
use cryptfs_format::gocryptfs::size::BlockIndex;
use cryptfs_format::gocryptfs::{Cipher, Key, Names, Settings};
use cryptfs_format::size::Stored;
use rustix::fs::{FileType, OFlags};

use super::names::{self, Tally};
use super::recover;
use super::stroll::{Seen, Stroll};
use crate::disk;

/// How many entries are looked at for a key that needs proof.
pub(super) const THOROUGH: usize = 100_000;
/// The search ends once this many more things have opened than have not.
const LEAD: u32 = 3;
/// Or once this many have not.
const HOPELESS: u32 = 1000;
/// A link target of one byte, sealed and in base64.
const SHORTEST_TARGET: usize = 44;

/// One way to use the master key, and how many things it has opened.
struct Trial {
    settings: Settings,
    blocks: BlockCipher,
    links: LinkCipher,
    attributes: AttributeCipher,
    opened: u32,
}

pub(super) struct Evidence {
    trials: Vec<Trial>,
    /// How many sealed things have been tried.
    pub(super) tried: u32,
    /// Whether no entry was left out.
    pub(super) is_complete: bool,
    pub(super) has_clear_files: bool,
}

/// What a folder says of a key with its settings.
pub(super) enum Fit {
    /// It opens at least half of what was tried.
    Proven,
    /// It opens some of it.
    Minority,
    /// It opens nothing that is sealed, but the root's names.
    NamesOpen,
    /// Likewise, but so few names that it may be chance. It has failed on this many sealed things.
    NamesMayOpen { sealed: u32 },
    /// It has failed on this many sealed things and names.
    NothingOpens { sealed: u32, names: u32 },
    /// What is stored was written with other settings.
    Contradicted,
}

impl Evidence {
    pub(super) fn gather(root: &File, master: &MasterKey, entries: usize) -> Self {
        let trial = |(cipher, hkdf)| {
            let settings = Settings { cipher, hkdf, ..Settings::default() };
            let key = Key { master: master.clone(), settings };
            // Padding is taken off a link's target before it is tried.
            let (links, attributes) = (LinkCipher::new(&key), AttributeCipher::new(&key));
            Trial { settings, blocks: BlockCipher::new(&key), links, attributes, opened: 0 }
        };
        let trials = Cipher::ALL.into_iter().flat_map(|cipher| [(cipher, true), (cipher, false)]).map(trial);
        let mut found =
            Self { trials: trials.collect(), tried: 0, is_complete: true, has_clear_files: false };
        found.is_complete = found.try_attributes(root).is_ok();
        for (seen, entry) in Stroll::new(root).enumerate() {
            let opened = found.best().map_or(0, |(_, opened)| opened);
            let failed = found.tried - opened;
            if seen == entries || opened >= failed + LEAD || failed >= HOPELESS {
                found.is_complete = false;
                break;
            }
            found.is_complete &= entry.and_then(|entry| found.try_entry(&entry)).is_ok();
        }
        found
    }

    /// The cipher and subkeys that have opened the most, and how much. The rest of the settings is the default.
    pub(super) fn best(&self) -> Option<(Settings, u32)> {
        let best = self.trials.iter().max_by_key(|trial| trial.opened)?;
        (best.opened > 0).then_some((best.settings, best.opened))
    }

    pub(super) fn fit(&self, root: &File, key: &Key) -> Fit {
        let Settings { cipher, hkdf, .. } = key.settings;
        let trial = self.trials.iter().find(|it| (it.settings.cipher, it.settings.hkdf) == (cipher, hkdf));
        let opened = trial.map_or(0, |trial| trial.opened);
        let names = Tally::of(root, key);
        let has_other_names = || {
            (!names::has_ivs(key.settings) && names::holds_iv(root))
                || recover::namings(root, key).any(|(settings, tally)| {
                    let kind = |it: Settings| (names::has_ivs(it), it.base64, it.names == Names::Plain);
                    tally.is_sure() && kind(settings) != kind(key.settings)
                })
        };
        match opened {
            _ if !names.is_sure() && has_other_names() => Fit::Contradicted,
            0 if self.best().is_some() => Fit::Contradicted,
            0 if names.is_sure() => Fit::NamesOpen,
            0 if names.is_likely() => Fit::NamesMayOpen { sealed: self.tried },
            0 => Fit::NothingOpens { sealed: self.tried, names: names.failed },
            _ if opened * 2 < self.tried => Fit::Minority,
            _ => Fit::Proven,
        }
    }

    fn try_entry(&mut self, Seen { dir, name, stat }: &Seen) -> Result<()> {
        match disk::kind(stat) {
            FileType::Directory => self.try_attributes(&disk::open_folder(dir, name)?),
            FileType::RegularFile => {
                let file = disk::open_file(dir, name, OFlags::RDONLY)?;
                match file_id(&file)? {
                    Some(id) => self.try_contents(&file, id, Stored(stat.st_size as u64)),
                    None => self.has_clear_files |= stat.st_size > 0 && !names::is_reserved(name),
                }
                self.try_attributes(&file)
            }
            FileType::Symlink => {
                let mut target = disk::link_target(dir, name)?;
                if target.len() >= SHORTEST_TARGET && target.iter().all(names::is_base64) {
                    target.retain(|&byte| byte != b'=');
                    self.record(|trial| trial.links.open(&target).is_ok());
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn try_attributes(&mut self, file: &File) -> Result<()> {
        let names = disk::attribute_names(file)?;
        for name in names.iter().filter(|name| name.starts_with(STORED_PREFIX.as_bytes())) {
            // An empty value is stored empty, and opens under any key.
            if let Some(value) = disk::attribute(file, name)?.filter(|value| !value.is_empty()) {
                self.record(|trial| trial.attributes.open_value(&value).is_ok());
            }
        }
        Ok(())
    }

    /// Any block may be damaged or a hole, so this tries both ends and the start of the data between.
    fn try_contents(&mut self, file: &File, id: FileId, size: Stored) {
        let inner = disk::data_from(file, 2 * BLOCK_LEN as u64).unwrap_or(0);
        let offsets = [0, size.0 - 1, inner, inner + BLOCK_LEN as u64].map(Stored);
        let blocks =
            |cipher: Cipher| offsets.into_iter().filter_map(move |at| sealed(file, cipher, size, at));
        if Cipher::ALL.into_iter().any(|cipher| blocks(cipher).next().is_some()) {
            self.record(|Trial { blocks: opener, .. }| {
                blocks(opener.cipher()).any(|(index, stored)| {
                    let clear =
                        &mut [0; BLOCK_LEN][..stored.len().saturating_sub(opener.cipher().overhead())];
                    opener.open(id, index, &stored, clear).is_ok()
                })
            });
        }
    }

    fn record(&mut self, opens: impl Fn(&Trial) -> bool) {
        self.tried += 1;
        if let Some(trial) = self.trials.iter_mut().find(|trial| opens(trial)) {
            trial.opened += 1;
        }
    }
}

/// The block at a stored offset, unless it cannot be read or is zeros, which open under any key.
fn sealed(file: &File, cipher: Cipher, size: Stored, at: Stored) -> Option<(BlockIndex, Vec<u8>)> {
    let index = cipher.block_at(at);
    let start = cipher.stored_start(index).0;
    let mut stored = vec![0; size.0.checked_sub(start)?.min(cipher.stored_block_len() as u64) as usize];
    file.read_exact_at(&mut stored, start).ok()?;
    stored.iter().any(|&byte| byte != 0).then_some((index, stored))
}

pub fn file_id(file: &File) -> Result<Option<FileId>> {
    let mut header = [0; HEADER_LEN];
    match file.read_exact_at(&mut header, 0) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| FileId::from_header(&header)),
    }
}
