//! Which requests are served, and for whom.

use std::ffi::OsStr;
use std::io::Result;
use std::time::Duration;

use fuser::{FileHandle, OpenFlags, Request};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::convert::{self, Found};
use super::gate::{Asker, Right};
use super::server::Server;
use crate::Layer;
use crate::tree::{Access, Handle, NodeId};

pub(super) fn reader(request: &Request) -> Asker<'_> {
    Asker::Caller(request, Access::Read)
}

pub(super) fn writer(request: &Request) -> Asker<'_> {
    Asker::Caller(request, Access::Write)
}

/// The lower folder shows the status of files to anyone, and `fstat` names no handle, so that it
/// would fail on a descriptor that was passed to another session.
pub(super) fn for_status(request: &Request, node: NodeId, handle: Option<FileHandle>) -> Asker<'_> {
    handle.map_or(if node == NodeId::ROOT { reader(request) } else { Asker::Anyone }, Asker::Handle)
}

/// The kernel reads ACLs and capabilities for itself, in the name of whoever uses a descriptor.
pub(super) fn for_attribute<'a>(request: &'a Request, name: &[u8]) -> Asker<'a> {
    if name.starts_with(b"system.") || name == b"security.capability" {
        Asker::Anyone
    } else {
        reader(request)
    }
}

impl<L: Layer> Server<L> {
    /// Runs `operation` if the mount takes requests and `asker` has the right.
    pub(super) fn admitted<T>(&self, asker: Asker<'_>, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let _inside = self.door.enter(false)?;
        self.passes.check(asker)?;
        if !matches!(asker, Asker::Anyone) {
            self.usage.note();
        }
        operation()
    }

    /// The same for reads and seeks, which go on in an ending view so that programs run from it for as long as they can.
    pub(super) fn reading<T>(&self, handle: FileHandle, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let _inside = self.door.enter(true)?;
        self.passes.check(Asker::Handle(handle))?;
        operation()
    }

    /// A stranger gets here only from inside the view, and is told what the kernel knows already.
    /// Refused such a name, the kernel would drop it for everyone, with all that is mounted below it.
    pub(super) fn lookup_for(&self, request: &Request, parent: NodeId, name: &OsStr) -> Result<Found> {
        let _inside = self.door.enter(false)?;
        let found = self.tree.lookup(parent, name);
        if self.passes.right_of(request) == Right::None {
            let entry = found.ok().flatten().ok_or(Errno::ACCESS)?;
            if self.tree.lookups(entry.id) > 1 {
                return Ok(Found::new(&entry));
            }
            self.tree.forget(entry.id, 1);
            return Err(Errno::ACCESS.into());
        }
        self.usage.note();
        Ok(match found? {
            Some(entry) => Found::new(&entry),
            // Another machine may make it at any moment, and the next `open` here must find it.
            None if self.tree.is_shared() => Found::nothing(FileType::Unknown, Duration::ZERO),
            None => Found::nothing(FileType::Unknown, convert::lifetime(self.tree.is_watched(parent))),
        })
    }

    /// Gives a file that `open` opens a new handle.
    pub(super) fn opening<T>(
        &self,
        request: &Request,
        flags: OpenFlags,
        open: impl FnOnce(Handle) -> Result<(NodeId, T)>,
    ) -> Result<(FileHandle, T)> {
        let handle = FileHandle(self.tree.new_handle(convert::access(flags)).0);
        let (file, result) = open(convert::handle(handle))?;
        self.passes.keep(request, handle, file);
        self.mappings.opened(file, handle, flags);
        self.usage.opened();
        Ok((handle, result))
    }

    pub(super) fn closed(&self, file: NodeId, handle: FileHandle) {
        self.passes.discard(handle);
        self.mappings.closed(file, handle);
        self.usage.closed();
        self.tree.close(file, convert::handle(handle));
    }
}
