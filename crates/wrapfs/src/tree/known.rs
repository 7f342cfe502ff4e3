//! Goes through the folders and names that the kernel knows, in a time that does not depend on their depth.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rustix::fs::FileType;

use super::folder::Folder;
use super::node::Node;
use super::{NodeId, Tree};
use crate::{Layer, StoredName};

/// A name that the kernel may have cached.
pub(crate) struct KnownName {
    pub(crate) parent: NodeId,
    pub(crate) name: OsString,
    /// A program may have it open, work in it or have mounted something on it.
    pub(crate) may_be_in_use: bool,
}

/// The same, as it is stored.
struct StoredLink {
    name: StoredName,
    may_be_in_use: bool,
}

impl<L: Layer> Tree<L> {
    /// The names of one node.
    pub(super) fn known_names(&self, id: NodeId) -> Vec<KnownName> {
        let links = self.table.lock().get(id).into_iter();
        let links = links.flat_map(|node| stored_links(&node));
        links.filter_map(|(parent, link)| link.decode(&self.folder(parent).ok()?)).collect()
    }

    /// The names of all nodes, retired ones too.
    pub(crate) fn all_known_names(&self) -> Vec<KnownName> {
        let mut by_folder = HashMap::<NodeId, Vec<StoredLink>>::default();
        for (parent, link) in self.nodes().flat_map(|node| stored_links(&node)) {
            by_folder.entry(parent.id).or_default().push(link);
        }
        let mut names = Vec::new();
        self.for_each_known_folder(|node| {
            if let Some(links) = by_folder.remove(&node.id)
                && let Ok(folder) = self.folder(Arc::clone(node))
            {
                names.extend(links.iter().filter_map(|link| link.decode(&folder)));
            }
        });
        names
    }

    /// Visits each folder that can be reached, at a moment when that takes one `openat` at most. In any other order,
    /// a folder whose parent has left the cache of descriptors would be opened from the root down.
    pub(super) fn for_each_known_folder(&self, visit: impl FnMut(&Arc<Node<L>>)) {
        self.for_each_folder(self.nodes().filter(|node| node.folder.is_some()).collect(), visit);
    }

    /// The same for the folders that lead to `nodes`.
    pub(super) fn for_each_folder_above(&self, nodes: &[Arc<Node<L>>], visit: impl FnMut(&Arc<Node<L>>)) {
        let parent = |node: &Arc<Node<L>>| node.state.lock().parent();
        let (mut seen, mut folders) = (HashSet::default(), Vec::new());
        for node in nodes {
            folders.extend(std::iter::successors(parent(node), parent).take_while(|it| seen.insert(it.id)));
        }
        self.for_each_folder(folders, visit);
    }

    fn for_each_folder(&self, folders: Nodes<L>, mut visit: impl FnMut(&Arc<Node<L>>)) {
        let (tops, mut subfolders) = Self::arrange(folders);
        // A parent stays open until its last subfolder is reached. That is the largest, so at most log2(n) are open.
        let mut pending = Vec::from_iter(tops.into_iter().map(|top| (top, None)));
        while let Some((node, parent)) = pending.pop() {
            if let Some((parent, fd)) = &parent {
                self.cache_folder(parent, fd);
            }
            let is_within_reach = parent.is_some() || node.state.lock().held.is_some();
            if is_within_reach {
                visit(&node);
            }
            let Some(below) = subfolders.remove(&node.id) else { continue };
            let opened = is_within_reach.then(|| self.fd(&node).ok()).flatten().map(|fd| (node, fd));
            pending.extend(below.into_iter().map(|subfolder| (subfolder, opened.clone())));
        }
        // Renames from outside can leave the remembered links in a circle.
        subfolders.values().flatten().for_each(visit);
    }

    /// The folders without a parent, and each folder's subfolders, with the largest tree first.
    fn arrange(folders: Nodes<L>) -> (Nodes<L>, HashMap<NodeId, Nodes<L>>) {
        let (mut tops, mut subfolders) = (Vec::new(), HashMap::<NodeId, Nodes<L>>::default());
        for node in folders {
            let parent = node.state.lock().parent();
            parent.map_or(&mut tops, |parent| subfolders.entry(parent.id).or_default()).push(node);
        }
        let mut top_down = Vec::from_iter(tops.iter().map(|top| top.id));
        let mut next = 0;
        while let Some(id) = top_down.get(next) {
            top_down.extend(subfolders.get(id).into_iter().flatten().map(|node| node.id));
            next += 1;
        }
        let mut sizes = HashMap::<NodeId, usize>::default();
        for id in top_down.into_iter().rev() {
            let below = subfolders.get_mut(&id).map_or(&mut [][..], |below| below);
            below.sort_by_key(|node| Reverse(sizes[&node.id]));
            sizes.insert(id, 1 + below.iter().map(|node| sizes[&node.id]).sum::<usize>());
        }
        (tops, subfolders)
    }

    fn nodes(&self) -> impl Iterator<Item = Arc<Node<L>>> {
        self.node_ids().into_iter().filter_map(|id| self.table.lock().get(id))
    }
}

type Nodes<L> = Vec<Arc<Node<L>>>;

/// Each with its folder.
fn stored_links<L: Layer>(node: &Node<L>) -> Vec<(Arc<Node<L>>, StoredLink)> {
    let state = node.state.lock();
    let may_be_in_use = !matches!(node.kind, FileType::RegularFile | FileType::Symlink) || state.handles > 0;
    let links = state.links().iter();
    links
        .filter_map(|link| {
            Some((link.parent.upgrade()?, StoredLink { name: link.name.clone(), may_be_in_use }))
        })
        .collect()
}

impl StoredLink {
    fn decode<L: Layer>(&self, folder: &Folder<'_, L>) -> Option<KnownName> {
        let name = folder.clear_name(&self.name).ok()??;
        Some(KnownName { parent: folder.node.id, name, may_be_in_use: self.may_be_in_use })
    }
}
