//! Which node each stored name leads to, for storage whose inode numbers prove nothing.

use std::collections::HashMap;

use lowerfs::Identity;

use super::node::NodeId;
use crate::StoredName;

/// A folder's node and a name in it.
pub(super) type Place<'a> = (NodeId, &'a StoredName);

/// How many nodes of one number are remembered. All files can have the same.
const MAX_NAMESAKES: usize = 4;

#[derive(Default)]
pub(super) struct Places {
    /// Each name's node, and the number that it last had there.
    folders: HashMap<NodeId, HashMap<StoredName, (NodeId, Identity)>>,
    /// Where each node may be in `folders`.
    of_node: HashMap<NodeId, Vec<(NodeId, StoredName)>>,
    /// The latest nodes of each number, the newest last.
    namesakes: HashMap<Identity, Vec<NodeId>>,
}

impl Places {
    pub(super) fn get(&self, (folder, name): Place<'_>) -> Option<(NodeId, Identity)> {
        self.folders.get(&folder)?.get(name).copied()
    }

    /// Gives the place to a node or to none, and returns who had it.
    pub(super) fn set(
        &mut self,
        (folder, name): Place<'_>,
        new: Option<(NodeId, Identity)>,
    ) -> Option<(NodeId, Identity)> {
        let old = match new {
            Some(new) => self.folders.entry(folder).or_default().insert(name.clone(), new),
            None => self.folders.get_mut(&folder)?.remove(name),
        };
        if let Some(places) = old.and_then(|(id, _)| self.of_node.get_mut(&id)) {
            places.retain(|place| (place.0, &place.1) != (folder, name));
        }
        if let Some((id, _)) = new {
            self.of_node.entry(id).or_insert_with(|| Vec::with_capacity(1)).push((folder, name.clone()));
        }
        old
    }

    /// The newest first.
    pub(super) fn namesakes(&self, identity: Identity) -> impl Iterator<Item = NodeId> {
        self.namesakes.get(&identity).into_iter().flatten().rev().copied()
    }

    pub(super) fn add_node(&mut self, id: NodeId, identity: Identity) {
        let namesakes = self.namesakes.entry(identity).or_insert_with(|| Vec::with_capacity(1));
        if namesakes.len() == MAX_NAMESAKES {
            namesakes.remove(0);
        }
        namesakes.push(id);
    }

    /// Leaves no trace of the node, whose ID may go to another.
    pub(super) fn remove_node(&mut self, id: NodeId, identity: Identity) {
        self.folders.remove(&id);
        for (folder, name) in self.of_node.remove(&id).unwrap_or_default() {
            if self.get((folder, &name)).is_some_and(|(there, _)| there == id) {
                self.set((folder, &name), None);
            }
        }
        if let Some(namesakes) = self.namesakes.get_mut(&identity) {
            namesakes.retain(|&other| other != id);
            if namesakes.is_empty() {
                self.namesakes.remove(&identity);
            }
        }
        if self.namesakes.len() < self.namesakes.capacity() / 8 {
            self.namesakes.shrink_to(self.namesakes.len() * 2);
            self.of_node.shrink_to(self.of_node.len() * 2);
            self.folders.shrink_to(self.folders.len() * 2);
        }
    }
}
