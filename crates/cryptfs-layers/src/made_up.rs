//! Leads from a made-up name to its entry without a search of the folder.

use std::collections::BTreeMap;
use std::io::Result;

use cryptfs_format::name::made_up_names;
use wrapfs::StoredName;

/// The entries of a folder that have been found to be this key's, and have no clear name.
///
/// An entry stays here while it exists. Once it is emptied, its contents no longer prove whose it is, and `rm -r` must still find it.
#[derive(Default)]
pub(crate) struct MadeUpIndex {
    entries: BTreeMap<Vec<u8>, StoredName>,
    /// Whether every entry has been resolved, and none has changed from outside since.
    pub(crate) is_complete: bool,
}

impl MadeUpIndex {
    pub(crate) fn knows(&self, stored: &StoredName) -> bool {
        !self.entries.is_empty() && self.entries.contains_key(&first_name(stored))
    }

    pub(crate) fn lookup(&self, name: &[u8]) -> Option<StoredName> {
        self.entries.get(name).cloned()
    }

    /// Remembers the entry, and gives the name that it shows under. `is_taken` tests for a clear name.
    pub(crate) fn name(
        &mut self,
        stored: &StoredName,
        is_taken: impl Fn(&[u8]) -> Result<bool>,
    ) -> Result<Vec<u8>> {
        for name in made_up_names(stored.as_bytes()) {
            self.entries.insert(name.clone(), stored.clone());
            if !is_taken(&name)? {
                return Ok(name);
            }
        }
        Ok(first_name(stored))
    }

    /// Invalidates the index for an entry that has changed from outside. Gives the names that it has had or may get.
    pub(crate) fn invalidate(&mut self, stored: &StoredName) -> Vec<Vec<u8>> {
        self.is_complete = false;
        let further =
            made_up_names(stored.as_bytes()).skip(1).take_while(|name| self.entries.contains_key(name));
        [first_name(stored)].into_iter().chain(further).collect()
    }

    pub(crate) fn forget(&mut self, stored: &StoredName) {
        if self.knows(stored) {
            made_up_names(stored.as_bytes()).for_each(|name| drop(self.entries.remove(&name)));
        }
    }
}

fn first_name(stored: &StoredName) -> Vec<u8> {
    made_up_names(stored.as_bytes()).next().expect("every entry has a made-up name")
}
