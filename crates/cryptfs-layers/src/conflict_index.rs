//! Leads from a conflict name to its entry without a search of the folder.
//!
//! It holds only hints. An entry may have gone since it was seen, or have come unseen.

use std::collections::BTreeMap;
use std::io::Result;

use cryptfs_format::name::{self, ConflictHash};
use wrapfs::{LowerFolder, StoredName};

#[derive(Default)]
pub(crate) struct ConflictIndex(BTreeMap<ConflictHash, StoredName>);

impl ConflictIndex {
    pub(crate) fn remember(&mut self, stored: &StoredName) {
        self.0.insert(ConflictHash::of(stored.as_bytes()), stored.clone());
    }

    pub(crate) fn forget(&mut self, stored: &StoredName) {
        if !self.0.is_empty() {
            self.0.remove(&ConflictHash::of(stored.as_bytes()));
        }
    }

    /// The entries that have been seen with a hash in `name`.
    pub(crate) fn lookup(&self, name: &[u8]) -> Vec<StoredName> {
        ConflictHash::all_in(name).filter_map(|hash| self.0.get(&hash).cloned()).collect()
    }

    /// All entries that have a hash in `name`. It decrypts nothing, and brings the index up to date.
    pub(crate) fn search(&mut self, below: &dyn LowerFolder, name: &[u8]) -> Result<Vec<StoredName>> {
        let wanted = Vec::from_iter(ConflictHash::all_in(name));
        let (mut found, mut present) = (Vec::new(), BTreeMap::new());
        below.for_each(&mut |stored| {
            let hash = ConflictHash::of(stored.as_bytes());
            if wanted.contains(&hash) {
                found.push(stored.clone());
            }
            if self.0.contains_key(&hash) || !name::has_unaltered_length(stored.as_bytes()) {
                present.insert(hash, stored.clone());
            }
            Ok(())
        })?;
        self.0 = present;
        Ok(found)
    }
}
