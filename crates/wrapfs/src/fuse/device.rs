//! A mount's open `/dev/fuse`: polls it, and tells the kernel to drop or to fill its caches.
//!
//! Invalidating a dentry or a file's pages waits for kernel locks that a request may hold, so no thread that serves
//! requests may do it. No signal ends that wait either, which is why a mount can have a watchdog.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::time::Duration;

use fuser::{INodeNo, Notifier};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::tree::{Dentry, Invalidation, NodeId};

/// `FUSE_NOTIFY_RETRIEVE`.
const RETRIEVE: i32 = 5;

pub(super) struct FuseDevice {
    fd: OwnedFd,
    /// It is attached after INIT, and before the first other request.
    notifier: OnceLock<Notifier>,
}

impl FuseDevice {
    pub(super) fn new(fd: OwnedFd) -> Self {
        Self { fd, notifier: OnceLock::new() }
    }

    pub(super) fn attach(&self, notifier: Notifier) {
        self.notifier.get_or_init(|| notifier);
    }

    /// Returns once it has taken effect. Invalidating a file's data makes the kernel write its dirty pages and wait for
    /// them, but not for pages that it had [queued before](super::writeback_barrier).
    pub(super) fn invalidate(&self, invalidation: Invalidation) {
        let Some(kernel) = self.notifier.get() else { return };
        let result = match invalidation {
            Invalidation::Attributes(node) => kernel.inval_inode(INodeNo(node.0), -1, 0),
            Invalidation::Data(node) => kernel.inval_inode(INodeNo(node.0), 0, 0),
            // Expiring needs Linux 6.2. Unlike invalidating, it spares what is mounted on a dentry that stays valid.
            Invalidation::Dentry(parent, name) => kernel
                .expire_entry(INodeNo(parent.0), &name)
                .or_else(|_| kernel.inval_entry(INodeNo(parent.0), &name)),
        };
        // Most often the kernel has nothing cached.
        if let Err(error) = result {
            tracing::debug!(%error, "the kernel refused a notice");
        }
    }

    /// This takes no lock that a request holds, so a request may call it before it replies.
    pub(super) fn invalidate_attributes(&self, node: NodeId) {
        self.invalidate(Invalidation::Attributes(node));
    }

    /// Takes a name out of the kernel's memory, or only expires it if a program may be using it. Dropping that one's
    /// dentry would break `getcwd` below it for good.
    pub(super) fn drop_dentry(&self, dentry: &Dentry) {
        let send = if dentry.may_be_in_use { Notifier::expire_entry } else { Notifier::inval_entry };
        let _ = self.notifier.get().map(|kernel| send(kernel, INodeNo(dentry.parent.0), &dentry.name));
    }

    /// Puts the start of a file into the page cache. If the kernel refuses, it sends a READ later.
    pub(super) fn store(&self, file: NodeId, contents: &[u8]) {
        let _ = self.notifier.get().map(|kernel| kernel.store(INodeNo(file.0), 0, contents));
    }

    /// Whether a read would return at once, with a request or with the connection's end.
    pub(super) fn has_request(&self) -> bool {
        self.await_request(Duration::ZERO)
    }

    /// The same, as soon as that is so or once `timeout` has passed.
    pub(super) fn await_request(&self, timeout: Duration) -> bool {
        self.poll(PollFlags::IN, timeout) != Ok(0)
    }

    /// Whether the kernel has ended the connection.
    pub(super) fn has_ended(&self) -> bool {
        self.poll(PollFlags::empty(), Duration::ZERO) == Ok(1)
    }

    /// Has the kernel queue a request that does nothing, by retrieving no bytes of `file`. Returns false if the kernel
    /// has evicted that inode.
    pub(super) fn queue_marker(&self, file: NodeId) -> bool {
        // fuser answers the marker, so it gets a number that no request has.
        let (marker, offset, size_and_padding) = (u64::MAX - 1, 0, 0);
        let body = [0, marker, file.0, offset, size_and_padding].map(u64::to_ne_bytes);
        let message = [&48_u32.to_ne_bytes(), &RETRIEVE.to_ne_bytes(), body.as_flattened()].concat();
        rustix::io::write(&self.fd, &message).is_ok()
    }

    fn poll(&self, events: PollFlags, timeout: Duration) -> rustix::io::Result<usize> {
        let timeout = Timespec::try_from(timeout).ok();
        lowerfs::retry(|| poll(&mut [PollFd::new(&self.fd, events)], timeout.as_ref()))
    }
}
