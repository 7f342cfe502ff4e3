//! Plays the kernel's part: it looks nodes up, remembers them, and forgets them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::step_log::{self, explain};
use crate::Layer;
use crate::tree::{NodeAttrs, NodeId, Tree};

/// Entries are named by their paths in the plain folder.
pub(super) struct FakeKernel<L: Layer> {
    pub(super) tree: Tree<L>,
    pub(super) root: PathBuf,
    /// The node and lookup count for each inode of the plain folder.
    known: HashMap<u64, (NodeId, u64)>,
}

impl<L: Layer> FakeKernel<L> {
    pub(super) fn new(layer: L, lower: &Path, plain: &Path, shared: bool) -> Self {
        let tree = Tree::unmounted(layer, lower, shared, drop).expect("the lower folder opens");
        Self { tree, root: plain.to_owned(), known: HashMap::new() }
    }

    /// The node of an entry that exists. Like the kernel, this asks only for what it does not know.
    pub(super) fn node(&mut self, path: &Path) -> NodeId {
        if path == self.root {
            return NodeId::ROOT;
        }
        if let Some(&(id, _)) = self.known.get(&plain_metadata(path).ino()) {
            return id;
        }
        self.look_up(path).unwrap_or_else(|| panic!("{} is missing", self.show(path))).id
    }

    pub(super) fn parent_and_name<'a>(&mut self, path: &'a Path) -> (NodeId, &'a OsStr) {
        (self.node(path.parent().expect("not the root")), path.file_name().expect("not the root"))
    }

    pub(super) fn look_up(&mut self, path: &Path) -> Option<NodeAttrs> {
        let (parent, name) = self.parent_and_name(path);
        let (found, shown) = (self.tree.lookup(parent, name), self.show(path));
        let entry = found.unwrap_or_else(|error| panic!("looking up {shown} failed: {}", explain(&error)));
        match (&entry, path.symlink_metadata()) {
            (Some(_), Err(_)) => panic!("stored_name leads from {shown}, which nobody made, to an entry"),
            (None, Ok(_)) => panic!("stored_name no longer leads from {shown} to its entry"),
            _ => {}
        }
        entry.inspect(|entry| self.count(path, entry))
    }

    /// Records a counted lookup.
    pub(super) fn count(&mut self, path: &Path, entry: &NodeAttrs) {
        let plain = plain_metadata(path);
        self.compare_metadata(entry, &plain);
        let (id, lookups) = self.known.entry(plain.ino()).or_insert((entry.id, 0));
        assert_eq!(*id, entry.id, "one file has two nodes");
        *lookups += 1;
    }

    pub(super) fn show(&self, path: &Path) -> String {
        step_log::show(path.strip_prefix(&self.root).unwrap_or(path))
    }

    pub(super) fn forget(&mut self, plain_inode: u64) {
        if let Some((id, lookups)) = self.known.remove(&plain_inode) {
            self.tree.forget(id, lookups);
        }
    }

    pub(super) fn finish(mut self) {
        for (id, lookups) in std::mem::take(&mut self.known).into_values() {
            let before = self.tree.node_count();
            self.tree.forget(id, lookups - 1);
            assert_eq!(self.tree.node_count(), before, "a node went before its last lookup");
            self.tree.forget(id, 1);
        }
        assert_eq!(self.tree.node_count(), 1, "nodes outlive their lookups");
    }
}

pub(super) fn plain_metadata(path: &Path) -> Metadata {
    path.symlink_metadata().expect("the plain entry exists")
}

/// In order, so that a seed gives the same steps on every machine.
pub(super) fn plain_children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("the plain folder lists");
    let mut children: Vec<_> = entries.map(|entry| entry.expect("the plain folder lists").path()).collect();
    children.sort();
    children
}

/// A folder and all that is below it, each level before the next.
pub(super) fn plain_tree(root: &Path) -> Vec<PathBuf> {
    let (mut entries, mut next) = (vec![root.to_owned()], 0);
    while let Some(entry) = entries.get(next) {
        entries.extend(if plain_metadata(entry).is_dir() { plain_children(entry) } else { Vec::new() });
        next += 1;
    }
    entries
}
