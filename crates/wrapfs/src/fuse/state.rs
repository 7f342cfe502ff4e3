//! What the threads of one mount share, and the steps that every request goes through before its reply.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fuser::Request;

use super::access::{Admission, Principal};
use super::dispatcher::Dispatcher;
use super::lower_path::LowerPath;
use super::notify::KernelCache;
use super::opcode::Opcode;
use super::reply::SendResult;
use super::retries::StaleRetries;
use super::scheduler::RequestCost;
use super::writeback::Writeback;
use crate::Layer;
use crate::tree::{NodeId, Tree};

/// Each part keeps its own invariants and locks.
pub(super) struct MountState<L: Layer> {
    pub(super) tree: Tree<L>,
    pub(super) dispatcher: Dispatcher,
    pub(super) admission: Admission,
    pub(super) kernel: Arc<KernelCache>,
    pub(super) writeback: Writeback,
    pub(super) lower_path: LowerPath,
    pub(super) retries: StaleRetries,
}

impl<L: Layer> MountState<L> {
    /// Replies with the result of `operation` on `node`, if `principal` is admitted.
    pub(super) fn answer<T>(
        &self,
        (request, opcode, node): (&Request, Opcode, NodeId),
        principal: Principal,
        reply: impl SendResult<T>,
        operation: impl FnOnce() -> io::Result<T>,
    ) {
        self.answer_always((request, opcode, node), reply, || {
            self.admission.admit(request, principal, || {
                if principal == Principal::Writer {
                    self.lower_path.check_sampled()?;
                }
                operation()
            })
        });
    }

    /// The same without admission, for requests that clean up or store what programs have already written.
    pub(super) fn answer_always<T>(
        &self,
        (request, opcode, node): (&Request, Opcode, NodeId),
        reply: impl SendResult<T>,
        operation: impl FnOnce() -> io::Result<T>,
    ) {
        self.dispatcher.run(opcode, RequestCost::Light, || {
            let result = self.attempt(node, operation);
            if result.as_ref().is_err_and(|errno| errno.code() == libc::ESTALE) {
                self.retries.note_stale(request.pid());
            }
            reply.send(result);
        });
    }

    /// Replies to an admitted request with the result of `operation`, which runs once the file's dirty pages are stored.
    pub(super) fn answer_after_writeback<T>(
        self: &Arc<Self>,
        file: NodeId,
        reply: impl SendResult<T> + Send + 'static,
        operation: impl FnOnce(&Tree<L>) -> io::Result<T> + Send + 'static,
    ) {
        let this = Arc::clone(self);
        let run = move || {
            reply.send(this.attempt(file, || {
                // The view may have been locked while the request waited.
                let _in_flight = this.admission.barrier().enter_unless_locked()?;
                operation(&this.tree)
            }));
        };
        if self.writeback.may_be_mapped(file) { self.writeback.flush_then(file, run) } else { run() }
    }

    /// Runs an operation on `node`, and turns its failure or panic into an errno. This is the one
    /// place that logs a request's error, and it logs no names. What a layer logs is within the span too.
    pub(super) fn attempt<T>(
        &self,
        node: NodeId,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, fuser::Errno> {
        let _span = tracing::error_span!("request", inode = self.tree.inode_number(node)).entered();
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
