//! The inode table: gives out node IDs, counts lookups, and finds the node of a lower inode.

use std::sync::Arc;

use foldhash::HashMap;
use lowerfs::{Identity, Status};

use super::generations::Generations;
use super::name_index::{NameIndex, NameKey};
use crate::Layer;
use crate::tree::ids::InodeNumbers;
use crate::tree::{Node, NodeId};

/// Where the IDs that are not inode numbers begin.
pub(super) const FIRST_ALIAS: u64 = 1 << 63;
/// Where the IDs begin that programs see as inode numbers, because the storage's own would mislead them.
pub(super) const FIRST_SYNTHETIC: u64 = 3 << 62;
/// An alias has this many bits of its inode's number, if that fits, below a count that starts at one.
const NUMBER_BITS: u32 = 48;

/// One node for each lower inode, so hard links share one cache in the kernel.
///
/// A node's ID is its inode number, which fuser sends as one field, unless a stale node still
/// has that ID. It then gets an alias.
///
/// Unless numbers are unique, nodes are found by their parents and names.
pub(crate) struct InodeTable<L: Layer> {
    nodes: HashMap<NodeId, (Arc<Node<L>>, u64)>,
    /// The current node of each inode whose ID is not its number, or `None` if the node with
    /// that number is stale and has no successor.
    aliases: HashMap<Identity, Option<NodeId>>,
    numbers: InodeNumbers,
    /// This is used in place of `aliases` unless numbers are unique.
    names: NameIndex,
    /// The most nodes that there have been since the table last shrank.
    most_nodes: usize,
    generations: Generations,
    /// The IDs that file handles are being opened by. An inode that needs a new node gets its own among them.
    wanted: Vec<NodeId>,
    /// For the inodes whose numbers do not fit into an alias.
    next_alias: u64,
    next_synthetic: u64,
    root: Identity,
}

/// The number that programs see. It is the same at every mount. Inodes on other devices under
/// the lower directory have the device mixed in, as their numbers would repeat.
pub(crate) fn inode_number(identity: Identity, root_device: u64) -> u64 {
    if identity.device == root_device {
        return identity.inode;
    }
    const PRIME: u64 = 32_749;
    identity.inode ^ ((identity.device % PRIME + 1) << 48)
}

/// The [`inode_number`] of whichever inode has had this ID, if the ID tells.
pub(crate) fn number_in(NodeId(id): NodeId) -> Option<u64> {
    match id {
        ..FIRST_ALIAS => Some(id),
        FIRST_ALIAS..FIRST_SYNTHETIC => {
            ((id - FIRST_ALIAS) >> NUMBER_BITS > 0).then_some(id % (1 << NUMBER_BITS))
        }
        FIRST_SYNTHETIC.. => None,
    }
}

impl<L: Layer> InodeTable<L> {
    pub(super) fn new(root: Arc<Node<L>>, numbers: InodeNumbers, generations: Generations) -> Self {
        Self {
            generations,
            wanted: Vec::new(),
            aliases: HashMap::from_iter([(root.identity, Some(root.id))]),
            most_nodes: 0,
            next_alias: FIRST_ALIAS,
            next_synthetic: FIRST_SYNTHETIC,
            numbers,
            names: NameIndex::default(),
            root: root.identity,
            nodes: HashMap::from_iter([(root.id, (root, 1))]),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn ids(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    pub(crate) fn get(&self, id: NodeId) -> Option<Arc<Node<L>>> {
        self.nodes.get(&id).map(|(node, _)| Arc::clone(node))
    }

    pub(crate) fn lookups(&self, id: NodeId) -> u64 {
        self.nodes.get(&id).map_or(0, |&(_, lookups)| lookups)
    }

    pub(crate) fn goes_by_name(&self) -> bool {
        matches!(self.numbers, InodeNumbers::Repeating | InodeNumbers::Unstable)
    }

    /// Whether an inode that the kernel has forgotten gets its generation again.
    pub(crate) fn repeats_generations(&self) -> bool {
        self.generations.are_repeatable()
    }

    /// Must precede the first node of an inode that was created through the view.
    pub(crate) fn note_created(&mut self, status: &Status) {
        self.generations.note_created(status);
    }

    /// Until [`Self::stop_wanting`], a new node of the inode that has had `id` gets that again.
    pub(crate) fn want(&mut self, id: NodeId) {
        self.wanted.push(id);
    }

    pub(crate) fn stop_wanting(&mut self, id: NodeId) {
        if let Some(at) = self.wanted.iter().position(|&other| other == id) {
            self.wanted.swap_remove(at);
        }
    }

    /// The inode's current node, if its number is enough to tell.
    pub(crate) fn find(&self, identity: Identity) -> Option<Arc<Node<L>>> {
        if self.goes_by_name() {
            return None;
        }
        let id = self.aliases.get(&identity).copied().unwrap_or(Some(self.natural_id(identity)))?;
        self.get(id).filter(|node| node.identity == identity)
    }

    /// The current node of the inode that has been seen at `key`.
    pub(crate) fn find_at(&self, key: NameKey<'_>, status: &Status) -> Option<Arc<Node<L>>> {
        if !self.goes_by_name() {
            return self.find(status.identity);
        }
        self.names.get(key).filter(|&(_, seen)| seen == status.identity).and_then(|(id, _)| self.get(id))
    }

    /// The nodes that an inode may have, although none is entered under `key`. The likeliest come first.
    pub(crate) fn candidates(&self, key: NameKey<'_>, status: &Status) -> Vec<Arc<Node<L>>> {
        let root = (status.identity == self.root).then_some(NodeId::ROOT);
        let renumbered = self.names.get(key).and_then(|(id, _)| self.get(id)).filter(|it| it.is(status));
        let others = root.into_iter().chain(self.names.by_number(status.identity));
        renumbered.into_iter().chain(others.filter_map(|id| self.get(id))).collect()
    }

    /// Counts a lookup, unless the node has gone.
    pub(crate) fn acquire_again(&mut self, node: &Arc<Node<L>>) -> bool {
        let found = self.nodes.get_mut(&node.id).filter(|(current, _)| Arc::ptr_eq(current, node));
        found.map(|(_, lookups)| *lookups += 1).is_some()
    }

    /// Counts a lookup of a node that has turned out to be at `key`, unless it has gone.
    pub(crate) fn acquire_as(&mut self, key: NameKey<'_>, status: &Status, node: &Arc<Node<L>>) -> bool {
        let is_there = self.acquire_again(node);
        if is_there {
            self.names.set(key, Some((node.id, status.identity)));
        }
        is_there
    }

    /// A new node for `key`, with one lookup counted. With `needs_own_number`, it shows a synthetic inode number.
    pub(crate) fn acquire_new(
        &mut self,
        key: NameKey<'_>,
        status: &Status,
        needs_own_number: bool,
    ) -> Arc<Node<L>> {
        let node = self.add(status, needs_own_number);
        self.names.set(key, Some((node.id, status.identity)));
        node
    }

    /// Notes that what was at `key` is there no more.
    pub(crate) fn unlinked(&mut self, key: NameKey<'_>) {
        self.names.set(key, None);
    }

    /// Notes a rename.
    pub(crate) fn renamed(&mut self, from: NameKey<'_>, to: NameKey<'_>, is_exchange: bool) {
        let moved = self.names.set(from, None);
        let replaced = self.names.set(to, moved);
        self.names.set(from, replaced.filter(|_| is_exchange));
    }

    /// The inode's current node, made if need be, with one more lookup counted.
    pub(crate) fn acquire(&mut self, status: &Status) -> Arc<Node<L>> {
        if self.goes_by_name() {
            return self.add(status, false);
        }
        let found = self.find(status.identity);
        let node = found.unwrap_or_else(|| {
            Arc::new(Node::new(
                self.new_id(status.identity),
                self.generations.next(status),
                status,
                self.numbers,
            ))
        });
        self.nodes.entry(node.id).or_insert_with(|| (Arc::clone(&node), 0)).1 += 1;
        node
    }

    /// Returns the node, and the lookups that are left.
    pub(crate) fn release(&mut self, id: NodeId, lookups: u64) -> Option<(Arc<Node<L>>, u64)> {
        let (node, count) = self.nodes.get_mut(&id).filter(|_| id != NodeId::ROOT)?;
        *count = count.saturating_sub(lookups);
        let node = Arc::clone(node);
        if *count > 0 {
            return Some((node, *count));
        }
        self.most_nodes = self.most_nodes.max(self.nodes.len());
        let was_current = self.is_current(&node);
        self.nodes.remove(&id);
        if self.goes_by_name() {
            self.names.remove_node(id, node.identity);
        } else if was_current || self.aliases.get(&node.identity) == Some(&None) {
            self.set_current(node.identity, None);
        }
        Some((node, 0))
    }

    /// Gives back the memory of nodes that have gone, and returns whether it did. That takes time for each node that is
    /// left, so it waits until half have gone.
    pub(crate) fn shrink_if_sparse(&mut self) -> bool {
        const FEW: usize = 1024;
        let has_shrunk = self.most_nodes >= 2 * self.nodes.len() + FEW;
        if has_shrunk {
            self.most_nodes = 0;
            self.nodes.shrink_to_fit();
            self.aliases.shrink_to_fit();
        }
        has_shrunk
    }

    /// Makes the inode's next lookup give a new node, unless this one has a successor already.
    pub(crate) fn detach(&mut self, node: &Node<L>) {
        if self.is_current(node) {
            self.set_current(node.identity, None);
        } else if self.get(node.id).is_some_and(|held| std::ptr::eq(&*held, node)) {
            self.names.remove_node(node.id, node.identity);
        }
    }

    fn add(&mut self, status: &Status, needs_own_number: bool) -> Arc<Node<L>> {
        let natural = self.natural_id(status.identity);
        // `readdir` takes inode number 0 for a deleted entry.
        let id = if needs_own_number || natural.0 == 0 {
            next_free(&self.nodes, &mut self.next_synthetic)
        } else {
            self.free_id(natural)
        };
        let node = Arc::new(Node::new(id, self.generations.next(status), status, self.numbers));
        self.nodes.insert(id, (Arc::clone(&node), 1));
        self.names.add_node(id, status.identity);
        node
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
        NodeId(inode_number(identity, self.root.device))
    }

    fn new_id(&mut self, identity: Identity) -> NodeId {
        let natural = self.natural_id(identity);
        let id = self.free_id(natural);
        if id == natural {
            self.aliases.remove(&identity);
        } else {
            self.aliases.insert(identity, Some(id));
        }
        id
    }

    /// An ID for the inode with this natural one.
    fn free_id(&mut self, natural: NodeId) -> NodeId {
        let wanted = self.wanted.iter().copied().filter(|&id| number_in(id) == Some(natural.0));
        let counts = 1..(FIRST_SYNTHETIC - FIRST_ALIAS) >> NUMBER_BITS;
        let aliases = counts.take_while(|_| natural.0 >> NUMBER_BITS == 0);
        let aliases = aliases.map(|count| NodeId(FIRST_ALIAS | count << NUMBER_BITS | natural.0));
        let free =
            wanted.chain([natural]).chain(aliases).find(|id| id.0 != 0 && !self.nodes.contains_key(id));
        free.unwrap_or_else(|| next_free(&self.nodes, &mut self.next_alias))
    }
}

fn next_free<T>(nodes: &HashMap<NodeId, T>, next: &mut u64) -> NodeId {
    while nodes.contains_key(&NodeId(*next)) {
        *next += 1;
    }
    *next += 1;
    NodeId(*next - 1)
}
