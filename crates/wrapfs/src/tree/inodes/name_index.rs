//! Which node each stored name leads to, for storage whose inode numbers prove nothing.

use std::collections::HashMap;

use lowerfs::Identity;

use crate::StoredName;
use crate::tree::NodeId;

/// A directory's node and a name in it.
pub(crate) type NameKey<'a> = (NodeId, &'a StoredName);

/// How many nodes of one number are remembered. All files can have the same.
const MAX_PER_NUMBER: usize = 4;

#[derive(Default)]
pub(super) struct NameIndex {
    /// Each name's node, and the number that it last had there.
    dirs: HashMap<NodeId, HashMap<StoredName, (NodeId, Identity)>>,
    /// Where each node may be in `dirs`.
    of_node: HashMap<NodeId, Vec<(NodeId, StoredName)>>,
    /// The latest nodes of each number, the newest last.
    by_number: HashMap<Identity, Vec<NodeId>>,
}

impl NameIndex {
    pub(super) fn get(&self, (dir, name): NameKey<'_>) -> Option<(NodeId, Identity)> {
        self.dirs.get(&dir)?.get(name).copied()
    }

    /// Gives the name to a node or to none, and returns the node that had it.
    pub(super) fn set(
        &mut self,
        (dir, name): NameKey<'_>,
        new: Option<(NodeId, Identity)>,
    ) -> Option<(NodeId, Identity)> {
        let old = match new {
            Some(new) => self.dirs.entry(dir).or_default().insert(name.clone(), new),
            None => self.dirs.get_mut(&dir)?.remove(name),
        };
        if let Some(keys) = old.and_then(|(id, _)| self.of_node.get_mut(&id)) {
            keys.retain(|key| (key.0, &key.1) != (dir, name));
        }
        if let Some((id, _)) = new {
            self.of_node.entry(id).or_insert_with(|| Vec::with_capacity(1)).push((dir, name.clone()));
        }
        old
    }

    /// The latest nodes with this number, the newest first.
    pub(super) fn by_number(&self, identity: Identity) -> impl Iterator<Item = NodeId> {
        self.by_number.get(&identity).into_iter().flatten().rev().copied()
    }

    pub(super) fn add_node(&mut self, id: NodeId, identity: Identity) {
        let ids = self.by_number.entry(identity).or_insert_with(|| Vec::with_capacity(1));
        if ids.len() == MAX_PER_NUMBER {
            ids.remove(0);
        }
        ids.push(id);
    }

    /// Leaves no trace of the node, whose ID may go to another.
    pub(super) fn remove_node(&mut self, id: NodeId, identity: Identity) {
        self.dirs.remove(&id);
        for (dir, name) in self.of_node.remove(&id).unwrap_or_default() {
            if self.get((dir, &name)).is_some_and(|(there, _)| there == id) {
                self.set((dir, &name), None);
            }
        }
        if let Some(ids) = self.by_number.get_mut(&identity) {
            ids.retain(|&other| other != id);
            if ids.is_empty() {
                self.by_number.remove(&identity);
            }
        }
        if self.by_number.len() < self.by_number.capacity() / 8 {
            self.by_number.shrink_to(self.by_number.len() * 2);
            self.of_node.shrink_to(self.of_node.len() * 2);
            self.dirs.shrink_to(self.dirs.len() * 2);
        }
    }
}
