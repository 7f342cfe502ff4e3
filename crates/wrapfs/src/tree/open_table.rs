//! Adds handles to nodes and removes them, and knows which files are open for writing.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ids::{HandleId, NodeId};
use super::inodes::Inodes;
use super::node::Node;
use super::open_file::OpenFile;
use crate::Layer;

pub(crate) struct OpenTable<L: Layer> {
    inodes: Arc<Inodes<L>>,
    /// The nodes that have writers. A node's entry changes under its state lock. A leaf lock.
    written: Mutex<HashSet<NodeId>>,
}

impl<L: Layer> OpenTable<L> {
    pub(super) fn new(inodes: Arc<Inodes<L>>) -> Self {
        Self { inodes, written: Mutex::default() }
    }

    /// Under the node's lock, `choose` is shown its open file and gives the one to use from now on. If it gives none, the
    /// handle is not added, and this returns false.
    pub(super) fn add_handle(
        &self,
        node: &Node<L>,
        handle: HandleId,
        choose: impl FnOnce(Option<&Arc<OpenFile<L>>>) -> Option<Arc<OpenFile<L>>>,
    ) -> bool {
        let mut state = node.lock();
        let Some(file) = choose(state.opens.file()) else { return false };
        let replaced = state.opens.add(handle, file);
        if handle.is_writer() {
            self.written.lock().insert(node.id);
        }
        // Closing a descriptor can be slow, and needs no lock.
        drop(state);
        drop(replaced);
        true
    }

    pub(super) fn remove_handle(&self, node: &Node<L>, handle: HandleId) {
        let mut state = node.lock();
        let closed = state.opens.remove(handle);
        if handle.is_writer() && !state.opens.has_writers() {
            self.written.lock().remove(&node.id);
        }
        if state.opens.handles() == 0 {
            state.set_volatile(false);
            if state.displacement.is_set_aside() {
                self.inodes.mark_stale(node, &mut state);
            }
        }
        drop(state);
        drop(closed);
    }

    pub(super) fn open_for_writing(&self) -> Vec<NodeId> {
        self.written.lock().iter().copied().collect()
    }

    /// Those of them that are not stale.
    pub(super) fn live_for_writing(&self) -> impl Iterator<Item = Arc<Node<L>>> {
        self.open_for_writing().into_iter().filter_map(|id| self.inodes.live(id).ok())
    }
}
