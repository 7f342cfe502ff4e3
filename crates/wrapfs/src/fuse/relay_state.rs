//! What the [relay](super::relay)'s thread shares with the threads that answer its requests.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use rustix::fs::{FileType, StatVfs};

use crate::tree::{FormerNode, NodeAttrs, NodeId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Create,
    Remove,
    Write,
    SetMtime,
    SetTimes,
}

/// One call of the relay's thread.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) dir: NodeId,
    pub(super) name: OsString,
    /// Whether the name existed when the call was chosen.
    pub(super) exists: bool,
    pub(super) action: Action,
    pub(super) kind: FileType,
    /// The node that is to get the events. Otherwise times are set on the true one, and the rest on a new stand-in.
    pub(super) node: Option<FormerNode>,
}

#[derive(Default)]
pub(super) struct RelayState {
    /// The ID of the thread while it is in the view, or zero.
    thread: AtomicU32,
    /// The same while it is finding out whether its requests carry that ID.
    claimant: AtomicU32,
    secret: RandomState,
    /// The call under way, and its stand-in once the kernel has been shown that. A leaf lock.
    step: Mutex<Option<(Step, Option<NodeAttrs>)>>,
    /// The IDs of new stand-ins count down from the top, where no node's is.
    stand_ins: AtomicU64,
}

impl RelayState {
    /// Returns whether requests for `root` reach this daemon with the calling thread's ID. They do not if another file
    /// system is there, or if the view was mounted from another PID namespace. Calls would then take effect.
    pub(super) fn claim(&self, root: BorrowedFd<'_>) -> bool {
        let thread = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        self.claimant.store(thread, SeqCst);
        let is_known = rustix::fs::fstatvfs(root).is_ok_and(|space| space.f_files == self.proof());
        self.claimant.store(0, SeqCst);
        self.thread.store(if is_known { thread } else { 0 }, SeqCst);
        is_known
    }

    pub(super) fn release(&self) {
        self.thread.store(0, SeqCst);
    }

    pub(super) fn during<T>(&self, step: Step, call: impl FnOnce() -> T) -> T {
        *self.step.lock() = Some((step, None));
        let _done = scopeguard::guard((), |()| *self.step.lock() = None);
        call()
    }

    /// Must see each answer to STATFS.
    pub(super) fn answer_claim(&self, caller: u32, mut space: StatVfs) -> StatVfs {
        if caller != 0 && caller == self.claimant.load(SeqCst) {
            space.f_files = self.proof();
        }
        space
    }

    pub(super) fn is_caller(&self, thread: u32) -> bool {
        thread != 0 && thread == self.thread.load(SeqCst)
    }

    pub(super) fn step(&self) -> Option<Step> {
        self.step.lock().as_ref().map(|(step, _)| step.clone())
    }

    pub(super) fn stand_in(&self) -> Option<NodeAttrs> {
        self.step.lock().as_ref()?.1
    }

    pub(super) fn set_stand_in(&self, stand_in: NodeAttrs) {
        self.step.lock().iter_mut().for_each(|(_, shown)| *shown = Some(stand_in));
    }

    pub(super) fn new_stand_in_id(&self) -> NodeId {
        NodeId(u64::MAX - self.stand_ins.fetch_add(1, SeqCst))
    }

    fn proof(&self) -> u64 {
        self.secret.hash_one(())
    }
}
