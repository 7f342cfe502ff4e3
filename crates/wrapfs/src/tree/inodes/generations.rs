//! Gives each node a generation. A file handle holds that and the node's ID, and the kernel opens only a node that has both.
//!
//! So an inode must get the same generation whenever it is looked up, and a later inode with its number another. The
//! storage's own generation would cost each lookup a system call, so the birth time stands in for it.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;
use lowerfs::{Identity, Status};

use crate::tree::recent::RecentMap;

/// More inodes than can be created in one tick of the storage's clock.
const RECENT_BIRTHS: usize = 2048;
/// Past this, all generations change, which makes the handles of forgotten nodes stale.
const MAX_REBORN: usize = 100_000;

pub(super) struct Generations {
    /// Whether an inode keeps its number and birth time. If not, no two nodes have one generation.
    are_repeatable: bool,
    /// It is new at each mount, because `reborn` is.
    salt: RandomState,
    /// The birth times of the latest inodes that were created through the view.
    births: RecentMap<Identity, u64>,
    /// The inodes that have the birth time of an earlier one with their number: that time, and a serial number.
    reborn: HashMap<Identity, (u64, u64)>,
    last_serial: u64,
}

impl Generations {
    pub(super) fn new(are_repeatable: bool) -> Self {
        let (salt, reborn, last_serial) = Default::default();
        Self { are_repeatable, salt, births: RecentMap::new(RECENT_BIRTHS), reborn, last_serial }
    }

    pub(super) fn are_repeatable(&self) -> bool {
        self.are_repeatable
    }

    /// Must precede the first node of an inode that was created through the view.
    pub(super) fn note_created(&mut self, &Status { identity, birth, .. }: &Status) {
        if self.births.get(&identity) != Some(&birth) {
            self.births.insert(identity, birth);
            self.reborn.remove(&identity);
            return;
        }
        if self.reborn.len() >= MAX_REBORN {
            (self.salt, self.reborn) = Default::default();
        }
        self.last_serial += 1;
        self.reborn.insert(identity, (birth, self.last_serial));
    }

    /// The generation of a new node.
    pub(super) fn next(&mut self, &Status { identity, birth, .. }: &Status) -> u32 {
        let serial = if self.are_repeatable && birth != 0 {
            self.reborn.get(&identity).filter(|reborn| reborn.0 == birth).map_or(0, |reborn| reborn.1)
        } else {
            self.last_serial += 1;
            self.last_serial
        };
        self.salt.hash_one((identity, birth, serial)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inode_keeps_its_generation_and_no_other_has_it() {
        let status = Status { birth: 7, ..Status::of(tempfile::tempfile().unwrap()).unwrap() };
        let (mut generations, mut seen) = (Generations::new(true), Vec::new());
        for birth in [7, 7, 7, 8, 8] {
            let status = Status { birth, ..status };
            generations.note_created(&status);
            let generation = generations.next(&status);
            assert!(generation == generations.next(&status) && !seen.contains(&generation));
            seen.push(generation);
        }
        let unborn = Status { birth: 0, ..status };
        assert_ne!(generations.next(&unborn), generations.next(&unborn));
        let mut remote = Generations::new(false);
        assert_ne!(remote.next(&status), remote.next(&status));
    }
}
