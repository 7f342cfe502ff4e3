//! A request from the kernel, and the steps that it goes through before its reply.

use std::io::Result;
use std::sync::Arc;

use fuser::{Errno, Request};

use super::access::Principal;
use super::metrics::Opcode;
use super::reply::SendResult;
use super::request_barrier::InFlight;
use super::scheduler::RequestCost;
use super::state::MountState;
use crate::Layer;
use crate::tree::{NodeId, Tree};

pub(super) struct FuseRequest<'a, L: Layer> {
    pub(super) mount: &'a Arc<MountState<L>>,
    pub(super) tree: &'a Tree<L>,
    /// The calling thread and its IDs.
    pub(super) header: &'a Request,
    pub(super) opcode: Opcode,
    /// The node that it is about. For a request that has a name, this is the parent.
    pub(super) node: NodeId,
}

impl<L: Layer> FuseRequest<'_, L> {
    /// Replies with the result of `operation`, if `principal` is admitted.
    pub(super) fn answer<T>(
        &self,
        principal: Principal,
        reply: impl SendResult<T>,
        operation: impl Fn(&Self) -> Result<T>,
    ) {
        self.answer_always(reply, |_| {
            let _in_flight = self.admit(principal)?;
            if principal == Principal::Writer {
                self.mount.lower_path.check_sampled()?;
            }
            match operation(self) {
                Err(error) if error.raw_os_error() == Some(libc::ESTALE) && self.reconnect() => {
                    operation(self)
                }
                result => result,
            }
        });
    }

    /// A request that came by a file handle has no path that the kernel could follow again after `ESTALE`.
    fn reconnect(&self) -> bool {
        self.mount.may_be_exported && self.tree.reconnect(self.node, &|| self.mount.barrier.enter().map(drop))
    }

    /// The same without admission, for requests that clean up or store what programs have already written.
    pub(super) fn answer_always<T>(
        &self,
        reply: impl SendResult<T>,
        operation: impl FnOnce(&Self) -> Result<T>,
    ) {
        self.dispatch(RequestCost::Light, || {
            let result = self.attempt(|| operation(self));
            if result.as_ref().is_err_and(|errno| errno.code() == libc::ESTALE) {
                self.tree.expect_retry();
            }
            reply.send(result);
        });
    }

    /// If `admit` succeeds, replies with the result of `operation`, which runs once the file's dirty pages are stored.
    pub(super) fn answer_after_writeback<T>(
        &self,
        admit: impl FnOnce() -> Result<()>,
        reply: impl SendResult<T> + Send + 'static,
        operation: impl FnOnce(&Tree<L>) -> Result<T> + Send + 'static,
    ) {
        self.dispatch(RequestCost::Light, || {
            if let Err(errno) = self.attempt(admit) {
                return reply.send(Err(errno));
            }
            let (mount, file, writeback) = (Arc::clone(self.mount), self.node, &self.mount.writeback);
            let run = move || {
                reply.send(mount.attempt(file, || {
                    // The view may have been locked while the request waited.
                    let _in_flight = mount.barrier.enter_unless_locked()?;
                    operation(&mount.tree)
                }));
            };
            if writeback.may_be_mapped(file) { writeback.flush_then(file, run) } else { run() }
        });
    }

    /// Fails unless the mount takes requests and `principal` has the permit.
    pub(super) fn admit(&self, principal: Principal) -> Result<InFlight<'_>> {
        let in_flight = self.mount.barrier.enter()?;
        if self.is_relayed() {
            // It is no program's use of the view, and must never change anything.
            let only_looks = matches!(principal, Principal::Anyone | Principal::Reader);
            return if only_looks { Ok(in_flight) } else { Err(rustix::io::Errno::PERM.into()) };
        }
        self.mount.permits.check(self.header, principal)?;
        if principal != Principal::Anyone {
            self.mount.idle.note_use();
        }
        Ok(in_flight)
    }

    /// Whether it comes from the [relay](super::relay)'s thread.
    pub(super) fn is_relayed(&self) -> bool {
        self.mount.relay.is_caller(self.header.pid())
    }

    pub(super) fn dispatch(&self, cost: RequestCost, handle: impl FnOnce()) {
        self.mount.dispatch(self.opcode, cost, self.header.pid(), handle);
    }

    pub(super) fn attempt<T>(&self, operation: impl FnOnce() -> Result<T>) -> std::result::Result<T, Errno> {
        self.mount.attempt(self.node, operation)
    }
}
