//! Keeps a folder's side files and its cache in step as entries come and go, through the view or from outside.

use std::io::Result;
use std::time::Instant;

use cryptfs_format::name::{self, FolderId};
use wrapfs::{Durability, StoredName};

use super::{FolderCache, NativeNames};
use crate::native::side_files::side_file;

impl NativeNames<'_> {
    /// The clear names that may lead elsewhere now that `stored` has come, gone or changed.
    pub(in crate::native) fn affected_by(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        if self.is_root() {
            self.other_keys.observe(stored);
        }
        let cache = &mut *self.state.0.lock();
        cache.side_files.observe(stored)?;
        cache.conflicts.note_arrival(stored);
        let mut names = Vec::new();
        for entry in cache.side_files.entries_needing(stored)? {
            names.extend(self.names_depending_on(cache, &entry)?);
            names.extend(self.invalidate_made_up(cache, &entry)?);
        }
        let own = self.names_depending_on(cache, stored)?;
        if own.is_empty() || cache.made_up.knows(stored) {
            names.extend(self.invalidate_made_up(cache, stored)?);
        }
        names.extend(own);
        Ok(names)
    }

    fn names_depending_on(&self, cache: &mut FolderCache, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        let Some(opened) = self.open(cache, stored)? else { return Ok(Vec::new()) };
        if opened.altered {
            return Ok(vec![name::conflict_name(&opened.name, stored.as_bytes())]);
        }
        let mut names = vec![opened.name.clone()];
        if cache.ids.len() > 1 {
            // Entries under the other IDs may have lost the name, or won it.
            let entries = cache.ids.iter().map(|&id| self.cipher.seal(id, &opened.name).entry);
            names.extend(entries.map(|entry| name::conflict_name(&opened.name, entry.as_bytes())));
        }
        Ok(names)
    }

    /// Writes the side file of an entry that is about to be created.
    pub(in crate::native) fn prepare(&self, name: &[u8], stored: &StoredName) -> Result<()> {
        let Some(id) = FolderId::claimed_by(stored.as_bytes()) else { return Ok(()) };
        // An entry that is replaced under its made-up name keeps its stored one, whose ID may be damaged.
        if name::is_made_up_for(name, stored.as_bytes()) {
            return Ok(());
        }
        self.state.0.lock().add_id(id);
        self.state.0.lock().conflicts.note_arrival(stored);
        let Some(side) = side_file(stored)? else { return Ok(()) };
        let sealed = self.cipher.seal(id, name);
        // Where they differ, a conflict copy is being replaced, which has its side file.
        if let Some(rest) = sealed.rest.filter(|_| sealed.entry.as_bytes() == stored.as_bytes()) {
            self.below.write_side_file(&side, &rest, Durability::Synced)?;
            self.state.0.lock().side_files.contents.insert(side, rest);
        }
        Ok(())
    }

    /// Removes the side file of an entry that has gone, and returns the names that other entries have lost or won by it.
    pub(in crate::native) fn removed(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        self.state.0.lock().conflicts.forget(stored);
        self.state.0.lock().made_up.forget(stored);
        let merged = self.state.0.lock().ids.len() > 1;
        if merged {
            self.state.0.lock().last_removal = Some(Instant::now());
        }
        let affected = if merged { self.affected_by(stored)? } else { Vec::new() };
        let Some(side) = side_file(stored)? else { return Ok(affected) };
        self.scanned()?.side_files.remove_unless_needed(self.below, &side, stored)?;
        Ok(affected)
    }
}
