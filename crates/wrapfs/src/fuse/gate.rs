//! Who may use a mount, beyond what the kernel and the modes decide.
//!
//! The kernel answers from its caches without asking. But it checks the mode of each folder on a
//! path, and the root's is never cached. So every way in through the root begins with a request.

use std::collections::HashMap;
use std::io::Result;
use std::sync::Arc;

use fuser::{FileHandle, Request};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::convert;
use crate::tree::{Access, NodeId};

/// Judges callers. It is asked for most requests, and must not call into the view.
pub trait Gate: Send + Sync {
    /// The pass of a thread that acts with these IDs. The thread is 0 if it is in another PID namespace.
    fn pass_of(&self, thread: u32, uid: u32, gid: u32) -> Arc<dyn Pass>;
}

/// What a caller may do. A file keeps the pass of the caller who opened it.
pub trait Pass: Send + Sync {
    /// The right at this moment.
    fn right(&self) -> Right;
}

/// How far a pass goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// Gets `EACCES`.
    None,
    /// Gets `EROFS` for any change.
    Read,
    /// Is left to the modes.
    Write,
}

/// On whose right a request is served.
#[derive(Clone, Copy)]
pub(super) enum Asker<'a> {
    Caller(&'a Request, Access),
    /// The kernel reads ahead and writes back in the name of any process.
    Handle(FileHandle),
    Anyone,
}

pub(super) struct Passes {
    gate: Option<Arc<dyn Gate>>,
    kept: Mutex<HashMap<FileHandle, Kept>>,
}

struct Kept {
    file: NodeId,
    pass: Arc<dyn Pass>,
}

impl Right {
    fn check(self, access: Access) -> Result<()> {
        match (self, access) {
            (Self::None, _) => Err(Errno::ACCESS.into()),
            (Self::Read, Access::Write) => Err(Errno::ROFS.into()),
            _ => Ok(()),
        }
    }
}

impl Passes {
    pub(super) fn new(gate: Option<Arc<dyn Gate>>) -> Self {
        Self { gate, kept: Mutex::default() }
    }

    pub(super) fn has_gate(&self) -> bool {
        self.gate.is_some()
    }

    pub(super) fn right_of(&self, request: &Request) -> Right {
        self.pass_of(request).map_or(Right::Write, |pass| pass.right())
    }

    pub(super) fn check(&self, asker: Asker<'_>) -> Result<()> {
        match asker {
            Asker::Caller(request, access) => self.right_of(request).check(access),
            Asker::Handle(handle) if self.has_gate() => {
                let right = self.kept.lock().get(&handle).map_or(Right::None, |kept| kept.pass.right());
                right.check(convert::handle(handle).access())
            }
            Asker::Handle(_) | Asker::Anyone => Ok(()),
        }
    }

    pub(super) fn keep(&self, request: &Request, handle: FileHandle, file: NodeId) {
        if let Some(pass) = self.pass_of(request) {
            self.kept.lock().insert(handle, Kept { file, pass });
        }
    }

    pub(super) fn discard(&self, handle: FileHandle) {
        if self.has_gate() {
            self.kept.lock().remove(&handle);
        }
    }

    /// The files that are open under a pass that no longer allows it.
    pub(super) fn void_files(&self) -> Vec<NodeId> {
        let kept = self.kept.lock();
        let void = kept
            .iter()
            .filter(|(handle, kept)| kept.pass.right().check(convert::handle(**handle).access()).is_err());
        void.map(|(_, kept)| kept.file).collect()
    }

    fn pass_of(&self, request: &Request) -> Option<Arc<dyn Pass>> {
        let known = |id: Option<u32>| id.unwrap_or(u32::MAX);
        Some(self.gate.as_ref()?.pass_of(request.pid(), known(request.uid()), known(request.gid())))
    }
}
