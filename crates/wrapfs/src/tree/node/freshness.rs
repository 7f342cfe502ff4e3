//! Which version of a file the kernel has cached.

use std::num::NonZeroU32;

use lowerfs::{Stamp, Status};

pub(crate) struct Freshness {
    /// The size and mtime when the kernel's cache was last known to match the file.
    stamp: Stamp,
    /// A hash of the first stored bytes at that time. It is kept only where no watch tells a `touch` from a write.
    start_hash: Option<NonZeroU32>,
    /// How many changes through the view are under way. They make `stamp` wrong for now.
    changes_under_way: u32,
    changes_ended: u32,
    /// How many of the latest lookups gave the size and mtime that the file has now.
    fresh_lookups: u32,
}

impl Freshness {
    pub(super) fn new(stamp: Stamp) -> Self {
        Self { stamp, start_hash: None, changes_under_way: 0, changes_ended: 0, fresh_lookups: 0 }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Whether `status` differs from the stamp, and no change through the view that is under way explains that.
    pub(crate) fn is_contradicted_by(&self, status: &Status) -> bool {
        !self.is_changing() && !self.stamp.holds_for(status)
    }

    /// Takes `stamp` for the kernel's, although no lookup has given it. Returns the stamp before it.
    pub(crate) fn accept(&mut self, stamp: Stamp) -> Stamp {
        self.fresh_lookups = 0;
        std::mem::replace(&mut self.stamp, stamp)
    }

    pub(crate) fn start_hash(&self) -> Option<NonZeroU32> {
        self.start_hash
    }

    pub(crate) fn set_start_hash(&mut self, hash: Option<NonZeroU32>) {
        self.start_hash = hash;
    }

    pub(crate) fn is_changing(&self) -> bool {
        self.changes_under_way > 0
    }

    /// Wraps, so it only tells whether a change has ended between two calls.
    pub(crate) fn changes_ended(&self) -> u32 {
        self.changes_ended
    }

    pub(crate) fn begin_change(&mut self) {
        self.changes_under_way += 1;
    }

    /// Without the `stamp` that the change left, the node is taken for changed from outside later, which is safe.
    pub(crate) fn end_change(&mut self, stamp: Option<Stamp>) {
        self.changes_under_way -= 1;
        self.changes_ended = self.changes_ended.wrapping_add(1);
        if let Some(stamp) = stamp.filter(|&stamp| stamp != self.stamp) {
            self.accept(stamp);
        }
    }

    pub(crate) fn fresh_lookups(&self) -> u64 {
        self.fresh_lookups.into()
    }

    /// Notes that a lookup is about to give `status`.
    pub(crate) fn count_lookup(&mut self, status: &Status) {
        self.fresh_lookups =
            if self.stamp == status.stamp() { self.fresh_lookups.saturating_add(1) } else { 0 };
    }
}
