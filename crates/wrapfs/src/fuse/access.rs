//! Decides who may use a mount, beyond what the kernel decides from the modes.
//!
//! The kernel answers from its caches without a request. But it checks the mode of each directory on a path, and under a
//! policy the root's attributes get a TTL of zero. So every path that enters through the root causes a GETATTR, which can
//! be refused.

use std::collections::HashMap;
use std::io::Result;
use std::sync::Arc;

use fuser::Request;
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::tree::{AccessMode, HandleId, NodeId};

/// Decides what each caller may do. It is asked for most requests, and must not call into the view.
pub trait AccessPolicy: Send + Sync {
    /// The permit of a thread that acts with these IDs. The thread is 0 if it is in another PID namespace.
    fn permit_of(&self, thread: u32, uid: u32, gid: u32) -> Arc<dyn Permit>;
}

/// What a caller may do. An open file keeps the permit of the caller who opened it.
pub trait Permit: Send + Sync {
    /// The level at this moment. It can change at any time.
    fn level(&self) -> AccessLevel;
}

/// How much a [`Permit`] allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessLevel {
    /// Every request gets `EACCES`.
    None,
    /// Every change gets `EROFS`.
    Read,
    /// Only the modes decide.
    Write,
}

/// Whose permit a request is checked against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Principal {
    /// The calling thread, which reads.
    Reader,
    /// The calling thread, which changes something.
    Writer,
    /// Whoever opened this handle. The kernel reads ahead and writes back in the name of any process.
    Opener(HandleId),
    Anyone,
}

/// An open file, and the permit of whoever opened it.
type OpenerPermit = (NodeId, Arc<dyn Permit>);

/// Applies an [`AccessPolicy`]. Without one, it allows everything.
pub(super) struct Permits {
    policy: Option<Arc<dyn AccessPolicy>>,
    of_handles: Mutex<HashMap<HandleId, OpenerPermit>>,
}

impl AccessLevel {
    fn check(self, access: AccessMode) -> Result<()> {
        match (self, access) {
            (Self::None, _) => Err(Errno::ACCESS.into()),
            (Self::Read, AccessMode::Write) => Err(Errno::ROFS.into()),
            _ => Ok(()),
        }
    }
}

impl Principal {
    /// The lower storage shows anyone a file's attributes. `fstat` sends no handle, so checking the caller would make it
    /// fail on a descriptor that was passed to another session.
    pub(super) fn for_getattr(node: NodeId, handle: Option<HandleId>) -> Self {
        handle.map_or(if node == NodeId::ROOT { Self::Reader } else { Self::Anyone }, Self::Opener)
    }

    /// The kernel reads ACLs and capabilities for itself, in the name of whoever uses a descriptor.
    pub(super) fn for_getxattr(name: &[u8]) -> Self {
        if name.starts_with(b"system.") || name == b"security.capability" {
            Self::Anyone
        } else {
            Self::Reader
        }
    }
}

impl Permits {
    pub(super) fn new(policy: Option<Arc<dyn AccessPolicy>>) -> Self {
        Self { policy, of_handles: Mutex::default() }
    }

    pub(super) fn has_policy(&self) -> bool {
        self.policy.is_some()
    }

    pub(super) fn check(&self, request: &Request, principal: Principal) -> Result<()> {
        let check_caller =
            |access| self.of_caller(request).map_or(Ok(()), |permit| permit.level().check(access));
        match principal {
            Principal::Reader => check_caller(AccessMode::Read),
            Principal::Writer => check_caller(AccessMode::Write),
            Principal::Opener(handle) if self.has_policy() => {
                let level = self.of_handles.lock().get(&handle).map(|(_, permit)| permit.level());
                level.unwrap_or(AccessLevel::None).check(handle.access())
            }
            Principal::Opener(_) | Principal::Anyone => Ok(()),
        }
    }

    pub(super) fn opened(&self, request: &Request, file: NodeId, handle: HandleId) {
        if let Some(permit) = self.of_caller(request) {
            self.of_handles.lock().insert(handle, (file, permit));
        }
    }

    pub(super) fn closed(&self, handle: HandleId) {
        if self.has_policy() {
            self.of_handles.lock().remove(&handle);
        }
    }

    pub(super) fn revoked_files(&self) -> Vec<NodeId> {
        let handles = self.of_handles.lock();
        let revoked =
            handles.iter().filter(|(handle, (_, permit))| permit.level().check(handle.access()).is_err());
        revoked.map(|(_, &(file, _))| file).collect()
    }

    fn of_caller(&self, request: &Request) -> Option<Arc<dyn Permit>> {
        let mapped = |id: Option<u32>| id.unwrap_or(u32::MAX);
        Some(self.policy.as_ref()?.permit_of(request.pid(), mapped(request.uid()), mapped(request.gid())))
    }
}
