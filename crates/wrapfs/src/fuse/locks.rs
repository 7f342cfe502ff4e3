//! Answers the requests for `fcntl` and `flock` locks, which the kernel sends only if the tree passes locks down.
//!
//! Each request to lock or unlock gets a thread. It may wait for as long as a program likes, and it invalidates the
//! file's pages, which no thread that serves requests may do.

use std::collections::HashMap;
use std::io::Result;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::ReplyEmpty;
use lowerfs::locks::LockKind;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::access::Principal;
use super::reply::SendResult;
use super::request::FuseRequest;
use super::scheduler::RequestCost;
use super::state::MountState;
use crate::Layer;
use crate::sys::thread::spawn;
use crate::tree::{FileLock, HandleId, Invalidation, LockRange, NodeId, Tree};

/// A server does not report that another machine has unlocked. So a waiting request tries again after the first of these
/// times, and then ever more rarely, up to the second.
const FIRST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(100);
/// `close` does not wait for the RELEASE that ends its `flock`, so a `flock` that follows is not refused for this long.
const RELEASE_TIME: Duration = Duration::from_millis(50);

/// The requests that are waiting for a lock, and whether each has been interrupted.
#[derive(Default)]
pub(super) struct LockWaiters(Mutex<HashMap<u64, bool>>);

impl LockWaiters {
    pub(super) fn interrupt(&self, request: u64) {
        self.0.lock().entry(request).and_modify(|is_interrupted| *is_interrupted = true);
    }
}

/// A GETLK, SETLK or SETLKW, as the kernel sends it.
#[derive(Clone, Copy)]
pub(super) struct LockRequest {
    pub(super) file: NodeId,
    pub(super) handle: HandleId,
    pub(super) owner: u64,
    pub(super) pid: u32,
    pub(super) range: LockRange,
    pub(super) kind: i32,
}

impl LockRequest {
    /// The lock in the way, as GETLK reports it: its bytes, its kind and its holder.
    pub(super) fn test<L: Layer>(self, tree: &Tree<L>) -> Result<(LockRange, i32, u32)> {
        let found = tree.locks(self.file)?.conflict(self.lock().ok_or(Errno::INVAL)?)?;
        Ok(found.map_or((self.range, LockKind::to_raw(None), 0), |held| {
            (held.range, LockKind::to_raw(Some(held.kind)), held.pid)
        }))
    }

    /// Starts the thread that locks or unlocks, and replies.
    pub(super) fn set<L: Layer>(
        self,
        request: &FuseRequest<'_, L>,
        waiters: &Arc<LockWaiters>,
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        request.dispatch(RequestCost::Light, || {
            if self.lock().is_some()
                && let Err(errno) = request.attempt(|| request.admit(Principal::Opener(self.handle)))
            {
                return reply.error(errno);
            }
            let (mount, id) = (Arc::clone(request.mount), request.header.request_id().0);
            waiters.0.lock().insert(id, false);
            let waiters =
                scopeguard::guard(Arc::clone(waiters), move |waiters| _ = waiters.0.lock().remove(&id));
            let is_interrupted = move || waiters.0.lock().get(&id) == Some(&true);
            let run =
                move || reply.send(mount.attempt(self.file, || self.apply(&mount, may_wait, is_interrupted)));
            // The reply is dropped with the closure, and fuser then answers EIO.
            if let Err(error) = spawn("lock", run) {
                tracing::error!("no thread for a lock: {error}");
            }
        });
    }

    fn apply<L: Layer>(
        self,
        mount: &MountState<L>,
        may_wait: bool,
        is_interrupted: impl Fn() -> bool,
    ) -> Result<()> {
        let (locks, Self { file, owner, range, .. }) = (mount.tree.locks(self.file)?, self);
        // What was written through a mapping must be stored before others may read it.
        if LockKind::from_raw(self.kind) != Some(LockKind::Write)
            && mount.writeback.may_be_mapped(file)
            && locks.holds_lock(owner, range)
        {
            mount.device.invalidate(Invalidation::Data(file));
        }
        let Some(lock) = self.lock() else { return locks.unlock(owner, range) };
        let (mut retry_time, began) = (FIRST_RETRY, Instant::now());
        while !locks.try_lock(lock)? {
            if !may_wait && (range != LockRange::WHOLE_FILE || began.elapsed() > RELEASE_TIME) {
                return Err(Errno::AGAIN.into());
            }
            locks.await_unlock(retry_time);
            if is_interrupted() {
                return Err(Errno::INTR.into());
            }
            retry_time = LONGEST_RETRY.min(2 * retry_time);
        }
        mount.device.invalidate(Invalidation::Data(file));
        Ok(())
    }

    /// `None` for an unlock.
    fn lock(self) -> Option<FileLock> {
        let Self { owner, pid, handle, range, .. } = self;
        Some(FileLock { owner, pid, handle, range, kind: LockKind::from_raw(self.kind)? })
    }
}
