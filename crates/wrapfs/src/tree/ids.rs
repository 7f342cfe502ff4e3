//! The numbers by which the kernel refers to nodes and to open files.

/// The kernel's `nodeid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub(crate) u64);

impl NodeId {
    pub(crate) const ROOT: Self = Self(1);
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
