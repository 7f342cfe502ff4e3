//! Which stored entry of a folder has which clear name.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Result;

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN, NameCipher, OpenedName};
use parking_lot::{Mutex, MutexGuard};
use wrapfs::{Durability, LowerFolder, StoredName};

use super::company::Company;
use crate::{is_fault_of_one_file, read_long_name};

/// What has been learned about a folder. It holds no clear names.
#[derive(Default)]
pub struct FolderState(Mutex<Known>);

#[derive(Default)]
struct Known {
    scanned: bool,
    /// The IDs that entries here are sealed with. There are several where copies were merged.
    ids: BTreeSet<FolderId>,
    /// The contents of side files, by name. An entry deleted from outside takes its side file
    /// along, yet its clear name is needed to tell the kernel.
    rests: HashMap<StoredName, Vec<u8>>,
    /// Side files that a conflict copy may share.
    shared_side_files: HashSet<StoredName>,
}

pub(super) struct Names<'a> {
    pub(super) cipher: &'a NameCipher,
    pub(super) company: &'a Company,
    pub(super) state: &'a FolderState,
    pub(super) below: &'a dyn LowerFolder,
}

impl Names<'_> {
    /// The entry that has the clear name, or the one to create for it.
    pub(super) fn stored(&self, name: &[u8]) -> Result<StoredName> {
        let known = &mut *self.scanned()?;
        let id = match known.ids.first() {
            Some(&only) if known.ids.len() == 1 => only,
            Some(&lowest) if self.below.name_on_disk().is_some() => lowest,
            _ => self.own_id(),
        };
        let may_be_copy = name::looks_like_conflict(name);
        if (known.ids.len() > 1 || may_be_copy)
            && let Some(holder) = self.holder(known, name)?
        {
            return Ok(holder);
        }
        if may_be_copy && let Some(copy) = self.conflict_copy(known, name)? {
            return Ok(copy);
        }
        self.entry(known, id, name)
    }

    /// The name that an entry shows under, if it is this key's.
    pub(super) fn shown(&self, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        let known = &mut *self.scanned()?;
        let shown = self.shown_with(known, stored)?;
        if shown.is_none() && self.is_damaged(known, stored) {
            let stored = stored.as_bytes().escape_ascii();
            tracing::error!(%stored, "an entry is hidden, as its name does not authenticate");
        }
        Ok(shown)
    }

    /// Tells a damaged name from another key's, by the folder ID that it begins with.
    fn is_damaged(&self, known: &Known, stored: &StoredName) -> bool {
        let stored = stored.as_bytes();
        name::entry_of_side_file(stored).is_none()
            && !name::is_unfinished_transfer(stored)
            && FolderId::claimed_by(stored).is_some_and(|id| known.ids.contains(&id) || id == self.own_id())
    }

    fn is_root(&self) -> bool {
        self.below.name_on_disk().is_none()
    }

    /// The ID that the folder takes while it is empty.
    fn own_id(&self) -> FolderId {
        let own = self.below.name_on_disk();
        own.map_or_else(|| self.cipher.root_id(), |own| self.cipher.id_of_empty_folder(own.as_bytes()))
    }

    /// The clear names that may lead elsewhere now that `stored` has come, gone or changed.
    pub(super) fn affected_by(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        if self.is_root() {
            self.company.see(stored);
        }
        let known = &mut *self.state.0.lock();
        let entry = name::entry_of_side_file(stored.as_bytes()).map(StoredName::new).transpose()?;
        let stored = entry.as_ref().unwrap_or(stored);
        let Some(opened) = self.open(known, stored)? else { return Ok(Vec::new()) };
        if opened.altered {
            return Ok(vec![name::conflict_name(&opened.name, stored.as_bytes())]);
        }
        let mut names = vec![opened.name.clone()];
        if known.ids.len() > 1 {
            // Entries under the other IDs may have lost the name, or won it.
            let entries = known.ids.iter().map(|&id| self.cipher.seal(id, &opened.name).entry);
            names.extend(entries.map(|entry| name::conflict_name(&opened.name, entry.as_bytes())));
        }
        Ok(names)
    }

    /// Makes ready for an entry that is about to appear.
    pub(super) fn prepare(&self, name: &[u8], stored: &StoredName) -> Result<()> {
        let Some(id) = FolderId::claimed_by(stored.as_bytes()) else { return Ok(()) };
        self.state.0.lock().ids.insert(id);
        let Some(side) = side_file(stored)? else { return Ok(()) };
        let sealed = self.cipher.seal(id, name);
        // Where they differ, a conflict copy is being replaced, which has its side file.
        if let Some(rest) = sealed.rest.filter(|_| sealed.entry.as_bytes() == stored.as_bytes()) {
            self.below.write_side_file(&side, &rest, Durability::Synced)?;
            self.state.0.lock().rests.insert(side, rest);
        }
        Ok(())
    }

    /// Tidies up after an entry, and returns the names that other entries have lost or won by it.
    pub(super) fn removed(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        let merged = self.state.0.lock().ids.len() > 1;
        let affected = if merged { self.affected_by(stored)? } else { Vec::new() };
        let Some(side) = side_file(stored)? else { return Ok(affected) };
        let known = &mut *self.scanned()?;
        let mut needed = false;
        if known.shared_side_files.contains(&side) {
            self.below.for_each(&mut |other| {
                needed |= side_file(other)?.as_ref() == Some(&side);
                Ok(())
            })?;
        }
        if !needed {
            known.shared_side_files.remove(&side);
            known.rests.remove(&side);
            self.below.remove_side_file(&side, Durability::Synced)?;
        }
        Ok(affected)
    }

    /// No name can be called absent before the folder's IDs are known.
    fn scanned(&self) -> Result<MutexGuard<'_, Known>> {
        let mut known = self.state.0.lock();
        if !known.scanned {
            let is_root = self.is_root();
            if is_root {
                known.ids.insert(self.cipher.root_id());
            }
            self.below.for_each(&mut |stored| {
                if is_root {
                    self.company.see(stored);
                }
                let new_id =
                    FolderId::claimed_by(stored.as_bytes()).is_some_and(|id| !known.ids.contains(&id));
                if new_id || name::is_altered_long(stored.as_bytes()) {
                    self.open(&mut known, stored)?;
                }
                Ok(())
            })?;
            known.scanned = true;
            if is_root {
                self.company.root_is_known();
            }
        }
        Ok(known)
    }

    /// Authenticates a stored name, and learns from it.
    fn open(&self, known: &mut Known, stored: &StoredName) -> Result<Option<OpenedName>> {
        let opened = match self.cipher.open(stored.as_bytes()) {
            Ok(opened) => Some(opened),
            Err(_) => self.open_long(known, stored)?,
        };
        known.ids.extend(opened.as_ref().map(|opened| opened.folder));
        Ok(opened)
    }

    fn open_long(&self, known: &mut Known, stored: &StoredName) -> Result<Option<OpenedName>> {
        let Some(side) = side_file(stored)? else { return Ok(None) };
        if name::is_altered_long(stored.as_bytes()) {
            known.shared_side_files.insert(side.clone());
        }
        if let Some(rest) = known.rests.get(&side) {
            return Ok(self.cipher.open_long(stored.as_bytes(), rest).ok());
        }
        let is_known = |id| known.ids.contains(&id) || id == self.own_id();
        let rest = if self.is_root() && !FolderId::claimed_by(stored.as_bytes()).is_some_and(is_known) {
            // Most likely another key's, whose faults are not for this log.
            match self.below.read_side_file(&side, MAX_REST_LEN) {
                Err(error) if is_fault_of_one_file(&error) => None,
                read => read?,
            }
        } else {
            read_long_name(self.below, &side, MAX_REST_LEN)?
        };
        let Some(rest) = rest else { return Ok(None) };
        let opened = self.cipher.open_long(stored.as_bytes(), &rest).ok();
        if opened.is_some() {
            known.rests.insert(side, rest);
        }
        Ok(opened)
    }

    fn shown_with(&self, known: &mut Known, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        let Some(OpenedName { name, altered, .. }) = self.open(known, stored)? else { return Ok(None) };
        let outranked =
            known.ids.len() > 1 && self.holder(known, &name)?.is_some_and(|holder| holder != *stored);
        Ok(Some(if altered || outranked { name::conflict_name(&name, stored.as_bytes()) } else { name }))
    }

    /// The existing entry for `name` under the lowest ID.
    fn holder(&self, known: &Known, name: &[u8]) -> Result<Option<StoredName>> {
        for &id in &known.ids {
            let stored = StoredName::new(self.cipher.seal(id, name).entry)?;
            if self.below.contains(&stored)? {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// A conflict name holds only a hash of the stored name, so the folder must be searched.
    fn conflict_copy(&self, known: &mut Known, name: &[u8]) -> Result<Option<StoredName>> {
        let mut found = None;
        self.below.for_each(&mut |stored| {
            if found.is_none() && self.shown_with(known, stored)?.as_deref() == Some(name) {
                found = Some(stored.clone());
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn entry(&self, known: &mut Known, id: FolderId, name: &[u8]) -> Result<StoredName> {
        let sealed = self.cipher.seal(id, name);
        let stored = StoredName::new(sealed.entry)?;
        if let (Some(rest), Some(side)) = (sealed.rest, side_file(&stored)?)
            && self.below.contains(&stored)?
        {
            known.rests.insert(side, rest);
        }
        Ok(stored)
    }
}

fn side_file(stored: &StoredName) -> Result<Option<StoredName>> {
    name::side_file(stored.as_bytes()).map(StoredName::new).transpose()
}
