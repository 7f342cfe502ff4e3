//! The nodes that the kernel holds, with their lookup counts.

use std::io::Result;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use foldhash::HashMap;
use lowerfs::{Identity, Status, storage};

use super::node::{Node, NodeId};
use super::places::{Place, Places};
use crate::Layer;

/// Where the IDs that are not inode numbers begin.
pub(super) const FIRST_ALIAS: u64 = 1 << 63;
/// Where the IDs begin that programs see as inode numbers, because the storage's own would mislead them.
pub(super) const FIRST_MADE_UP: u64 = 3 << 62;

/// What the storage's inode numbers are worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Numbers {
    Unique,
    /// Unique, and not given out again: FAT counts them up. So the birth time is not needed to tell inodes
    /// apart, and would mislead. exFAT resets it on a folder that is renamed into, and on a replaced file.
    Counted,
    /// Two files can have the same.
    Repeating,
    /// Besides, an inode can get another once the kernel has forgotten it.
    Fleeting,
}

/// One node for each lower inode, so hard links share one cache in the kernel.
///
/// A node's ID is its inode number, which fuser sends as one field, unless a retired node still
/// has that ID. It then gets an alias.
///
/// Unless numbers are unique, nodes are found by their places, as [`identify`](super::identify) says.
pub(super) struct Table<L: Layer> {
    nodes: HashMap<NodeId, (Arc<Node<L>>, u64)>,
    /// The current node of each inode whose ID is not its number, or `None` if the node with
    /// that number is retired and has no successor.
    aliases: HashMap<Identity, Option<NodeId>>,
    numbers: Numbers,
    /// Takes the place of `aliases` unless numbers are unique.
    places: Places,
    /// Since the table last shrank.
    most_nodes: usize,
    next_alias: u64,
    next_made_up: u64,
    root: Identity,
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

impl Numbers {
    pub(super) fn of(lower: BorrowedFd<'_>, shared: bool) -> Result<Self> {
        Ok(match shared {
            _ if storage::is_fat(lower)? => Self::Counted,
            false => Self::Unique,
            true if storage::is_fuse(lower)? => Self::Fleeting,
            true => Self::Repeating,
        })
    }
}

impl<L: Layer> Table<L> {
    pub(super) fn new(root: Arc<Node<L>>, numbers: Numbers) -> Self {
        Self {
            aliases: HashMap::from_iter([(root.identity, Some(root.id))]),
            most_nodes: 0,
            next_alias: FIRST_ALIAS,
            next_made_up: FIRST_MADE_UP,
            numbers,
            places: Places::default(),
            root: root.identity,
            nodes: HashMap::from_iter([(root.id, (root, 1))]),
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

    pub(super) fn lookups(&self, id: NodeId) -> u64 {
        self.nodes.get(&id).map_or(0, |&(_, lookups)| lookups)
    }

    pub(super) fn goes_by_place(&self) -> bool {
        matches!(self.numbers, Numbers::Repeating | Numbers::Fleeting)
    }

    /// The inode's current node, if its number is enough to tell.
    pub(super) fn find(&self, identity: Identity) -> Option<Arc<Node<L>>> {
        if self.goes_by_place() {
            return None;
        }
        let id = self.aliases.get(&identity).copied().unwrap_or(Some(self.natural_id(identity)))?;
        self.get(id).filter(|node| node.identity == identity)
    }

    /// The current node of the inode that has been seen at `place`.
    pub(super) fn find_at(&self, place: Place<'_>, status: &Status) -> Option<Arc<Node<L>>> {
        if !self.goes_by_place() {
            return self.find(status.identity);
        }
        self.places.get(place).filter(|&(_, seen)| seen == status.identity).and_then(|(id, _)| self.get(id))
    }

    /// The nodes that an inode may have, which is not known at `place`. The likeliest come first.
    pub(super) fn suspects(&self, place: Place<'_>, status: &Status) -> Vec<Arc<Node<L>>> {
        let root = (status.identity == self.root).then_some(NodeId::ROOT);
        let renumbered = self.places.get(place).and_then(|(id, _)| self.get(id)).filter(|it| it.is(status));
        let others = root.into_iter().chain(self.places.namesakes(status.identity));
        renumbered.into_iter().chain(others.filter_map(|id| self.get(id))).collect()
    }

    /// Counts a lookup, unless the node has gone.
    pub(super) fn acquire_again(&mut self, node: &Arc<Node<L>>) -> bool {
        let found = self.nodes.get_mut(&node.id).filter(|(current, _)| Arc::ptr_eq(current, node));
        found.map(|(_, lookups)| *lookups += 1).is_some()
    }

    /// Counts a lookup of a node that has turned out to be at `place`, unless it has gone.
    pub(super) fn acquire_as(&mut self, place: Place<'_>, status: &Status, node: &Arc<Node<L>>) -> bool {
        let is_there = self.acquire_again(node);
        if is_there {
            self.places.set(place, Some((node.id, status.identity)));
        }
        is_there
    }

    /// A new node for `place`, with one lookup counted. With `is_repeated`, it shows a number of its own.
    pub(super) fn acquire_new(
        &mut self,
        place: Place<'_>,
        status: &Status,
        is_repeated: bool,
    ) -> Arc<Node<L>> {
        let node = self.add(status, is_repeated);
        self.places.set(place, Some((node.id, status.identity)));
        node
    }

    /// Notes that what was at `place` is there no more.
    pub(super) fn vacate(&mut self, place: Place<'_>) {
        self.places.set(place, None);
    }

    /// Notes a rename.
    pub(super) fn renamed(&mut self, from: Place<'_>, to: Place<'_>, exchange: bool) {
        let moved = self.places.set(from, None);
        let replaced = self.places.set(to, moved);
        self.places.set(from, replaced.filter(|_| exchange));
    }

    /// The inode's current node, made if need be, with one more lookup counted.
    pub(super) fn acquire(&mut self, status: &Status) -> Arc<Node<L>> {
        if self.goes_by_place() {
            return self.add(status, false);
        }
        let node = self.find(status.identity).unwrap_or_else(|| {
            let mut node = Node::new(self.new_id(status.identity), status);
            node.outlasts_birth = self.numbers == Numbers::Counted;
            Arc::new(node)
        });
        self.nodes.entry(node.id).or_insert_with(|| (Arc::clone(&node), 0)).1 += 1;
        node
    }

    /// Returns the node, and the lookups that are left.
    pub(super) fn release(&mut self, id: NodeId, lookups: u64) -> Option<(Arc<Node<L>>, u64)> {
        let (node, count) = self.nodes.get_mut(&id).filter(|_| id != NodeId::ROOT)?;
        *count = count.saturating_sub(lookups);
        let node = Arc::clone(node);
        if *count > 0 {
            return Some((node, *count));
        }
        self.most_nodes = self.most_nodes.max(self.nodes.len());
        let was_current = self.is_current(&node);
        self.nodes.remove(&id);
        if self.goes_by_place() {
            self.places.remove_node(id, node.identity);
        } else if was_current || self.aliases.get(&node.identity) == Some(&None) {
            self.set_current(node.identity, None);
        }
        Some((node, 0))
    }

    /// Whether so many nodes have gone since the last yes that their memory is worth giving back. That takes
    /// time for each node that is left, so it waits until half have gone.
    pub(super) fn take_shrinkage(&mut self) -> bool {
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
    pub(super) fn detach(&mut self, node: &Node<L>) {
        if self.is_current(node) {
            self.set_current(node.identity, None);
        } else if self.get(node.id).is_some_and(|held| std::ptr::eq(&*held, node)) {
            self.places.remove_node(node.id, node.identity);
        }
    }

    fn add(&mut self, status: &Status, is_repeated: bool) -> Arc<Node<L>> {
        let natural = self.natural_id(status.identity);
        // Listings take 0 for a deleted entry.
        let id = if is_repeated || natural.0 == 0 {
            next_free(&self.nodes, &mut self.next_made_up)
        } else if self.nodes.contains_key(&natural) {
            next_free(&self.nodes, &mut self.next_alias)
        } else {
            natural
        };
        let mut node = Node::new(id, status);
        // A file is simply looked up again, but a program that works in a folder has no path to retry.
        node.outlasts_number = self.numbers == Numbers::Fleeting && node.folder.is_some();
        let node = Arc::new(node);
        self.nodes.insert(id, (Arc::clone(&node), 1));
        self.places.add_node(id, status.identity);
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
        if natural.0 != 0 && !self.nodes.contains_key(&natural) {
            self.aliases.remove(&identity);
            return natural;
        }
        let alias = next_free(&self.nodes, &mut self.next_alias);
        self.aliases.insert(identity, Some(alias));
        alias
    }
}

fn next_free<T>(nodes: &HashMap<NodeId, T>, next: &mut u64) -> NodeId {
    while nodes.contains_key(&NodeId(*next)) {
        *next += 1;
    }
    *next += 1;
    NodeId(*next - 1)
}
