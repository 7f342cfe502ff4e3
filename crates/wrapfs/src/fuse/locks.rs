//! Requests for locks, which the kernel sends in shared mode only.
//!
//! Each gets a thread. It may wait for as long as a program likes, and it empties the kernel's cache
//! of the file, which no thread that serves requests may do.

use std::collections::HashMap;
use std::io::Result;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fuser::{FileHandle, INodeNo, LockOwner, Notifier, ReplyEmpty, Request};
use lowerfs::locks::LockKind;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::answer::attempt;
use super::background::notify;
use super::convert::{self, id};
use super::gate::Asker;
use super::reply::Reply;
use super::server::Server;
use crate::Layer;
use crate::tree::{Lock, NodeId, Notice, Span, Tree};

/// A program that waits for another machine's lock asks for it again after the first of these, and
/// then ever more rarely, up to the second.
const FIRST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// `close` does not wait for its `flock` to be released, so one that follows is not refused for this long.
const RELEASE_TIME: Duration = Duration::from_millis(50);

/// The requests that are waiting for a lock, and whether each has been interrupted.
#[derive(Default)]
pub(super) struct Waiters(Mutex<HashMap<u64, bool>>);

impl Waiters {
    pub(super) fn interrupt(&self, request: u64) {
        self.0.lock().entry(request).and_modify(|interrupted| *interrupted = true);
    }
}

/// As the kernel sends it.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) handle: FileHandle,
    pub(super) owner: LockOwner,
    pub(super) pid: u32,
    pub(super) span: Span,
    pub(super) kind: i32,
}

impl Wanted {
    /// `None` for an unlock.
    fn lock(self) -> Option<Lock> {
        let kind = LockKind::from_raw(self.kind)?;
        Some(Lock {
            owner: self.owner.0,
            pid: self.pid,
            handle: convert::handle(self.handle),
            span: self.span,
            kind,
        })
    }
}

struct Errand<L: Layer> {
    tree: Arc<Tree<L>>,
    kernel: Option<Notifier>,
    waiters: Arc<Waiters>,
    request: u64,
    file: NodeId,
    wanted: Wanted,
    may_wait: bool,
    is_mappable: bool,
}

impl<L: Layer> Errand<L> {
    fn run(&self) -> Result<()> {
        let Wanted { owner, span, kind, .. } = self.wanted;
        // What was written through a mapping must be stored before others may read it.
        if LockKind::from_raw(kind) != Some(LockKind::Write)
            && self.is_mappable
            && self.tree.holds_lock(self.file, owner.0, span)
        {
            self.empty_cache();
        }
        let Some(lock) = self.wanted.lock() else { return self.tree.unlock(self.file, owner.0, span) };
        let (mut wait, began) = (FIRST_WAIT, Instant::now());
        while !self.tree.try_lock(self.file, lock)? {
            if !self.may_wait && (span != Span::WHOLE_FILE || began.elapsed() > RELEASE_TIME) {
                return Err(Errno::AGAIN.into());
            }
            self.tree.await_unlock(self.file, wait)?;
            if self.waiters.0.lock().get(&self.request) == Some(&true) {
                return Err(Errno::INTR.into());
            }
            wait = LONGEST_WAIT.min(2 * wait);
        }
        self.empty_cache();
        Ok(())
    }

    fn empty_cache(&self) {
        if let Some(kernel) = &self.kernel {
            notify(kernel, Notice::Contents(self.file));
        }
    }
}

impl<L: Layer> Drop for Errand<L> {
    fn drop(&mut self) {
        self.waiters.0.lock().remove(&self.request);
    }
}

impl<L: Layer> Server<L> {
    pub(super) fn set_lock(
        &self,
        request: &Request,
        node: INodeNo,
        wanted: Wanted,
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        if wanted.lock().is_some()
            && let Err(errno) =
                attempt(&self.tree, node, || self.admitted(Asker::Handle(wanted.handle), || Ok(())))
        {
            return reply.error(errno);
        }
        let request = request.request_id().0;
        self.waiters.0.lock().insert(request, false);
        let errand = Errand {
            tree: Arc::clone(&self.tree),
            kernel: self.kernel.get().cloned(),
            waiters: Arc::clone(&self.waiters),
            request,
            file: id(node),
            wanted,
            may_wait,
            is_mappable: self.mappings.has(id(node)),
        };
        let run = move || reply.send(attempt(&errand.tree, node, || errand.run()));
        // The reply is dropped with the closure, and fuser then answers EIO.
        if let Err(error) = thread::Builder::new().name("wrapfs-lock".into()).spawn(run) {
            tracing::error!("no thread for a lock: {error}");
        }
    }

    /// The lock in the way, as the kernel wants it: its bytes, its kind and its holder.
    pub(super) fn conflict(&self, node: INodeNo, wanted: Wanted) -> Result<(Span, i32, u32)> {
        let found = self.tree.conflict(id(node), wanted.lock().ok_or(Errno::INVAL)?)?;
        Ok(found.map_or((wanted.span, LockKind::to_raw(None), 0), |Lock { span, kind, pid, .. }| {
            (span, LockKind::to_raw(Some(kind)), pid)
        }))
    }

    /// A process has closed one of its descriptors, and the kernel has sent what was written to mappings.
    pub(super) fn flush(&self, node: INodeNo, handle: FileHandle, owner: LockOwner) -> Result<()> {
        let published = self.tree.publish((id(node), convert::handle(handle)));
        // `close` is not the call that reports on locks.
        let _ = self.tree.unlock(id(node), owner.0, Span::of_records(0..=i64::MAX as u64));
        published
    }
}
