//! Encrypted names, with the side files that hold a folder's IV and its long names.

mod recovered;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Result;
use std::time::{Duration, Instant};

use cryptfs_format::gocryptfs::block::BlockCipher;
use cryptfs_format::gocryptfs::link::LinkCipher;
use cryptfs_format::gocryptfs::name::{self, FOLDER_IV_FILE, FolderIv, MAX_FULL_NAME_LEN, NameCipher, Shape};
use lowerfs::ffi::OsStringExt;
use parking_lot::Mutex;
use wrapfs::{Durability, LowerFolder, StoredName};

use self::recovered::{Recovered, looks_recovered};
use crate::damage;
use crate::resolver::{Resolved, read_long_name};

/// How long a cached IV is used. In a folder that is not watched, no event reports an IV that is restored in place,
/// and names that were then made under the old one would be lost.
const IV_TTL: Duration = Duration::from_secs(1);

/// What has been learned about a folder. It holds no clear names.
#[derive(Default)]
pub struct FolderState {
    ivs: Mutex<IvCache>,
    /// The contents of side files, by their entries. An entry deleted from outside takes its side
    /// file along, yet its clear name is needed to invalidate the dentry.
    full_names: Mutex<HashMap<StoredName, Vec<u8>>>,
    /// Locked before the other two.
    recovered: Mutex<Recovered>,
}

impl FolderState {
    pub(super) fn trim(&self) {
        self.full_names.lock().clear();
    }
}

#[derive(Clone, Copy, Default)]
struct IvCache {
    /// The lack of one is never remembered, since a sync tool may still deliver it.
    current: Option<FolderIv>,
    /// The one before a change from outside. The kernel may still have dentries for the names that it gave.
    former: Option<FolderIv>,
    /// Whether those dentries have yet to be invalidated.
    has_changed: bool,
    read_at: Option<Instant>,
}

pub(super) struct GocryptfsNames<'a> {
    pub(super) cipher: &'a NameCipher,
    pub(super) blocks: &'a BlockCipher,
    pub(super) links: &'a LinkCipher,
    pub(super) folder_ivs: bool,
    pub(super) state: &'a FolderState,
    pub(super) below: &'a dyn LowerFolder,
}

impl GocryptfsNames<'_> {
    /// The entry that has the clear name, or the one to create for it.
    pub(super) fn stored(&self, name: &[u8]) -> Result<StoredName> {
        let sealed = self.cipher.seal(self.iv()?, name);
        let stored = StoredName::new(sealed.entry)?;
        if looks_recovered(name)
            && !self.below.contains(&stored)?
            && let Some(recovered) = self.recovered_entry(name)?
        {
            return Ok(recovered);
        }
        if let Some(full) = sealed.full
            && self.below.contains(&stored)?
        {
            self.state.full_names.lock().insert(stored.clone(), full.into_bytes());
        }
        Ok(stored)
    }

    /// Only what may be an entry needs the IV, so a folder that has neither lists as empty, and `rm -r` gets rid of it.
    pub(super) fn resolve(&self, stored: &StoredName) -> Result<Resolved> {
        if name::goes_with_its_folder(stored.as_bytes()) {
            let is_side_file = Shape::of(stored.as_bytes()) != Shape::Other;
            return Ok(if is_side_file { Resolved::SideFile } else { Resolved::Litter });
        }
        let own = if name::may_be_entry(stored.as_bytes()) { self.open(self.iv()?, stored)? } else { None };
        match own {
            Some(own) => Ok(Resolved::Entry(OsString::from_vec(own))),
            None => self.resolve_unopened(&mut self.state.recovered.lock(), stored),
        }
    }

    /// The clear names that may lead elsewhere now that `stored` has come, gone or changed.
    pub(super) fn affected_by(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        let entry = match Shape::of(stored.as_bytes()) {
            Shape::FolderIv => return self.affected_by_iv(),
            Shape::SideFileOf(entry) => &StoredName::new(entry)?,
            Shape::Long | Shape::Other => stored,
        };
        self.state.recovered.lock().note_arrival(stored);
        let mut names = self.under_either_iv(entry)?;
        if names.is_empty() || Shape::of(entry.as_bytes()) == Shape::Long {
            names.extend(self.invalidate_recovered(entry)?);
        }
        if Shape::of(entry.as_bytes()) == Shape::Long && !self.below.contains(entry)? {
            self.state.full_names.lock().remove(entry);
        }
        Ok(names)
    }

    fn affected_by_iv(&self) -> Result<Vec<Vec<u8>>> {
        self.state.ivs.lock().read_at = None;
        // A fault of the IV is for the next request to report.
        let _ = self.iv();
        let mut names = Vec::new();
        if std::mem::take(&mut self.state.ivs.lock().has_changed) {
            self.below.for_each(&mut |stored| {
                names.extend(self.under_either_iv(stored)?);
                names.extend(self.invalidate_recovered(stored)?);
                Ok(())
            })?;
            *self.state.recovered.lock() = Recovered::default();
        }
        Ok(names)
    }

    fn under_either_iv(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        let current = self.iv().ok();
        let former = self.state.ivs.lock().former.filter(|&former| Some(former) != current);
        [current, former].into_iter().flatten().filter_map(|iv| self.open(iv, stored).transpose()).collect()
    }

    /// Writes the side file of an entry that is about to be created.
    pub(super) fn prepare(&self, name: &[u8], stored: &StoredName) -> Result<()> {
        let Some(side) = side_file(stored)? else { return Ok(()) };
        // An entry that is replaced under its made-up name keeps its stored one.
        if cryptfs_format::name::is_made_up_for(name, stored.as_bytes()) {
            return Ok(());
        }
        let sealed = self.cipher.seal(self.iv()?, name);
        let full = sealed.full.filter(|_| sealed.entry.as_bytes() == stored.as_bytes());
        let full = full.ok_or_else(|| damage("the folder's IV was replaced during the request"))?;
        self.below.write_side_file(&side, full.as_bytes(), Durability::Ordered)?;
        self.state.full_names.lock().insert(stored.clone(), full.into_bytes());
        Ok(())
    }

    /// Removes the side file of an entry that has gone.
    pub(super) fn removed(&self, stored: &StoredName) -> Result<()> {
        self.state.recovered.lock().forget(stored);
        let Some(side) = side_file(stored)? else { return Ok(()) };
        self.state.full_names.lock().remove(stored);
        self.below.remove_side_file(&side, Durability::Unsynced)
    }

    /// Gives a new folder its IV. No other folder ever gets one: if its own arrived later, the
    /// names under one of the two would be lost.
    pub(super) fn furnish(&self) -> Result<()> {
        if self.folder_ivs {
            let iv = FolderIv::generate();
            self.below.write_side_file(&StoredName::new(FOLDER_IV_FILE)?, iv.bytes(), Durability::Ordered)?;
            *self.state.ivs.lock() =
                IvCache { current: Some(iv), read_at: Some(Instant::now()), ..IvCache::default() };
        }
        Ok(())
    }

    fn iv(&self) -> Result<FolderIv> {
        if !self.folder_ivs {
            return Ok(FolderIv::DETERMINISTIC);
        }
        // Read under the lock, so that an IV from before a change is not kept after it.
        let ivs = &mut *self.state.ivs.lock();
        if ivs.current.is_none() || ivs.read_at.is_none_or(|time| time.elapsed() > IV_TTL) {
            let read = match self.below.read_side_file(&StoredName::new(FOLDER_IV_FILE)?, FolderIv::LEN) {
                Ok(contents) => contents.and_then(|contents| FolderIv::parse(&contents)),
                // A failed read, as for lack of descriptors, does not show that the cached IV is wrong.
                Err(error) => return ivs.current.ok_or(error),
            };
            if read != ivs.current {
                *ivs =
                    IvCache { current: read, former: ivs.current.or(ivs.former), has_changed: true, ..*ivs };
            }
            ivs.read_at = Some(Instant::now());
        }
        ivs.current.ok_or_else(|| damage("the folder's gocryptfs.diriv is missing or damaged"))
    }

    fn open(&self, iv: FolderIv, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        let Some(side) = side_file(stored)? else { return Ok(self.cipher.open(iv, stored.as_bytes()).ok()) };
        if let Some(full) = self.state.full_names.lock().get(stored) {
            return Ok(self.cipher.open_long(iv, stored.as_bytes(), full).ok());
        }
        let Some(full) = read_long_name(self.below, &side, MAX_FULL_NAME_LEN)? else { return Ok(None) };
        let name = self.cipher.open_long(iv, stored.as_bytes(), &full).ok();
        if name.is_some() {
            self.state.full_names.lock().insert(stored.clone(), full);
        }
        Ok(name)
    }
}

/// If `stored` is a long name, the name of its side file.
pub(super) fn side_file(stored: &StoredName) -> Result<Option<StoredName>> {
    let is_long = Shape::of(stored.as_bytes()) == Shape::Long;
    is_long.then(|| StoredName::new(name::side_file(stored.as_bytes()))).transpose()
}
