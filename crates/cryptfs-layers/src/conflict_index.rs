//! Leads from a conflict name to its entry without a search of the folder.
//!
//! An entry may have gone since it was seen, so the caller checks each.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Result;

use cryptfs_format::name::{self, ConflictHash};
use wrapfs::{LowerFolder, StoredName};

/// The hashes from a search are dropped once their number has doubled, but not before it has grown by this much.
const FEWEST_ARRIVALS: usize = 1024;

#[derive(Default)]
pub(crate) struct ConflictIndex {
    seen: BTreeMap<ConflictHash, StoredName>,
    /// Without this, each new name that looks like a conflict name would cost a search.
    searched: Option<Box<AllHashes>>,
}

/// The hashes of all entries that the last search found, and of those that have come since.
struct AllHashes {
    hashes: BTreeSet<ConflictHash>,
    /// It keeps the hashes of entries that have gone, so it may not grow for ever.
    limit: usize,
}

impl ConflictIndex {
    pub(crate) fn remember(&mut self, stored: &StoredName) {
        self.seen.insert(ConflictHash::of(stored.as_bytes()), stored.clone());
    }

    /// Must be told of each entry that comes, if it can ever be a conflict copy.
    pub(crate) fn note_arrival(&mut self, stored: &StoredName) {
        self.searched.take_if(|all| {
            all.hashes.insert(ConflictHash::of(stored.as_bytes()));
            all.hashes.len() > all.limit
        });
    }

    pub(crate) fn forget(&mut self, stored: &StoredName) {
        if !self.seen.is_empty() {
            self.seen.remove(&ConflictHash::of(stored.as_bytes()));
        }
    }

    /// The entries that have been seen with a hash in `name`.
    pub(crate) fn lookup(&self, name: &[u8]) -> Vec<StoredName> {
        ConflictHash::all_in(name).filter_map(|hash| self.seen.get(&hash).cloned()).collect()
    }

    /// All entries that have a hash in `name`. It decrypts nothing, and brings the index up to date.
    pub(crate) fn search(&mut self, below: &dyn LowerFolder, name: &[u8]) -> Result<Vec<StoredName>> {
        let wanted = Vec::from_iter(ConflictHash::all_in(name));
        if self.searched.as_ref().is_some_and(|all| !wanted.iter().any(|hash| all.hashes.contains(hash))) {
            return Ok(Vec::new());
        }
        let (mut found, mut present, mut hashes) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
        below.for_each(&mut |stored| {
            let hash = ConflictHash::of(stored.as_bytes());
            hashes.insert(hash);
            if wanted.contains(&hash) {
                found.push(stored.clone());
            }
            if self.seen.contains_key(&hash) || !name::has_unaltered_length(stored.as_bytes()) {
                present.insert(hash, stored.clone());
            }
            Ok(())
        })?;
        let limit = hashes.len() + hashes.len().max(FEWEST_ARRIVALS);
        *self = Self { seen: present, searched: Some(Box::new(AllHashes { hashes, limit })) };
        Ok(found)
    }
}
