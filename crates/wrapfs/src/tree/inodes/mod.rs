//! The nodes that the kernel holds, their handles, and the way to tell it that it must drop something about them.

mod generations;
mod name_index;
mod table;

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lowerfs::{Identity, Status};
use parking_lot::{Mutex, MutexGuard};
use rustix::io::{Errno, Result};

use self::generations::Generations;
use self::table::{FIRST_ALIAS, FIRST_SYNTHETIC, InodeTable};
pub(super) use self::table::{inode_number, number_in};
use super::ids::InodeNumbers;
use super::{HandleId, Node, NodeId, NodeState, OpenFile};
use crate::Layer;

/// Something that the kernel must drop from its caches.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Invalidation {
    Attributes(NodeId),
    /// A file's pages or a directory's listing, and its attributes.
    Data(NodeId),
    /// A positive or negative dentry, by its parent and name.
    Dentry(NodeId, OsString),
}

pub(crate) struct Inodes<L: Layer> {
    pub(super) root: Arc<Node<L>>,
    /// A leaf lock.
    table: Mutex<InodeTable<L>>,
    /// The nodes that have writers. A node's entry changes under its state lock. A leaf lock.
    written: Mutex<HashSet<NodeId>>,
    /// When a request was last answered with `ESTALE`. A leaf lock.
    last_stale_reply: Mutex<Option<Instant>>,
    /// Queues an invalidation. It does not wait, so it may be called under any lock.
    invalidator: Box<dyn Fn(Invalidation) + Send + Sync>,
}

impl<L: Layer> Inodes<L> {
    pub(super) fn new(
        root: &Status,
        numbers: InodeNumbers,
        is_remote: bool,
        invalidator: Box<dyn Fn(Invalidation) + Send + Sync>,
    ) -> Self {
        let generations = Generations::new(!is_remote && numbers != InodeNumbers::Counted && root.birth != 0);
        // The kernel gives the root generation 0 by itself.
        let root = Arc::new(Node::new(NodeId::ROOT, 0, root, InodeNumbers::Unique));
        let table = Mutex::new(InodeTable::new(Arc::clone(&root), numbers, generations));
        Self { root, table, written: Mutex::default(), last_stale_reply: Mutex::default(), invalidator }
    }

    pub(super) fn table(&self) -> MutexGuard<'_, InodeTable<L>> {
        self.table.lock()
    }

    pub(super) fn count(&self) -> usize {
        self.table().len()
    }

    /// The node, even if it is stale.
    pub(super) fn get(&self, id: NodeId) -> Option<Arc<Node<L>>> {
        self.table().get(id)
    }

    /// The node, or `ESTALE` if it is stale.
    pub(super) fn live(&self, id: NodeId) -> Result<Arc<Node<L>>> {
        let node = self.get(id).ok_or(Errno::STALE)?;
        node.check_not_stale().map(|()| node)
    }

    /// The current node of the inode with this status, if its number is enough to tell.
    pub(super) fn find(&self, status: &Status) -> Option<Arc<Node<L>>> {
        let node = self.table().find(status.identity);
        node.filter(|node| node.is(status))
    }

    /// The nodes that exist now, and still do when the iterator reaches them.
    pub(super) fn all(&self) -> impl Iterator<Item = Arc<Node<L>>> {
        let ids = self.table().ids();
        ids.into_iter().filter_map(|id| self.get(id))
    }

    pub(super) fn all_live(&self) -> impl Iterator<Item = Arc<Node<L>>> {
        self.all().filter(|node| node.check_not_stale().is_ok())
    }

    /// The `st_ino` that programs see.
    pub(super) fn number_of(&self, node: &Node<L>) -> u64 {
        if node.id.0 >= FIRST_SYNTHETIC { node.id.0 } else { self.number_of_identity(node.identity) }
    }

    pub(super) fn number_of_identity(&self, identity: Identity) -> u64 {
        inode_number(identity, self.root.identity.device)
    }

    /// The number that `find -inum` knows the node by. Most IDs are that already, and need no lock.
    pub(super) fn number_for_log(&self, id: NodeId) -> u64 {
        match id {
            NodeId::ROOT => self.root.identity.inode,
            NodeId(FIRST_ALIAS..FIRST_SYNTHETIC) => self.get(id).map_or(id.0, |node| node.identity.inode),
            NodeId(inode) => inode,
        }
    }

    pub(super) fn invalidate(&self, invalidation: Invalidation) {
        (self.invalidator)(invalidation);
    }

    /// Makes the node answer `ESTALE`, on which the kernel looks the path up again and gets a new node.
    pub(super) fn mark_stale(&self, node: &Node<L>, state: &mut NodeState<L>) {
        if node.id != NodeId::ROOT && state.set_stale() {
            self.table().detach(node);
            self.invalidate(Invalidation::Data(node.id));
        }
    }

    /// Drops the kernel's pages of a file whose size and times it may have wrong. One that is not open becomes stale.
    pub(super) fn invalidate_data(&self, node: &Node<L>) {
        let mut state = node.lock();
        if state.handles() == 0 {
            self.mark_stale(node, &mut state);
        } else {
            self.invalidate(Invalidation::Data(node.id));
        }
    }

    pub(super) fn note_stale_reply(&self) {
        *self.last_stale_reply.lock() = Some(Instant::now());
    }

    /// Whether the kernel may be following a path again, after an `ESTALE` less than `time` ago.
    pub(super) fn was_stale_within(&self, time: Duration) -> bool {
        self.last_stale_reply.lock().is_some_and(|sent| sent.elapsed() < time)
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
        let Some(file) = choose(state.open_file()) else { return false };
        let replaced = state.add_handle(handle, file);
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
        let closed = state.remove_handle(handle);
        if handle.is_writer() && !state.has_writers() {
            self.written.lock().remove(&node.id);
        }
        if closed.is_some() && state.is_set_aside() {
            self.mark_stale(node, &mut state);
        }
        drop(state);
        drop(closed);
    }

    pub(super) fn open_for_writing(&self) -> Vec<NodeId> {
        self.written.lock().iter().copied().collect()
    }

    /// Those of them that are not stale.
    pub(super) fn live_for_writing(&self) -> impl Iterator<Item = Arc<Node<L>>> {
        self.open_for_writing().into_iter().filter_map(|id| self.live(id).ok())
    }
}
