//! The part of a node that changes. It is under one lock, since most decisions need several of its facts at one moment.

use std::num::NonZeroU32;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use lowerfs::{Stamp, Status};

use super::links::Links;
use crate::tree::open_file::Gaps;
use crate::tree::{HandleId, NodeId, OpenFile};
use crate::{Layer, StoredName};

pub(crate) struct NodeState<L: Layer> {
    pub(crate) links: Links<L>,
    pub(crate) freshness: Freshness,
    /// There is one exactly while there are handles.
    open_file: Option<Arc<OpenFile<L>>>,
    handles: u32,
    writers: u32,
    /// Whether the file has been changed since it was opened for writing, or since its last conflict copy.
    is_modified: bool,
    conflict_copy: Option<Box<ConflictCopy>>,
    /// Set once the writers' version has been rebuilt in a file without a name. Nobody else may open that.
    set_aside: Option<Gaps>,
    /// The attributes of a volatile node get a TTL of zero.
    is_volatile: bool,
    is_stale: bool,
}

/// The latest conflict copy, as it was left.
pub(crate) struct ConflictCopy {
    pub(crate) dir: NodeId,
    pub(crate) stored: StoredName,
    pub(crate) status: Status,
}

impl<L: Layer> NodeState<L> {
    pub(super) fn new(stamp: Stamp) -> Self {
        Self {
            links: Links::new(),
            freshness: Freshness {
                stamp,
                has_missed_own_change: false,
                start_hash: None,
                changes_under_way: 0,
                changes_ended: 0,
                fresh_lookups: 0,
            },
            open_file: None,
            handles: 0,
            writers: 0,
            is_modified: false,
            conflict_copy: None,
            set_aside: None,
            is_volatile: false,
            is_stale: false,
        }
    }

    pub(crate) fn open_file(&self) -> Option<&Arc<OpenFile<L>>> {
        self.open_file.as_ref()
    }

    pub(crate) fn handles(&self) -> u32 {
        self.handles
    }

    pub(crate) fn has_writers(&self) -> bool {
        self.writers > 0
    }

    /// All handles use `file` from now on. Returns the open file before it.
    pub(crate) fn add_handle(
        &mut self,
        handle: HandleId,
        file: Arc<OpenFile<L>>,
    ) -> Option<Arc<OpenFile<L>>> {
        self.handles += 1;
        self.writers += u32::from(handle.is_writer());
        self.open_file.replace(file)
    }

    /// Returns the open file if this was its last handle.
    pub(crate) fn remove_handle(&mut self, handle: HandleId) -> Option<Arc<OpenFile<L>>> {
        self.handles = self.handles.saturating_sub(1);
        self.writers = self.writers.saturating_sub(handle.is_writer().into());
        if handle.is_writer() && self.writers == 0 {
            (self.is_modified, self.conflict_copy) = (false, None);
            self.open_file.iter().for_each(|file| file.drop_shadow());
        }
        self.is_volatile &= self.handles > 0;
        self.open_file.take_if(|_| self.handles == 0)
    }

    /// A descriptor for the inode, if the node has one.
    pub(crate) fn fd(&self) -> Option<Arc<OwnedFd>> {
        self.open_file().map(|open| open.fd()).or_else(|| self.links.held_fd().cloned())
    }

    /// A stale node answers `ESTALE`, and its inode gets a new node when it is next looked up.
    pub(crate) fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Only for the inode table, which must know. Returns whether this is news.
    pub(crate) fn set_stale(&mut self) -> bool {
        !std::mem::replace(&mut self.is_stale, true)
    }

    /// Notes that a change through the view begins or has ended.
    pub(crate) fn note_change(&mut self) {
        self.is_modified |= self.has_writers();
    }

    pub(crate) fn is_modified(&self) -> bool {
        self.is_modified
    }

    /// Notes that a conflict copy holds all changes so far.
    pub(crate) fn note_saved(&mut self) {
        self.is_modified = false;
    }

    pub(crate) fn has_conflict_copy(&self) -> bool {
        self.conflict_copy.is_some()
    }

    pub(crate) fn replace_conflict_copy(
        &mut self,
        latest: Option<ConflictCopy>,
    ) -> Option<Box<ConflictCopy>> {
        std::mem::replace(&mut self.conflict_copy, latest.map(Box::new))
    }

    pub(crate) fn is_set_aside(&self) -> bool {
        self.set_aside.is_some()
    }

    /// Notes that the writers' descriptor now leads to their rebuilt version, which has this stamp.
    pub(crate) fn set_aside(&mut self, gaps: Gaps, stamp: Stamp) {
        self.set_aside = Some(gaps);
        self.freshness.accept(stamp);
    }

    pub(crate) fn is_volatile(&self) -> bool {
        self.is_volatile
    }

    pub(crate) fn make_volatile(&mut self) {
        self.is_volatile = true;
    }

    /// Whether the version that was set aside lacks bytes, which would read as zeros.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.set_aside.is_some_and(|gaps| gaps != Gaps::Zeros)
    }
}

/// Which version of a file the kernel has cached.
pub(crate) struct Freshness {
    /// The size and mtime when the kernel's cache was last known to match the file.
    stamp: Stamp,
    /// Whether a change through the view has ended since then, and the stamp that it left could not be had.
    has_missed_own_change: bool,
    /// A hash of the first stored bytes at that time. It is kept only where no watch tells a `touch` from a write.
    pub(crate) start_hash: Option<NonZeroU32>,
    /// How many changes through the view are under way. They make `stamp` wrong for now.
    changes_under_way: u32,
    changes_ended: u32,
    /// How many of the latest lookups gave the size and mtime that the file has now.
    fresh_lookups: u32,
}

impl Freshness {
    pub(crate) fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Whether `status` differs from the stamp, and no change through the view that is under way explains that.
    pub(crate) fn is_contradicted_by(&self, status: &Status) -> bool {
        !self.is_changing() && !self.stamp.holds_for(status)
    }

    /// Takes `stamp` for the kernel's, although no lookup has given it. Returns the stamp before it.
    pub(crate) fn accept(&mut self, stamp: Stamp) -> Stamp {
        (self.fresh_lookups, self.has_missed_own_change) = (0, false);
        std::mem::replace(&mut self.stamp, stamp)
    }

    /// If so, a status that differs from the stamp is no sign of a change from outside.
    pub(crate) fn has_missed_own_change(&self) -> bool {
        self.has_missed_own_change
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

    /// Without the `stamp` that the change left, the node is later suspected of a change from outside.
    pub(crate) fn end_change(&mut self, stamp: Option<Stamp>) {
        self.changes_under_way -= 1;
        self.changes_ended = self.changes_ended.wrapping_add(1);
        self.has_missed_own_change = stamp.is_none();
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
