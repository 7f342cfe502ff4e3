//! Notices that a file was changed from outside, by its size and time.
//!
//! Its node is then retired: it answers `ESTALE`, on which the kernel looks the path up again. A
//! refresh would give programs that have the file open a mixture of two versions. Its writers are
//! [spared](super::rewritten) where that can be done.

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use lowerfs::{Status, retry};
use parking_lot::MutexGuard;
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::Tree;
use super::node::{Node, NodeId, State};
use crate::Layer;

/// How long a request waits for the watch to say what was done to an open file.
pub(super) const VERDICT_TIME: Duration = Duration::from_millis(500);

/// Something that the kernel must drop from its caches.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Attributes(NodeId),
    /// A file's pages or a folder's listing, and its attributes.
    Contents(NodeId),
    /// What a name leads to, or that it leads nowhere.
    Name(NodeId, OsString),
}

/// A change of our own to a node's size or times, for as long as this lives.
pub(super) struct OwnChange<'a, L: Layer> {
    node: &'a Node<L>,
    fd: Arc<OwnedFd>,
    /// Whether this is counted in the node's `changing`.
    counted: bool,
}

impl<L: Layer> Tree<L> {
    /// Retires the node if `status`, which is its own, shows a change from outside.
    pub(super) fn check_unchanged(&self, node: &Arc<Node<L>>, status: &Status) -> Result<()> {
        self.check_unchanged_for(node, status, 0)
    }

    /// The same for an `open`, whose handle has been counted and has nothing to lose.
    pub(super) fn check_unchanged_at_open(&self, node: &Arc<Node<L>>, status: &Status) -> Result<()> {
        self.check_unchanged_for(node, status, 1)?;
        if self.keeps_stamp(node) {
            let mut state = node.state.lock();
            if state.aside.is_some() {
                return Err(Errno::STALE);
            }
            state.start = state.read_start();
        }
        Ok(())
    }

    fn check_unchanged_for(&self, node: &Arc<Node<L>>, status: &Status, new_handles: u32) -> Result<()> {
        if self.keeps_stamp(node) {
            let mut state = node.state.lock();
            // `status` may be from before a change of our own.
            if state.may_be_touched(status)
                && state.open.as_ref().is_none_or(|open| open.shadow.lock().is_none())
                && state
                    .fd()
                    .and_then(|fd| Status::of(fd.as_fd()).ok())
                    .is_some_and(|now| state.may_be_touched(&now))
            {
                self.judge_new_time(node, &mut state, new_handles);
            }
        }
        self.check_unchanged_now(node, status)
    }

    /// The same for the watch's own thread, which must not wait for itself.
    pub(super) fn check_unchanged_now(&self, node: &Arc<Node<L>>, status: &Status) -> Result<()> {
        let state = node.state.lock();
        if state.retired {
            return Err(Errno::STALE);
        }
        if !self.keeps_stamp(node) || state.changing > 0 || state.stamp.holds_for(status) {
            return Ok(());
        }
        // `status` may be from before a change of our own, so look again.
        let changes = state.changes;
        drop(state);
        let status = self.status(node)?;
        let mut state = node.state.lock();
        if state.changing > 0 || state.changes != changes || state.stamp.holds_for(&status) {
            return Ok(());
        }
        if MutexGuard::unlocked(&mut state, || self.spare_writers(node)) {
            return Ok(());
        }
        self.retire(node, &mut state);
        Err(Errno::STALE)
    }

    /// Lets an open file live on with a time that was set from outside, as sync tools do to a file that they
    /// find equal.
    pub(super) fn accept_touch(&self, node: &Node<L>) {
        let mut state = node.state.lock();
        let status = state.fd().and_then(|fd| Status::of(fd.as_fd()).ok());
        let Some(status) = status.filter(|status| self.keeps_stamp(node) && state.may_be_touched(status))
        else {
            return;
        };
        (state.stamp, state.fresh_lookups) = (status.stamp(), 0);
        drop(state);
        // A write through a mapping has no event, and may have come before.
        self.forget_layer_state(node);
        self.diverge(node);
    }

    /// Looks for a change from outside first, since writing would then mix two versions.
    pub(super) fn begin_change<'a>(
        &self,
        node: &'a Arc<Node<L>>,
        fd: &Arc<OwnedFd>,
    ) -> Result<OwnChange<'a, L>> {
        let mut change = OwnChange { node, fd: Arc::clone(fd), counted: false };
        let mut state = node.state.lock();
        if self.keeps_stamp(node) {
            if state.changing == 0 {
                let before = Status::of(fd.as_fd())?;
                if !state.stamp.holds_for(&before) {
                    MutexGuard::unlocked(&mut state, || self.check_unchanged(node, &before))?;
                }
            }
            if state.retired {
                return Err(Errno::STALE);
            }
            state.changing += 1;
            change.counted = true;
        }
        state.is_at_stake |= state.writers > 0;
        Ok(change)
    }

    /// Notes that a lookup is about to give `status`.
    pub(super) fn count_told(&self, node: &Node<L>, status: &Status) {
        let mut state = node.state.lock();
        let is_fresh = state.stamp == status.stamp();
        state.fresh_lookups = if is_fresh { state.fresh_lookups.saturating_add(1) } else { 0 };
    }

    /// The kernel has dropped its inode. Any lookups that are left are still on their way, and the
    /// first to arrive gives the next inode a size that it will trust for hours.
    pub(crate) fn evicted(&self, id: NodeId, lookups: u64) {
        let Some((node, left @ 1..)) = self.release(id, lookups) else { return };
        if lookups > 0 && self.keeps_stamp(&node) && left > node.state.lock().fresh_lookups.into() {
            self.diverge(&node);
        }
    }

    pub(super) fn retire(&self, node: &Node<L>, state: &mut State<L>) {
        if node.id != NodeId::ROOT && !std::mem::replace(&mut state.retired, true) {
            self.table.lock().detach(node);
            (self.notify)(Notice::Contents(node.id));
        }
    }

    /// Drops the kernel's pages of a file whose size and times it may have wrong.
    pub(super) fn diverge(&self, node: &Node<L>) {
        let mut state = node.state.lock();
        if state.handles == 0 {
            self.retire(node, &mut state);
        } else {
            (self.notify)(Notice::Contents(node.id));
        }
    }

    fn keeps_stamp(&self, node: &Node<L>) -> bool {
        !self.is_shared() && matches!(node.kind, FileType::RegularFile | FileType::Symlink)
    }

    /// A touch and a write of the same size leave the same status, and only their events differ. So this gives
    /// the watch time to accept the one, or to retire the node for the other. Where there is no watch, the file's
    /// first bytes decide.
    fn judge_new_time(&self, node: &Node<L>, state: &mut MutexGuard<'_, State<L>>, new_handles: u32) {
        if state.is_in_watched_folder() {
            let (began, stamp) = (Instant::now(), state.stamp);
            while state.stamp == stamp && !state.retired && began.elapsed() < VERDICT_TIME {
                MutexGuard::unlocked(state, || std::thread::sleep(Duration::from_millis(2)));
            }
        } else if state.handles > new_handles
            && state.start.is_none_or(|start| state.read_start() == Some(start))
        {
            MutexGuard::unlocked(state, || self.accept_touch(node));
        }
    }
}

impl<L: Layer> State<L> {
    /// Whether the file is open, and `status` differs from the stamp in its time alone.
    fn may_be_touched(&self, status: &Status) -> bool {
        self.handles > 0
            && self.changing == 0
            && !self.retired
            && !self.stamp.holds_for(status)
            && status.stamp().has_size_of(self.stamp)
    }

    fn is_in_watched_folder(&self) -> bool {
        self.parent().is_some_and(|parent| parent.is_watched())
    }

    /// A hash of the first stored bytes of a file that is open in a folder that is not watched.
    fn read_start(&self) -> Option<u32> {
        let fd = self.open.as_ref().filter(|_| !self.is_in_watched_folder())?.fd();
        let mut bytes = [0; 4096];
        let len = retry(|| rustix::io::pread(&fd, &mut bytes, 0)).ok()?;
        Some(FixedState::default().hash_one(&bytes[..len]) as u32)
    }
}

impl<L: Layer> OwnChange<'_, L> {
    /// Ends the change, and returns the status that it left.
    pub(super) fn finish(mut self) -> Result<Status> {
        self.end()
    }

    fn end(&mut self) -> Result<Status> {
        let mut state = self.node.state.lock();
        let status = Status::of(self.fd.as_fd());
        if std::mem::take(&mut self.counted) {
            state.changing -= 1;
            state.changes = state.changes.wrapping_add(1);
            state.start = state.read_start();
            let stamp = status?.stamp();
            if std::mem::replace(&mut state.stamp, stamp) != stamp {
                state.fresh_lookups = 0;
            }
        }
        status
    }
}

impl<L: Layer> Drop for OwnChange<'_, L> {
    fn drop(&mut self) {
        if self.counted {
            // Without a new stamp the node is retired later, which is safe.
            let _ = self.end();
        }
    }
}
