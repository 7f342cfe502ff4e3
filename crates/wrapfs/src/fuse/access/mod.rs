//! Decides whether a request is served: the mount must not be locked, and the caller must have a permit.

mod barrier;
mod idle;
mod policy;

use std::io::Result;
use std::sync::Arc;

use fuser::Request;

use self::barrier::RequestBarrier;
pub use self::idle::IdleTimes;
use self::idle::IdleTracker;
pub use self::policy::AccessPolicy;
use self::policy::Permits;
pub(super) use self::policy::Principal;
#[cfg(feature = "internal")]
pub use self::policy::{AccessLevel, Permit};
use crate::tree::{HandleId, NodeId};

pub(super) struct Admission {
    barrier: RequestBarrier,
    permits: Permits,
    idle: IdleTracker,
}

impl Admission {
    pub(super) fn new(policy: Option<Arc<dyn AccessPolicy>>) -> Self {
        Self { barrier: RequestBarrier::default(), permits: Permits::new(policy), idle: IdleTracker::new() }
    }

    pub(super) fn barrier(&self) -> &RequestBarrier {
        &self.barrier
    }

    pub(super) fn idle(&self) -> &IdleTracker {
        &self.idle
    }

    pub(super) fn has_policy(&self) -> bool {
        self.permits.has_policy()
    }

    /// Runs `operation` if the mount takes requests and `principal` has the permit.
    pub(super) fn admit<T>(
        &self,
        request: &Request,
        principal: Principal,
        operation: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _in_flight = self.barrier.enter()?;
        self.authorize(request, principal)?;
        operation()
    }

    /// The same for READ and LSEEK. They still work during an unmount, since programs that were started from the view
    /// need them for their page faults.
    pub(super) fn admit_read<T>(
        &self,
        request: &Request,
        handle: HandleId,
        operation: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _in_flight = self.barrier.enter_unless_locked()?;
        self.permits.check(request, Principal::Opener(handle))?;
        operation()
    }

    /// Checks the permit. Only a request that needs one and has it ends the mount's idle time.
    pub(super) fn authorize(&self, request: &Request, principal: Principal) -> Result<()> {
        self.permits.check(request, principal)?;
        if principal != Principal::Anyone {
            self.idle.note_use();
        }
        Ok(())
    }

    pub(super) fn opened(&self, request: &Request, file: NodeId, handle: HandleId) {
        self.permits.opened(request, file, handle);
        self.idle.opened();
    }

    pub(super) fn closed(&self, handle: HandleId) {
        self.permits.closed(handle);
        self.idle.closed();
    }

    /// The files that are open under a permit that no longer allows it.
    pub(super) fn revoked_files(&self) -> Vec<NodeId> {
        self.permits.revoked_files()
    }
}
