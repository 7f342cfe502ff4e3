//! The nodes that the kernel holds, with their lookup counts.

use std::collections::HashMap;
use std::sync::Arc;

use super::node::{Node, NodeId};
use crate::Layer;
use crate::disk::{Identity, Status};

/// Where the IDs that are not inode numbers begin.
pub(super) const FIRST_ALIAS: u64 = 1 << 63;

/// One node for each lower inode, so hard links share one cache in the kernel.
///
/// A node's ID is its inode number, which fuser sends as one field, unless a retired node still
/// has that ID. It then gets an alias.
pub(super) struct Table<L: Layer> {
    nodes: HashMap<NodeId, (Arc<Node<L>>, u64)>,
    /// The current node of each inode whose ID is not its number, or `None` if the node with
    /// that number is retired and has no successor.
    aliases: HashMap<Identity, Option<NodeId>>,
    next_alias: u64,
    root_device: u64,
}

/// The number that programs see. It is the same at every mount. Inodes on other devices under
/// the lower folder have the device mixed in, as their numbers would repeat.
pub(super) fn inode_number(identity: Identity, root_device: u64) -> u64 {
    if identity.device == root_device {
        return identity.inode;
    }
    const PRIME: u64 = 32_749;
    identity.inode ^ ((identity.device % PRIME + 1) << 48)
}

impl<L: Layer> Table<L> {
    pub(super) fn new(root: Arc<Node<L>>) -> Self {
        Self {
            aliases: HashMap::from([(root.identity, Some(root.id))]),
            next_alias: FIRST_ALIAS,
            root_device: root.identity.device,
            nodes: HashMap::from([(root.id, (root, 1))]),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn ids(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    pub(super) fn get(&self, id: NodeId) -> Option<Arc<Node<L>>> {
        self.nodes.get(&id).map(|(node, _)| Arc::clone(node))
    }

    pub(super) fn with_lookups(&self, id: NodeId) -> Option<(Arc<Node<L>>, u64)> {
        self.nodes.get(&id).cloned()
    }

    /// The inode's current node.
    pub(super) fn find(&self, identity: Identity) -> Option<Arc<Node<L>>> {
        let id = self.aliases.get(&identity).copied().unwrap_or(Some(self.natural_id(identity)))?;
        self.get(id).filter(|node| node.identity == identity)
    }

    /// The inode's current node, made if need be, with one more lookup counted.
    pub(super) fn acquire(&mut self, status: &Status) -> Arc<Node<L>> {
        let node = self
            .find(status.identity)
            .unwrap_or_else(|| Arc::new(Node::new(self.new_id(status.identity), status)));
        self.nodes.entry(node.id).or_insert_with(|| (Arc::clone(&node), 0)).1 += 1;
        node
    }

    /// Returns the node if these were its last lookups.
    pub(super) fn release(&mut self, id: NodeId, lookups: u64) -> Option<Arc<Node<L>>> {
        let (node, count) = self.nodes.get_mut(&id).filter(|_| id != NodeId::ROOT)?;
        *count = count.saturating_sub(lookups);
        if *count > 0 {
            return None;
        }
        let node = Arc::clone(node);
        let was_current = self.is_current(&node);
        self.nodes.remove(&id);
        if was_current || self.aliases.get(&node.identity) == Some(&None) {
            self.set_current(node.identity, None);
        }
        if self.nodes.len() < self.nodes.capacity() / 8 {
            self.nodes.shrink_to(self.nodes.len() * 2);
        }
        Some(node)
    }

    /// Makes the inode's next lookup give a new node, unless this one has a successor already.
    pub(super) fn detach(&mut self, node: &Node<L>) {
        if self.is_current(node) {
            self.set_current(node.identity, None);
        }
    }

    fn is_current(&self, node: &Node<L>) -> bool {
        self.find(node.identity).is_some_and(|current| std::ptr::eq(&*current, node))
    }

    fn set_current(&mut self, identity: Identity, id: Option<NodeId>) {
        let natural = self.natural_id(identity);
        let by_default =
            self.nodes.get(&natural).filter(|(node, _)| node.identity == identity).map(|_| natural);
        if id == by_default {
            self.aliases.remove(&identity);
        } else {
            self.aliases.insert(identity, id);
        }
    }

    fn natural_id(&self, identity: Identity) -> NodeId {
        NodeId(inode_number(identity, self.root_device))
    }

    fn new_id(&mut self, identity: Identity) -> NodeId {
        let natural = self.natural_id(identity);
        if natural.0 != 0 && !self.nodes.contains_key(&natural) {
            self.aliases.remove(&identity);
            return natural;
        }
        while self.nodes.contains_key(&NodeId(self.next_alias)) {
            self.next_alias += 1;
        }
        let alias = NodeId(self.next_alias);
        self.next_alias += 1;
        self.aliases.insert(identity, Some(alias));
        alias
    }
}
