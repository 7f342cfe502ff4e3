//! Where inodes were last seen, by their numbers. It is only a hint, and has stored names alone.

use crate::StoredName;
use crate::tree::recent::RecentMap;

/// At least this many places are kept, and at most twice as many. That is about 30 MB with names of usual length.
pub(super) const CAPACITY: usize = if cfg!(test) { 8 } else { 100_000 };

#[derive(Clone)]
pub(super) enum Place {
    /// In the directory with this number.
    In(u64, StoredName),
    /// It was deleted, or a search has not found it.
    Nowhere,
}

pub(super) struct Places(RecentMap<u64, Place>);

impl Places {
    pub(super) fn new() -> Self {
        Self(RecentMap::new(CAPACITY))
    }

    pub(super) fn get(&self, number: u64) -> Option<Place> {
        self.0.get(&number).cloned()
    }

    pub(super) fn set(&mut self, number: u64, place: Place) {
        self.0.insert(number, place);
    }

    pub(super) fn forget(&mut self, number: u64) {
        self.0.remove(&number);
    }
}
