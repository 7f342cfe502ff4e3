//! A folder's names in the native format. This file resolves a stored name, `lookup` goes from a clear name to a stored
//! one, and `changes` keeps side files and the cache in step with the folder.

mod changes;
mod lookup;
mod nameless;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::time::Instant;

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN, NameCipher, OpenedName};
use lowerfs::ffi::{OsStrExt, OsStringExt};
use parking_lot::{Mutex, MutexGuard};
use wrapfs::{LowerFolder, StoredName};

use super::other_keys::OtherKeys;
use super::probe::NativeProbe;
use super::side_files::{SideFiles, open_name, side_file};
use crate::conflict_index::ConflictIndex;
use crate::made_up::MadeUpIndex;
use crate::resolver::{Resolved, read_long_name};

/// What has been learned about a folder. It holds no clear names.
#[derive(Default)]
pub struct FolderState(Mutex<FolderCache>);

impl FolderState {
    pub(super) fn trim(&self) {
        self.0.lock().side_files.contents.clear();
    }
}

#[derive(Default)]
struct FolderCache {
    is_scanned: bool,
    /// The IDs that entries here are sealed with, in order. There are several where copies were merged.
    ids: Vec<FolderId>,
    side_files: SideFiles,
    conflicts: ConflictIndex,
    made_up: MadeUpIndex,
    /// The first entries under each unknown ID whose contents were found foreign.
    foreign: BTreeMap<FolderId, Vec<StoredName>>,
    /// When an entry was last removed while there were several IDs.
    last_removal: Option<Instant>,
}

impl FolderCache {
    fn add_id(&mut self, id: FolderId) {
        if let Err(at) = self.ids.binary_search(&id) {
            self.ids.reserve_exact(1);
            self.ids.insert(at, id);
        }
    }

    fn has_id(&self, id: FolderId) -> bool {
        self.ids.binary_search(&id).is_ok()
    }
}

/// The names of one folder under one key. Its public methods are what a repair needs to give an entry a name.
pub struct NativeNames<'a> {
    pub(super) cipher: &'a NameCipher,
    pub(super) probe: NativeProbe<'a>,
    pub(super) other_keys: &'a OtherKeys,
    pub(super) state: &'a FolderState,
    pub(super) below: &'a dyn LowerFolder,
}

impl NativeNames<'_> {
    /// The IDs that the folder's names are sealed with, and last the one that it has while it is empty.
    pub fn folder_ids(&self) -> Result<Vec<FolderId>> {
        Ok(self.scanned()?.ids.iter().copied().chain([self.derived_id()]).collect())
    }

    /// The ID that a new entry's name is sealed with.
    pub fn id_for_new_entry(&self) -> Result<FolderId> {
        Ok(self.new_entry_id(&*self.scanned()?))
    }

    /// The existing entry that was stored with this clear name.
    pub fn entry_named(&self, name: &OsStr) -> Result<Option<StoredName>> {
        self.first_entry(&self.folder_ids()?, name.as_bytes())
    }

    /// Authenticates a guess at a stored name. There need be no such entry, and nothing is cached.
    pub fn open_guess(&self, guess: &StoredName) -> Result<Option<OpenedName>> {
        open_name(self.cipher, self.below, guess)
    }

    /// What `stored` would resolve to if its name opened as `opened`.
    pub fn resolve_as(&self, opened: OpenedName, stored: &StoredName) -> Result<Resolved> {
        self.resolve_opened(&mut *self.scanned()?, opened, stored)
    }

    pub(super) fn resolve(&self, stored: &StoredName) -> Result<Resolved> {
        self.resolve_in(&mut *self.scanned()?, stored)
    }

    fn resolve_in(&self, cache: &mut FolderCache, stored: &StoredName) -> Result<Resolved> {
        match self.open(cache, stored)? {
            Some(opened) => self.resolve_opened(cache, opened, stored),
            None => self.resolve_unopened(cache, stored),
        }
    }

    fn resolve_opened(
        &self,
        cache: &mut FolderCache,
        opened: OpenedName,
        stored: &StoredName,
    ) -> Result<Resolved> {
        let OpenedName { name, altered, .. } = opened;
        let is_outranked =
            cache.ids.len() > 1 && self.first_entry(&cache.ids, &name)?.is_some_and(|first| first != *stored);
        if !altered && !is_outranked {
            return Ok(Resolved::Entry(OsString::from_vec(name)));
        }
        cache.conflicts.remember(stored);
        let shown = OsString::from_vec(name::conflict_name(&name, stored.as_bytes()));
        Ok(Resolved::ConflictCopy { shown, original: OsString::from_vec(name) })
    }

    fn is_root(&self) -> bool {
        self.below.name_on_disk().is_none()
    }

    /// The ID that the folder takes while it is empty.
    fn derived_id(&self) -> FolderId {
        let own = self.below.name_on_disk();
        own.map_or_else(|| self.cipher.root_id(), |own| self.cipher.id_of_empty_folder(own.as_bytes()))
    }

    fn new_entry_id(&self, cache: &FolderCache) -> FolderId {
        match cache.ids.first() {
            Some(&lowest) if cache.ids.len() == 1 || !self.is_root() => lowest,
            _ => self.derived_id(),
        }
    }

    /// The existing entry for `name` under the lowest ID.
    fn first_entry(&self, ids: &[FolderId], name: &[u8]) -> Result<Option<StoredName>> {
        for &id in ids {
            let stored = StoredName::new(self.cipher.seal(id, name).entry)?;
            if self.below.contains(&stored)? {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// Lists the folder once for its IDs. Without them, a lookup could miss an entry that exists.
    fn scanned(&self) -> Result<MutexGuard<'_, FolderCache>> {
        let mut cache = self.state.0.lock();
        if !cache.is_scanned {
            let is_root = self.is_root();
            if is_root {
                cache.add_id(self.cipher.root_id());
            }
            let learn_from = |cache: &mut FolderCache, stored: &StoredName| {
                let is_new = FolderId::claimed_by(stored.as_bytes()).is_some_and(|id| !cache.has_id(id));
                if is_new { self.open(cache, stored).map(drop) } else { Ok(()) }
            };
            self.below.for_each(&mut |stored| {
                if is_root {
                    self.other_keys.observe(stored);
                }
                cache.side_files.observe(stored)?;
                learn_from(&mut cache, stored)
            })?;
            // An entry may have been listed before the conflict copy of its side file, without which it does not open.
            for entry in cache.side_files.entries_with_side_copies()? {
                if self.below.contains(&entry)? {
                    learn_from(&mut cache, &entry)?;
                }
            }
            cache.is_scanned = true;
            if is_root {
                self.other_keys.finish_scan();
            }
        }
        Ok(cache)
    }

    /// Authenticates a stored name, and caches its folder ID and side file.
    fn open(&self, cache: &mut FolderCache, stored: &StoredName) -> Result<Option<OpenedName>> {
        let opened = match self.cipher.open(stored.as_bytes()) {
            Ok(opened) => Some(opened),
            Err(_) => self.open_long(cache, stored)?,
        };
        Ok(opened.inspect(|opened| cache.add_id(opened.folder)))
    }

    fn open_long(&self, cache: &mut FolderCache, stored: &StoredName) -> Result<Option<OpenedName>> {
        let Some(side) = side_file(stored)? else { return Ok(None) };
        cache.side_files.observe(stored)?;
        if let Some(rest) = cache.side_files.contents.get(&side) {
            return Ok(self.cipher.open_long(stored.as_bytes(), rest).ok());
        }
        let is_known = |id| cache.has_id(id) || id == self.derived_id();
        // Such an entry is most likely another key's, so a failed read of its side file is not logged.
        let is_foreign = self.is_root() && !FolderId::claimed_by(stored.as_bytes()).is_some_and(is_known);
        for source in cache.side_files.sources(&side) {
            let rest = if is_foreign {
                Some(self.small_contents(&source)?)
            } else {
                read_long_name(self.below, &source, MAX_REST_LEN)?
            };
            let Some(rest) = rest else { continue };
            if let Ok(opened) = self.cipher.open_long(stored.as_bytes(), &rest) {
                cache.side_files.contents.insert(side, rest);
                return Ok(Some(opened));
            }
        }
        Ok(None)
    }
}
