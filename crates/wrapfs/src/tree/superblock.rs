//! What all parts of a tree build on.

use std::io::Result;
use std::sync::Arc;

use rustix::io::Errno;

use super::inodes::Inodes;
use super::layer_slot::LayerSlot;
use super::open_file::SharedFile;
use super::resolver::Resolver;
use super::write_errors::{FileErrors, WriteErrors};
use super::{Node, NodeId};
use crate::Layer;

/// It has no state of its own. Each of these owners keeps its invariants behind its methods.
pub(crate) struct Superblock<L: Layer> {
    pub(super) layer: LayerSlot<L>,
    pub(super) inodes: Arc<Inodes<L>>,
    pub(super) resolver: Resolver<L>,
    pub(super) errors: Arc<WriteErrors>,
    pub(super) holds_images: bool,
}

impl<L: Layer> Superblock<L> {
    /// The file of a node that is open in shared mode. A stale node counts too, since its handles still have locks to release.
    pub(super) fn shared_file(&self, id: NodeId) -> Result<Arc<SharedFile<L>>> {
        let open = self.inodes.get(id).and_then(|node| node.open_file());
        Ok(open.and_then(|open| open.as_shared().cloned()).ok_or(Errno::BADF)?)
    }

    pub(super) fn errors_of(&self, node: &Node<L>) -> FileErrors {
        self.errors.of_file((node.identity, node.birth), self.inodes.number_for_log(node.id))
    }
}
