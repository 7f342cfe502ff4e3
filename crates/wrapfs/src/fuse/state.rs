//! What the threads of one mount share, and the bookkeeping around every request.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::access::Permits;
use super::device::FuseDevice;
use super::idle::IdleTracker;
use super::lower_path::LowerPath;
use super::metrics::{Metrics, Opcode};
use super::mount_point::MountPoint;
use super::relay_state::RelayState;
use super::request_barrier::RequestBarrier;
use super::scheduler::{RequestCost, Scheduler};
use super::syncer::Syncer;
use super::writeback::Writeback;
use crate::Layer;
use crate::residue::ResidueTracker;
use crate::tree::{NodeId, Tree};

thread_local!(static REQUEST_INODE: Cell<Option<u64>> = const { Cell::new(None) });

/// The stored inode that this thread's request is about, for a log that does not pay for the request's span.
pub fn request_inode() -> Option<u64> {
    REQUEST_INODE.get()
}

/// A mount that is being served. Each of its parts keeps its own invariants and locks.
pub struct MountState<L: Layer> {
    pub(super) tree: Tree<L>,
    pub(super) point: MountPoint,
    pub(super) is_read_only: bool,
    /// Whether the kernel lets root in, who alone can open file handles.
    pub(super) may_be_exported: bool,
    pub(super) device: Arc<FuseDevice>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) barrier: RequestBarrier,
    pub(super) permits: Permits,
    pub(super) idle: IdleTracker,
    pub(super) lower_path: LowerPath,
    pub(super) writeback: Writeback,
    pub(super) syncer: Syncer,
    pub(super) relay: RelayState,
    pub(super) metrics: Metrics,
    pub(super) residue: ResidueTracker,
}

impl<L: Layer> MountState<L> {
    /// `handle` must reply or pass the request to another thread, and must not panic. This returns when the calling
    /// thread should read the next request.
    pub(super) fn dispatch(&self, opcode: Opcode, cost: RequestCost, caller: u32, handle: impl FnOnce()) {
        self.scheduler.begin(opcode, cost, caller);
        let took = self.residue.run(|| {
            let start = Instant::now();
            handle();
            start.elapsed()
        });
        self.metrics.record(opcode, took.as_nanos() as u64);
        if opcode.is_change() {
            self.syncer.note_change();
        }
        self.scheduler.finish(opcode, took);
    }

    /// Runs an operation on `node`, and turns its failure or panic into an errno. This is the one
    /// place that logs a request's error, and it logs no names. What a layer logs is within the span too.
    pub(super) fn attempt<T>(
        &self,
        node: NodeId,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, fuser::Errno> {
        let inode = self.tree.inode_number(node);
        let _span = tracing::error_span!("request", inode).entered();
        let _inode = scopeguard::guard(REQUEST_INODE.replace(Some(inode)), |outer| REQUEST_INODE.set(outer));
        let result =
            catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|_| Err(io::Error::other("panic")));
        result.map_err(|error| match error.raw_os_error() {
            // After ENOSYS the kernel never sends the opcode again, and reports success for some, such as FSYNC.
            Some(libc::ENOSYS) => fuser::Errno::EOPNOTSUPP,
            Some(errno) if errno != libc::EIO => fuser::Errno::from_i32(errno),
            _ => {
                tracing::error!("{error}");
                fuser::Errno::EIO
            }
        })
    }
}
