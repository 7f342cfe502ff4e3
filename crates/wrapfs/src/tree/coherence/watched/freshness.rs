//! Notices that a file was changed from outside, by its *stamp*: its size and mtime.
//!
//! Its node then becomes stale: it answers `ESTALE`, on which the kernel looks the path up again. Refreshing the node would
//! give programs that have the file open a mixture of two versions. Its writers are
//! [spared](super::displaced) where that can be done.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use lowerfs::Status;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::Watched;
use crate::Layer;
use crate::tree::{Atime, Node, NodeState};

/// How long a request that has noticed a change waits for the event that explains it. Some changes have none.
pub(super) const EVENT_TIMEOUT: Duration = Duration::from_millis(500);

/// Counts the changes from outside that have been handled, so that a request can wait for the next.
#[derive(Default)]
pub(super) struct WatchProgress {
    /// A leaf lock.
    count: Mutex<u64>,
    advanced: Condvar,
}

impl WatchProgress {
    /// A waiter must read this before it looks at what it is waiting for.
    pub(super) fn count(&self) -> u64 {
        *self.count.lock()
    }

    pub(super) fn advance(&self) {
        *self.count.lock() += 1;
        self.advanced.notify_all();
    }

    pub(super) fn wait_past(&self, seen: u64, deadline: Instant) {
        self.advanced.wait_while_until(&mut self.count.lock(), |count| *count == seen, deadline);
    }
}

/// A change through the view to a node's size or times, for as long as this lives.
pub(crate) struct OwnChange<'a, L: Layer> {
    node: &'a Node<L>,
    /// `None` once the change has ended.
    fd: Option<Arc<OwnedFd>>,
}

/// Only files and symbolic links have contents that the kernel caches by their stamp.
pub(super) fn has_stamp<L: Layer>(node: &Node<L>) -> bool {
    matches!(node.kind, FileType::RegularFile | FileType::Symlink)
}

impl<L: Layer> Watched<L> {
    /// Marks the node stale if `status`, which is its own, shows a change from outside. This does not wait for events, so
    /// the watch's own thread may call it.
    pub(super) fn check_stamp(&self, node: &Arc<Node<L>>, status: &Status) -> Result<()> {
        let state = node.lock();
        if state.is_stale() {
            return Err(Errno::STALE);
        }
        if !has_stamp(node) || !state.freshness.is_contradicted_by(status) {
            return Ok(());
        }
        // `status` may be from before a change through the view, so look again.
        let changes = state.freshness.changes_ended();
        drop(state);
        let status = self.sb.resolver.status(node)?;
        let state = node.lock();
        if state.freshness.changes_ended() != changes || !state.freshness.is_contradicted_by(&status) {
            return Ok(());
        }
        drop(state);
        let is_spared = self.spare_writers(node);
        if !is_spared {
            self.sb.inodes.mark_stale(node, &mut node.lock());
        }
        self.progress.advance();
        if is_spared { Ok(()) } else { Err(Errno::STALE) }
    }

    /// The same for a request, which first finds out whether an open file was only touched. `new_handles` of the node's
    /// handles have read nothing yet, and so have nothing to lose.
    pub(super) fn check_stamp_after_events(
        &self,
        node: &Arc<Node<L>>,
        status: &Status,
        new_handles: u32,
    ) -> Result<()> {
        if has_stamp(node) {
            let mut state = node.lock();
            let has_shadow = |state: &NodeState<L>| {
                state.open_file().and_then(|it| it.as_watched()).is_some_and(|it| it.shadow.lock().is_some())
            };
            // `status` may be from before a change through the view, so a suspicion is confirmed by a second look.
            if may_be_touched(&state, status) && !has_shadow(&state) && touched_status(&state).is_some() {
                self.tell_touch_from_write(node, &mut state, new_handles);
            }
        }
        self.check_stamp(node, status)
    }

    /// The same for a regular file whose new handle has been added.
    pub(super) fn check_stamp_at_open(&self, node: &Arc<Node<L>>, status: &Status) -> Result<()> {
        self.check_stamp_after_events(node, status, 1)?;
        let mut state = node.lock();
        state.freshness.start_hash = hash_start(&state);
        if state.is_set_aside() { Err(Errno::STALE) } else { Ok(()) }
    }

    /// Lets an open file live on with an mtime that was set from outside, as sync tools do to a file that they find equal.
    pub(super) fn accept_touch(&self, node: &Node<L>) {
        let mut state = node.lock();
        let Some(status) = touched_status(&state).filter(|_| has_stamp(node)) else { return };
        state.freshness.accept(status.stamp());
        drop(state);
        // A write through a mapping has no event, and may have come before.
        node.forget_layer_state();
        self.sb.inodes.invalidate_data(node);
    }

    /// Looks for a change from outside first, since writing would then mix two versions.
    pub(super) fn begin_own_change<'a>(
        &self,
        node: &'a Arc<Node<L>>,
        fd: &Arc<OwnedFd>,
    ) -> Result<OwnChange<'a, L>> {
        let mut state = node.lock();
        if !state.freshness.is_changing() {
            let before = Status::of(fd)?;
            if state.freshness.is_contradicted_by(&before) {
                MutexGuard::unlocked(&mut state, || self.check_stamp_after_events(node, &before, 0))?;
            }
        }
        if state.is_stale() {
            return Err(Errno::STALE);
        }
        state.freshness.begin_change();
        state.note_change();
        Ok(OwnChange { node, fd: Some(Arc::clone(fd)) })
    }

    /// A `touch` and a write of the same size leave the same status, and only their events differ. So this gives the watch
    /// time to accept the one, or to mark the node stale for the other. Where there is no watch, the file's first bytes decide.
    fn tell_touch_from_write(
        &self,
        node: &Node<L>,
        state: &mut MutexGuard<'_, NodeState<L>>,
        new_handles: u32,
    ) {
        if is_in_watched_dir(state) {
            let (deadline, stamp) = (Instant::now() + EVENT_TIMEOUT, state.freshness.stamp());
            while state.freshness.stamp() == stamp && !state.is_stale() && Instant::now() < deadline {
                // The node's lock is still held, so whoever changes the node advances the count after this.
                let count = self.progress.count();
                MutexGuard::unlocked(state, || self.progress.wait_past(count, deadline));
            }
        } else if state.handles() > new_handles
            && state.freshness.start_hash.is_none_or(|known| hash_start(state) == Some(known))
        {
            MutexGuard::unlocked(state, || self.accept_touch(node));
        }
    }
}

/// Whether the file is open, and `status` differs from the stamp in its mtime alone.
fn may_be_touched<L: Layer>(state: &NodeState<L>, status: &Status) -> bool {
    state.handles() > 0
        && !state.is_stale()
        && state.freshness.is_contradicted_by(status)
        && status.stamp().has_size_of(state.freshness.stamp())
}

/// The file's status now, if that is so of it.
fn touched_status<L: Layer>(state: &NodeState<L>) -> Option<Status> {
    Status::of(state.fd()?).ok().filter(|status| may_be_touched(state, status))
}

fn is_in_watched_dir<L: Layer>(state: &NodeState<L>) -> bool {
    state.links.parent().is_some_and(|parent| parent.is_watched())
}

/// A hash of the first stored bytes of a file that is open in a directory that is not watched.
fn hash_start<L: Layer>(state: &NodeState<L>) -> Option<NonZeroU32> {
    let open = state.open_file().filter(|_| !is_in_watched_dir(state))?;
    let mut bytes = [0; 4096];
    open.backing().set_atime(Atime::Keep);
    let len = open.backing().file.read_once(&mut bytes, 0).ok()?;
    NonZeroU32::new((FixedState::default().hash_one(&bytes[..len]) as u32).max(1))
}

impl<L: Layer> OwnChange<'_, L> {
    /// Ends the change, and returns the status that it left.
    pub(crate) fn finish(mut self) -> Result<Status> {
        self.end().expect("only this and `drop` end it")
    }

    fn end(&mut self) -> Option<Result<Status>> {
        let fd = self.fd.take()?;
        let mut state = self.node.lock();
        let status = Status::of(&fd);
        state.freshness.end_change(status.ok().map(|status| status.stamp()));
        state.freshness.start_hash = hash_start(&state);
        Some(status)
    }
}

impl<L: Layer> Drop for OwnChange<'_, L> {
    fn drop(&mut self) {
        self.end();
    }
}
