//! One opening of a file by a program.

use super::node::NodeId;

/// Only this much of a program's flags goes down. A layer reads in order to write, at offsets and
/// from buffers of its own, so `O_WRONLY`, `O_APPEND` and `O_DIRECT` would break it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Chosen by whoever opens. The lowest bit is the access. Those who need not tell their openings
/// apart pass the [`Access`] alone, which gives one of the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) u64);

impl Handle {
    pub(crate) fn numbered(number: u64, access: Access) -> Self {
        Self((number + 1) << 1 | Self::from(access).0)
    }

    pub(crate) fn access(self) -> Access {
        if self.0 & 1 == 0 { Access::Read } else { Access::Write }
    }
}

impl From<Access> for Handle {
    fn from(access: Access) -> Self {
        Self((access == Access::Write).into())
    }
}

/// An open file, and the handle to use if it matters which.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Via {
    pub(crate) node: NodeId,
    pub(crate) handle: Option<Handle>,
}

impl From<NodeId> for Via {
    fn from(node: NodeId) -> Self {
        Self { node, handle: None }
    }
}

impl From<(NodeId, Handle)> for Via {
    fn from((node, handle): (NodeId, Handle)) -> Self {
        Self { node, handle: Some(handle) }
    }
}
