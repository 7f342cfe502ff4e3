//! Tells the kernel to drop or to fill its caches.
//!
//! Invalidating a dentry or a file's pages waits for kernel locks that a request may hold, so no thread that serves
//! requests may do it. No signal ends that wait either, which is why a mount can have a watchdog.

use std::sync::OnceLock;

use fuser::{INodeNo, Notifier};

use crate::tree::{Dentry, Invalidation, NodeId};

/// It does nothing until it is attached, which is before the first request.
#[derive(Default)]
pub(super) struct KernelCache(OnceLock<Notifier>);

impl KernelCache {
    pub(super) fn attach(&self, notifier: Notifier) {
        self.0.get_or_init(|| notifier);
    }

    /// Returns once it has taken effect. Invalidating a file's data makes the kernel write its dirty pages and wait for
    /// them, but not for pages that it had [queued before](super::writeback_barrier).
    pub(super) fn invalidate(&self, invalidation: Invalidation) {
        let Some(kernel) = self.0.get() else { return };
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
        let _ = self.0.get().map(|kernel| send(kernel, INodeNo(dentry.parent.0), &dentry.name));
    }

    /// Puts the start of a file into the page cache. If the kernel refuses, it sends a READ later.
    pub(super) fn store(&self, file: NodeId, contents: &[u8]) {
        let _ = self.0.get().map(|kernel| kernel.store(INodeNo(file.0), 0, contents));
    }
}
