//! The numbers by which the kernel refers to nodes and to open files, and the lower storage to its inodes.

use std::io::Result;
use std::os::fd::BorrowedFd;

use lowerfs::storage;

/// The kernel's `nodeid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub(crate) u64);

impl NodeId {
    pub(crate) const ROOT: Self = Self(1);
}

/// How far the storage's inode numbers can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InodeNumbers {
    Unique,
    /// Unique, and not given out again: FAT counts them up. So the birth time is not needed to tell inodes
    /// apart, and would mislead. exFAT resets it on a directory that is renamed into, and on a replaced file.
    Counted,
    /// Two files can have the same.
    Repeating,
    /// Besides, an inode can get another once the kernel has forgotten it.
    Unstable,
}

impl InodeNumbers {
    pub(crate) fn of(lower: BorrowedFd<'_>, shared: bool) -> Result<Self> {
        Ok(match shared {
            _ if storage::is_fat(lower)? => Self::Counted,
            false if !storage::is_remote(lower)? => Self::Unique,
            _ if storage::is_fuse(lower)? => Self::Unstable,
            _ => Self::Repeating,
        })
    }
}

/// Only this much of a program's open flags goes down. A layer reads in order to write, at offsets and
/// from buffers of its own, so `O_WRONLY`, `O_APPEND` and `O_DIRECT` would break it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AccessMode {
    Read,
    Write,
}

/// The kernel's `fh`: one open file description. The lowest bit is the access mode. Callers who need not tell their
/// handles apart pass the [`AccessMode`] alone, which gives handle 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HandleId(pub(crate) u64);

impl HandleId {
    pub(super) fn numbered(number: u64, access: AccessMode) -> Self {
        Self((number + 1) << 1 | Self::from(access).0)
    }

    pub(crate) fn access(self) -> AccessMode {
        if self.is_writer() { AccessMode::Write } else { AccessMode::Read }
    }

    pub(crate) fn is_writer(self) -> bool {
        self.0 & 1 == 1
    }
}

impl From<AccessMode> for HandleId {
    fn from(access: AccessMode) -> Self {
        Self((access == AccessMode::Write).into())
    }
}

/// An open file, and the handle to use if it matters which.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileRef {
    pub(super) node: NodeId,
    pub(super) handle: Option<HandleId>,
}

impl From<NodeId> for FileRef {
    fn from(node: NodeId) -> Self {
        Self { node, handle: None }
    }
}

impl From<(NodeId, HandleId)> for FileRef {
    fn from((node, handle): (NodeId, HandleId)) -> Self {
        Self { node, handle: Some(handle) }
    }
}
