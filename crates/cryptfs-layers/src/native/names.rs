//! Which stored entry of a folder has which clear name.

mod nameless;

use std::io::Result;
use std::time::{Duration, Instant};

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN, NameCipher, OpenedName};
use parking_lot::{Mutex, MutexGuard};
use wrapfs::{Durability, LowerFolder, StoredName};

use self::nameless::Nameless;
use super::company::Company;
use super::side_files::{SideFiles, side_file};
use crate::conflict_index::ConflictIndex;
use crate::evidence::Examiner;
use crate::{is_fault_of_one_file, read_long_name};

/// An entry that wins a name when its rival is removed answers to its conflict name for this long. `rm -r`
/// and `mv *` go by the listing that they began with.
const FORMER_NAME_TIME: Duration = Duration::from_secs(600);

/// What has been learned about a folder. It holds no clear names.
#[derive(Default)]
pub struct FolderState(Mutex<Known>);

#[derive(Default)]
struct Known {
    scanned: bool,
    /// The IDs that entries here are sealed with, in order. There are several where copies were merged.
    ids: Vec<FolderId>,
    sides: SideFiles,
    conflicts: ConflictIndex,
    nameless: Nameless,
    /// When an entry was last removed while there were several IDs.
    vacated: Option<Instant>,
}

impl Known {
    fn add_id(&mut self, id: FolderId) {
        if let Err(place) = self.ids.binary_search(&id) {
            self.ids.reserve_exact(1);
            self.ids.insert(place, id);
        }
    }

    fn has_id(&self, id: FolderId) -> bool {
        self.ids.binary_search(&id).is_ok()
    }
}

pub(super) struct Names<'a> {
    pub(super) cipher: &'a NameCipher,
    pub(super) examiner: &'a dyn Examiner,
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
        let may_be_made_up = name::looks_made_up(name);
        if (known.ids.len() > 1 || may_be_copy || may_be_made_up)
            && let Some(holder) = self.holder(&known.ids, name)?
        {
            return Ok(holder);
        }
        if may_be_copy && let Some(copy) = self.conflict_copy(known, name)? {
            return Ok(copy);
        }
        if may_be_made_up && let Some(nameless) = self.nameless_entry(known, name)? {
            return Ok(nameless);
        }
        self.entry(known, id, name)
    }

    /// The name that an entry shows under, if it is this key's.
    pub(super) fn shown(&self, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        self.shown_with(&mut *self.scanned()?, stored)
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
        known.sides.see(stored)?;
        let mut names = Vec::new();
        for entry in known.sides.entries_needing(stored)? {
            names.extend(self.names_around(known, &entry)?);
            names.extend(self.outdate_made_up(known, &entry)?);
        }
        let own = self.names_around(known, stored)?;
        if own.is_empty() || known.nameless.index.knows(stored) {
            names.extend(self.outdate_made_up(known, stored)?);
        }
        names.extend(own);
        Ok(names)
    }

    fn names_around(&self, known: &mut Known, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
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
        // An entry that is replaced under its made-up name keeps its stored one, whose ID may be damaged.
        if name::is_made_up_for(name, stored.as_bytes()) {
            return Ok(());
        }
        self.state.0.lock().add_id(id);
        let Some(side) = side_file(stored)? else { return Ok(()) };
        let sealed = self.cipher.seal(id, name);
        // Where they differ, a conflict copy is being replaced, which has its side file.
        if let Some(rest) = sealed.rest.filter(|_| sealed.entry.as_bytes() == stored.as_bytes()) {
            self.below.write_side_file(&side, &rest, Durability::Synced)?;
            self.state.0.lock().sides.rests.insert(side, rest);
        }
        Ok(())
    }

    /// Tidies up after an entry, and returns the names that other entries have lost or won by it.
    pub(super) fn removed(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        self.state.0.lock().conflicts.forget(stored);
        self.state.0.lock().nameless.index.forget(stored);
        let merged = self.state.0.lock().ids.len() > 1;
        if merged {
            self.state.0.lock().vacated = Some(Instant::now());
        }
        let affected = if merged { self.affected_by(stored)? } else { Vec::new() };
        let Some(side) = side_file(stored)? else { return Ok(affected) };
        self.scanned()?.sides.remove_unless_needed(self.below, &side, stored)?;
        Ok(affected)
    }

    /// No name can be called absent before the folder's IDs are known.
    fn scanned(&self) -> Result<MutexGuard<'_, Known>> {
        let mut known = self.state.0.lock();
        if !known.scanned {
            let is_root = self.is_root();
            if is_root {
                known.add_id(self.cipher.root_id());
            }
            let learn_from = |known: &mut Known, stored: &StoredName| {
                let is_new = FolderId::claimed_by(stored.as_bytes()).is_some_and(|id| !known.has_id(id));
                if is_new { self.open(known, stored).map(drop) } else { Ok(()) }
            };
            self.below.for_each(&mut |stored| {
                if is_root {
                    self.company.see(stored);
                }
                known.sides.see(stored)?;
                learn_from(&mut known, stored)
            })?;
            // These may have been listed before the copy that opens them.
            for entry in known.sides.entries_with_side_copies()? {
                if self.below.contains(&entry)? {
                    learn_from(&mut known, &entry)?;
                }
            }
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
        Ok(opened.inspect(|opened| known.add_id(opened.folder)))
    }

    fn open_long(&self, known: &mut Known, stored: &StoredName) -> Result<Option<OpenedName>> {
        let Some(side) = side_file(stored)? else { return Ok(None) };
        known.sides.see(stored)?;
        if let Some(rest) = known.sides.rests.get(&side) {
            return Ok(self.cipher.open_long(stored.as_bytes(), rest).ok());
        }
        let is_known = |id| known.has_id(id) || id == self.own_id();
        // Most likely another key's, whose faults are not for this log.
        let is_foreign = self.is_root() && !FolderId::claimed_by(stored.as_bytes()).is_some_and(is_known);
        for source in known.sides.sources(&side) {
            let rest = if is_foreign {
                match self.below.read_side_file(&source, MAX_REST_LEN) {
                    Err(error) if is_fault_of_one_file(&error) => None,
                    read => read?,
                }
            } else {
                read_long_name(self.below, &source, MAX_REST_LEN)?
            };
            let Some(rest) = rest else { continue };
            if let Ok(opened) = self.cipher.open_long(stored.as_bytes(), &rest) {
                known.sides.rests.insert(side, rest);
                return Ok(Some(opened));
            }
        }
        Ok(None)
    }

    fn shown_with(&self, known: &mut Known, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        let Some(OpenedName { name, altered, .. }) = self.open(known, stored)? else {
            return self.made_up_name(known, stored);
        };
        let outranked =
            known.ids.len() > 1 && self.holder(&known.ids, &name)?.is_some_and(|holder| holder != *stored);
        if !altered && !outranked {
            return Ok(Some(name));
        }
        known.conflicts.remember(stored);
        Ok(Some(name::conflict_name(&name, stored.as_bytes())))
    }

    /// The existing entry for `name` under the lowest ID.
    fn holder(&self, ids: &[FolderId], name: &[u8]) -> Result<Option<StoredName>> {
        for &id in ids {
            let stored = StoredName::new(self.cipher.seal(id, name).entry)?;
            if self.below.contains(&stored)? {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// A conflict name holds only a hash of the stored name, so an entry that has not been seen is searched for.
    fn conflict_copy(&self, known: &mut Known, name: &[u8]) -> Result<Option<StoredName>> {
        for stored in known.conflicts.recall(name) {
            if self.below.contains(&stored)? && self.answers_to(known, &stored, name)? {
                return Ok(Some(stored));
            }
        }
        for stored in known.conflicts.search(self.below, name)? {
            if self.answers_to(known, &stored, name)? {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    fn answers_to(&self, known: &mut Known, stored: &StoredName, name: &[u8]) -> Result<bool> {
        let takes_former = known.vacated.is_some_and(|time| time.elapsed() < FORMER_NAME_TIME);
        Ok(self.shown_with(known, stored)?.is_some_and(|shown| {
            shown == name || (takes_former && name::conflict_name(&shown, stored.as_bytes()) == name)
        }))
    }

    fn entry(&self, known: &mut Known, id: FolderId, name: &[u8]) -> Result<StoredName> {
        let sealed = self.cipher.seal(id, name);
        let stored = StoredName::new(sealed.entry)?;
        if let (Some(rest), Some(side)) = (sealed.rest, side_file(&stored)?)
            && self.below.contains(&stored)?
        {
            known.sides.rests.insert(side, rest);
        }
        Ok(stored)
    }
}
