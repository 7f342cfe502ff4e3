//! The side files of a folder's long names, and what sync tools make of them.
//!
//! A long name's conflict copies share its side file. The side file can have conflict copies too, and some
//! tools rename both sides, so that only those are left.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Result;

use cryptfs_format::name::{self, MAX_REST_LEN, NameCipher, OpenedName};
use wrapfs::{Durability, LowerFolder, StoredName};

/// Copies that have been seen, by the side file that they go with. Some may have gone since.
type Copies = BTreeMap<StoredName, BTreeSet<StoredName>>;

#[derive(Default)]
pub(super) struct SideFiles {
    /// By the side file's name. An entry that is deleted from outside takes its side file along, yet its
    /// clear name is needed to invalidate the dentry.
    pub(super) contents: BTreeMap<StoredName, Vec<u8>>,
    entry_copies: Copies,
    side_copies: Copies,
}

impl SideFiles {
    /// Learns from any of the folder's names.
    pub(super) fn observe(&mut self, stored: &StoredName) -> Result<()> {
        let (copies, side) = if name::is_altered_long(stored.as_bytes()) {
            (&mut self.entry_copies, name::side_file(stored.as_bytes()))
        } else {
            (&mut self.side_copies, name::original_of_side_copy(stored.as_bytes()))
        };
        if let Some(side) = side {
            copies.entry(StoredName::new(side)?).or_default().insert(stored.clone());
        }
        Ok(())
    }

    /// The files that may hold what `side` should, itself first.
    pub(super) fn sources(&self, side: &StoredName) -> Vec<StoredName> {
        [side].into_iter().chain(self.side_copies.get(side).into_iter().flatten()).cloned().collect()
    }

    /// If `stored` is a side file or a copy of one, the entries that it may give a name.
    pub(super) fn entries_needing(&self, stored: &StoredName) -> Result<Vec<StoredName>> {
        let side = name::original_of_side_copy(stored.as_bytes()).unwrap_or_else(|| stored.as_bytes().into());
        let Some(entry) = name::entry_of_side_file(&side) else { return Ok(Vec::new()) };
        let copies = self.entry_copies.get(&StoredName::new(side)?).into_iter().flatten().cloned();
        Ok(copies.chain([StoredName::new(entry)?]).collect())
    }

    pub(super) fn entries_with_side_copies(&self) -> Result<Vec<StoredName>> {
        let mut entries = Vec::new();
        for side in self.side_copies.keys() {
            entries.extend(self.entries_needing(side)?);
        }
        Ok(entries)
    }

    /// Removes `side` and its copies, if no entry but the one that has `gone` needed them.
    pub(super) fn remove_unless_needed(
        &mut self,
        below: &dyn LowerFolder,
        side: &StoredName,
        gone: &StoredName,
    ) -> Result<()> {
        let may_be_shared = self.entry_copies.contains_key(side) || name::is_altered_long(gone.as_bytes());
        if may_be_shared && self.is_needed(below, side)? {
            return Ok(());
        }
        self.entry_copies.remove(side);
        self.contents.remove(side);
        below.remove_side_file(side, Durability::Synced)?;
        for copy in self.side_copies.remove(side).into_iter().flatten() {
            if is_copy(below, &copy)? {
                below.remove_side_file(&copy, Durability::Unsynced)?;
            }
        }
        Ok(())
    }

    /// The folder is searched only if none of the entries that have been seen is left.
    fn is_needed(&self, below: &dyn LowerFolder, side: &StoredName) -> Result<bool> {
        for entry in self.entries_needing(side)?.iter().rev() {
            if below.contains(entry)? {
                return Ok(true);
            }
        }
        let mut needed = false;
        below.for_each(&mut |other| {
            needed |= side_file(other)?.as_ref() == Some(side);
            Ok(())
        })?;
        Ok(needed)
    }
}

/// If `stored` is shaped like a long name or a conflict copy of one, the name of its side file.
pub(super) fn side_file(stored: &StoredName) -> Result<Option<StoredName>> {
    name::side_file(stored.as_bytes()).map(StoredName::new).transpose()
}

/// Authenticates a stored name, with its own side file if it needs one.
pub(super) fn open_name(
    cipher: &NameCipher,
    below: &dyn LowerFolder,
    stored: &StoredName,
) -> Result<Option<OpenedName>> {
    if let Ok(opened) = cipher.open(stored.as_bytes()) {
        return Ok(Some(opened));
    }
    let Some(side) = side_file(stored)? else { return Ok(None) };
    Ok(below
        .read_side_file(&side, MAX_REST_LEN)?
        .and_then(|rest| cipher.open_long(stored.as_bytes(), &rest).ok()))
}

/// Whether `stored` is shaped like a side file's name, altered or not.
pub(super) fn is_side_file_or_copy(stored: &[u8]) -> bool {
    name::entry_of_side_file(stored).is_some() || name::original_of_side_copy(stored).is_some()
}

/// Whether `stored` is a conflict copy of a side file. No stored file with contents is as short.
pub(super) fn is_copy(below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
    Ok(name::original_of_side_copy(stored.as_bytes()).is_some()
        && below.read_side_file(stored, MAX_REST_LEN)?.is_some_and(|rest| !rest.is_empty()))
}
