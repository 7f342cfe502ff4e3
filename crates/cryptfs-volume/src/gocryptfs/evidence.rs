//! Trying a master key on what is sealed in a folder: file contents, link targets and attribute values.

use std::io::Result;
use std::num::NonZeroU8;

use cryptfs_format::MasterKey;
use cryptfs_format::gocryptfs::attribute::{AttributeCipher, STORED_PREFIX};
use cryptfs_format::gocryptfs::block::{BLOCK_LEN, BlockCipher, FileId};
use cryptfs_format::gocryptfs::link::LinkCipher;
use cryptfs_format::gocryptfs::name::is_base64;
use cryptfs_format::gocryptfs::size::BlockIndex;
use cryptfs_format::gocryptfs::{Base64, Cipher, Key, Names, Settings};
use cryptfs_format::size::Stored;
use lowerfs::{Dir, File, FileType, LowerFile, Region, Widening, xattr};
use rustix::fs::OFlags;

use super::names::{self, NameTrial, RootSample};
use super::sample::{SampledEntry, file_id, sample_tree};

/// The lowest `-longnamemax` that gocryptfs accepts.
pub(super) const LOWEST_NAME_LIMIT: NonZeroU8 = NonZeroU8::new(62).unwrap();
/// How many entries are looked at for a key that needs proof.
pub(super) const LARGE_SAMPLE: usize = 100_000;
/// The search ends once this many more things have opened than have not.
const ENOUGH_SUCCESSES: u32 = 3;
/// It also ends once this many have not opened.
const MAX_FAILURES: u32 = 1000;
/// A link target of one byte, sealed and in base64.
const SHORTEST_TARGET: usize = 44;

/// One way to use the master key, and how many things it has opened.
struct CipherTrial {
    settings: Settings,
    blocks: BlockCipher,
    links: LinkCipher,
    attributes: AttributeCipher,
    opened: u32,
}

/// The result of trying a master key with each cipher, with and without HKDF.
pub(super) struct Evidence {
    trials: Vec<CipherTrial>,
    /// How many sealed things have been tried.
    pub(super) tried: u32,
    /// Whether no entry was left out.
    pub(super) is_complete: bool,
    pub(super) has_clear_files: bool,
}

/// How well a key and its settings fit what a folder stores.
pub(super) enum Fit {
    /// It opens at least half of what was tried.
    Proven,
    /// It opens some of it.
    Minority,
    /// It opens the root's names, and nothing that is sealed.
    NamesOpen,
    /// Likewise, but so few names that it may be chance. It has failed on this many sealed things.
    NamesMayOpen { sealed: u32 },
    /// It has failed on this many sealed things and names.
    NothingOpens { sealed: u32, names: u32 },
    /// What is stored was written with other settings.
    Contradicted,
}

impl Evidence {
    pub(super) fn gather(root: &Dir, master: &MasterKey, entries: usize) -> Self {
        let trial = |(cipher, hkdf)| {
            let settings = Settings { cipher, hkdf, ..Settings::default() };
            let key = Key { master: master.clone(), settings };
            // Padding is taken off a link's target before it is tried.
            let (links, attributes) = (LinkCipher::new(&key), AttributeCipher::new(&key));
            CipherTrial { settings, blocks: BlockCipher::new(&key), links, attributes, opened: 0 }
        };
        let trials = Cipher::ALL.into_iter().flat_map(|cipher| [(cipher, true), (cipher, false)]).map(trial);
        let mut found =
            Self { trials: trials.collect(), tried: 0, is_complete: true, has_clear_files: false };
        found.is_complete = found.try_xattrs(&root.as_file()).is_ok();
        for (seen, entry) in sample_tree(root).enumerate() {
            let opened = found.best().map_or(0, |(_, opened)| opened);
            let failed = found.tried - opened;
            if seen == entries || opened >= failed + ENOUGH_SUCCESSES || failed >= MAX_FAILURES {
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

    pub(super) fn fit(&self, root: RootSample<'_>, key: &Key) -> Fit {
        let Settings { cipher, hkdf, .. } = key.settings;
        let trial = self.trials.iter().find(|it| (it.settings.cipher, it.settings.hkdf) == (cipher, hkdf));
        let opened = trial.map_or(0, |trial| trial.opened);
        let names = NameTrial::of(root, key);
        let has_other_names = || {
            (!names::has_ivs(key.settings) && names::holds_iv(root.dir))
                || namings(root, key).any(|(settings, tried)| {
                    let kind = |it: Settings| (names::has_ivs(it), it.base64, it.names == Names::Plain);
                    tried.is_sure() && kind(settings) != kind(key.settings)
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

    fn try_entry(&mut self, SampledEntry { dir, name, status }: &SampledEntry) -> Result<()> {
        match status.kind {
            FileType::Directory => self.try_xattrs(&dir.open_path(name)?),
            FileType::RegularFile => {
                let file = dir.open_file(name, OFlags::RDONLY)?;
                match file_id(&file)? {
                    Some(id) => self.try_contents(&file, id, Stored(status.size)),
                    None => self.has_clear_files |= status.size > 0 && !names::is_reserved(name),
                }
                self.try_xattrs(&file)
            }
            FileType::Symlink => {
                let mut target = dir.read_link(name)?;
                if target.len() >= SHORTEST_TARGET && target.iter().all(is_base64) {
                    target.retain(|&byte| byte != b'=');
                    self.record(|trial| trial.links.open(&target).is_ok());
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn try_xattrs(&mut self, file: &File) -> Result<()> {
        for name in xattr::names(file)?.iter().filter(|name| name.starts_with(STORED_PREFIX.as_bytes())) {
            // An empty value is stored empty, and opens under any key.
            if let Some(value) = xattr::find(file, name, Widening::Never)?.filter(|value| !value.is_empty()) {
                self.record(|trial| trial.attributes.open_value(&value).is_ok());
            }
        }
        Ok(())
    }

    /// Any block may be damaged or a hole, so this tries both ends and the start of the data between.
    fn try_contents(&mut self, file: &File, id: FileId, size: Stored) {
        let past_start = 2 * BLOCK_LEN as u64;
        let inner = file.find_region(Region::Data, past_start).unwrap_or(Some(past_start)).unwrap_or(0);
        let offsets = [0, size.0 - 1, inner, inner + BLOCK_LEN as u64].map(Stored);
        let blocks =
            |cipher: Cipher| offsets.into_iter().filter_map(move |at| sealed(file, cipher, size, at));
        if Cipher::ALL.into_iter().any(|cipher| blocks(cipher).next().is_some()) {
            self.record(|CipherTrial { blocks: opener, .. }| {
                blocks(opener.cipher()).any(|(index, stored)| {
                    let clear =
                        &mut [0; BLOCK_LEN][..stored.len().saturating_sub(opener.cipher().overhead())];
                    opener.open(id, index, &stored, clear).is_ok()
                })
            });
        }
    }

    fn record(&mut self, opens: impl Fn(&CipherTrial) -> bool) {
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

/// Each way to encrypt names under the key's subkeys, with the result of trying it on the root.
pub(super) fn namings(root: RootSample<'_>, key: &Key) -> impl Iterator<Item = (Settings, NameTrial)> {
    let ways = [(true, Base64::Unpadded), (false, Base64::Unpadded), (true, Base64::Padded)];
    ways.into_iter().map(move |(folder_ivs, base64)| {
        // Under any limit, names that are stored on the other side of it fail.
        let tried = [NonZeroU8::MAX, LOWEST_NAME_LIMIT].map(|long_name_max| {
            let settings =
                Settings { names: Names::Encrypted { folder_ivs, long_name_max }, base64, ..key.settings };
            (settings, NameTrial::of(root, &Key { master: key.master.clone(), settings }))
        });
        if tried[0].1.failed <= tried[1].1.failed { tried[0] } else { tried[1] }
    })
}
