//! Goes through the directories and dentries that the kernel knows, in a time that does not depend on their depth.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rustix::fs::FileType;

use super::{DirRef, Node, NodeId, ParentLink, Superblock};
use crate::{Layer, StoredName};

type Nodes<L> = Vec<Arc<Node<L>>>;

/// A name that the kernel may have cached.
pub(crate) struct Dentry {
    pub(crate) parent: NodeId,
    pub(crate) name: OsString,
    /// Whether a program may have it open, work in it or have mounted something on it.
    pub(crate) may_be_in_use: bool,
}

impl Dentry {
    fn new<L: Layer>(dir: &DirRef<'_, L>, stored: &StoredName, may_be_in_use: bool) -> Option<Self> {
        Some(Self { parent: dir.node.id, name: dir.clear_name(stored).ok()??, may_be_in_use })
    }
}

pub(super) fn of_node<L: Layer>(sb: &Superblock<L>, node: &Node<L>) -> Vec<Dentry> {
    let links = Vec::from_iter(node.lock().links.iter());
    let decode = |link: ParentLink<L>| {
        Dentry::new(&DirRef::open(sb, link.parent?).ok()?, &link.name, may_be_in_use(node))
    };
    links.into_iter().filter_map(decode).collect()
}

/// The dentries of all nodes, stale ones too.
pub(super) fn all<L: Layer>(sb: &Superblock<L>) -> Vec<Dentry> {
    let mut by_dir = HashMap::<_, Vec<_>>::default();
    for node in sb.inodes.all() {
        let in_use = may_be_in_use(&node);
        for link in node.lock().links.iter() {
            by_dir.entry(link.parent.map(|dir| dir.id)).or_default().push((link.name, in_use));
        }
    }
    let mut dentries = Vec::new();
    for_each_dir(sb, |node| {
        if let Some(stored) = by_dir.remove(&Some(node.id))
            && let Ok(dir) = DirRef::open(sb, Arc::clone(node))
        {
            dentries.extend(stored.iter().filter_map(|(name, in_use)| Dentry::new(&dir, name, *in_use)));
        }
    });
    dentries
}

/// Visits each directory that can be reached, at a moment when that takes one `openat` at most. In any other order,
/// a directory whose parent has left the cache of descriptors would be opened from the root down.
pub(super) fn for_each_dir<L: Layer>(sb: &Superblock<L>, visit: impl FnMut(&Arc<Node<L>>)) {
    visit_top_down(sb, sb.inodes.all().filter(|node| node.kind.is_dir()).collect(), visit);
}

/// The same for the directories that lead to `nodes`.
pub(super) fn for_each_dir_above<L: Layer>(
    sb: &Superblock<L>,
    nodes: &[Arc<Node<L>>],
    visit: impl FnMut(&Arc<Node<L>>),
) {
    let (mut seen, mut dirs) = (HashSet::default(), Vec::new());
    for node in nodes {
        dirs.extend(
            std::iter::successors(node.parent(), |dir| dir.parent()).take_while(|dir| seen.insert(dir.id)),
        );
    }
    visit_top_down(sb, dirs, visit);
}

fn visit_top_down<L: Layer>(sb: &Superblock<L>, dirs: Nodes<L>, mut visit: impl FnMut(&Arc<Node<L>>)) {
    let (tops, mut subdirs) = arrange(dirs);
    // A parent stays open until its last subdirectory is reached. That is the largest, so at most log2(n) are open.
    let mut pending = Vec::from_iter(tops.into_iter().map(|top| (top, None)));
    while let Some((node, parent)) = pending.pop() {
        if let Some((parent, fd)) = &parent {
            sb.resolver.cache_dir_fd(parent, fd);
        }
        let is_within_reach = parent.is_some() || node.lock().links.held_fd().is_some();
        if is_within_reach {
            visit(&node);
        }
        let Some(below) = subdirs.remove(&node.id) else { continue };
        let opened = is_within_reach.then(|| sb.resolver.fd(&node).ok()).flatten().map(|fd| (node, fd));
        pending.extend(below.into_iter().map(|subdir| (subdir, opened.clone())));
    }
    // Renames from outside can leave the remembered links in a circle.
    subdirs.values().flatten().for_each(visit);
}

/// Returns the directories without a parent, and each one's subdirectories with the largest tree first.
fn arrange<L: Layer>(dirs: Nodes<L>) -> (Nodes<L>, HashMap<NodeId, Nodes<L>>) {
    let (mut tops, mut subdirs) = (Vec::new(), HashMap::<NodeId, Nodes<L>>::default());
    for node in dirs {
        node.parent().map_or(&mut tops, |parent| subdirs.entry(parent.id).or_default()).push(node);
    }
    let mut top_down = Vec::from_iter(tops.iter().map(|top| top.id));
    let mut next = 0;
    while let Some(id) = top_down.get(next) {
        top_down.extend(subdirs.get(id).into_iter().flatten().map(|node| node.id));
        next += 1;
    }
    let mut sizes = HashMap::<NodeId, usize>::default();
    for id in top_down.into_iter().rev() {
        let below = subdirs.get_mut(&id).map_or(&mut [][..], |below| below);
        below.sort_by_key(|node| Reverse(sizes[&node.id]));
        sizes.insert(id, 1 + below.iter().map(|node| sizes[&node.id]).sum::<usize>());
    }
    (tops, subdirs)
}

fn may_be_in_use<L: Layer>(node: &Node<L>) -> bool {
    !matches!(node.kind, FileType::RegularFile | FileType::Symlink) || node.lock().handles() > 0
}
