//! The ways to a node's inode: the names under which it was seen, and a descriptor if it has one.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use lowerfs::Status;
use smallvec::SmallVec;

use crate::descriptors::is_reserved;
use crate::tree::Node;
use crate::{Layer, StoredName};

/// How many of a file's hard links are remembered. One is enough to reach it.
const MAX_LINKS: usize = 8;

pub(crate) struct Links<L: Layer> {
    /// The newest is last.
    list: SmallVec<[(Weak<Node<L>>, StoredName); 1]>,
    /// Changes whenever `list` does, so that a failure to follow a link can be told from a race.
    version: u32,
    /// Whether the kernel may know links that are not in `list`.
    has_dropped_any: bool,
    /// A directory's cached descriptor or, for any node without links, the only way to its inode.
    held: Option<Arc<OwnedFd>>,
    /// The last status of an inode that was deleted through the view, for when no descriptor keeps it.
    tombstone: Option<Box<Status>>,
}

/// A name under which an inode was seen.
pub(crate) struct ParentLink<L: Layer> {
    /// `None` if the kernel has forgotten the directory.
    pub(crate) parent: Option<Arc<Node<L>>>,
    pub(crate) name: StoredName,
}

impl<L: Layer> Links<L> {
    pub(super) fn new() -> Self {
        Self { list: SmallVec::new(), version: 0, has_dropped_any: false, held: None, tombstone: None }
    }

    /// The oldest comes first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = ParentLink<L>> {
        self.list.iter().map(|(parent, name)| ParentLink { parent: parent.upgrade(), name: name.clone() })
    }

    pub(crate) fn newest(&self) -> Option<ParentLink<L>> {
        self.iter().next_back()
    }

    /// The directory where the inode was last seen.
    pub(crate) fn parent(&self) -> Option<Arc<Node<L>>> {
        self.list.last()?.0.upgrade()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(crate) fn has_one_in(&self, dir: &Arc<Node<L>>) -> bool {
        self.list.iter().any(|(parent, _)| parent.as_ptr() == Arc::as_ptr(dir))
    }

    /// The links in the directories that `is_wanted` picks by their addresses.
    pub(crate) fn in_dirs(&self, is_wanted: impl Fn(*const Node<L>) -> bool) -> Vec<ParentLink<L>> {
        let links = self.list.iter().filter(|(parent, _)| is_wanted(parent.as_ptr()));
        links.map(|(parent, name)| ParentLink { parent: parent.upgrade(), name: name.clone() }).collect()
    }

    pub(crate) fn version(&self) -> u32 {
        self.version
    }

    pub(crate) fn tombstone(&self) -> Option<Status> {
        self.tombstone.as_deref().copied()
    }

    pub(crate) fn add(&mut self, parent: &Arc<Node<L>>, name: &StoredName) {
        if self.list.last().is_some_and(|link| is_link(link, parent, name)) {
            return;
        }
        if self.list.is_empty() {
            self.held = None;
        }
        self.remove(parent, name);
        if self.list.len() == MAX_LINKS {
            self.list.remove(0);
            self.has_dropped_any = true;
        }
        self.list.reserve_exact(1);
        self.list.push((Arc::downgrade(parent), name.clone()));
    }

    pub(crate) fn remove(&mut self, parent: &Arc<Node<L>>, name: &StoredName) {
        self.list.retain(|link| link.0.strong_count() > 0 && !is_link(link, parent, name));
        self.version = self.version.wrapping_add(1);
    }

    /// Records that a link was deleted, with the inode's status if it was the `last`. `fd` keeps the
    /// inode within reach if no other link does, since programs may still refer to it.
    pub(crate) fn unlinked(
        &mut self,
        parent: &Arc<Node<L>>,
        name: &StoredName,
        last: Option<Status>,
        fd: Option<Arc<OwnedFd>>,
    ) {
        self.remove(parent, name);
        if let Some(status) = last {
            self.list.clear();
            self.tombstone = Some(Box::new(Status { links: 0, ..status }));
        }
        // Holding it for links that were dropped from the list could take any number of descriptors.
        if self.list.is_empty() && (last.is_some() || !self.has_dropped_any) && self.held.is_none() {
            self.held = fd;
        }
        if self.list.is_empty() {
            self.held.take_if(|fd| is_reserved(fd));
        }
    }

    /// Gives up on the newest link, unless it is the only one, which may lead here again. Returns whether it did.
    pub(crate) fn try_older(&mut self) -> bool {
        if self.list.len() < 2 {
            return false;
        }
        self.list.pop();
        self.version = self.version.wrapping_add(1);
        true
    }

    pub(crate) fn held_fd(&self) -> Option<&Arc<OwnedFd>> {
        self.held.as_ref()
    }

    /// Returns false if the node holds a descriptor already.
    pub(crate) fn hold_fd(&mut self, fd: &Arc<OwnedFd>) -> bool {
        self.held.is_none().then(|| self.held = Some(Arc::clone(fd))).is_some()
    }

    /// Drops the descriptor, unless it is the only way to the inode.
    pub(crate) fn uncache_fd(&mut self) {
        if !self.list.is_empty() {
            self.held = None;
        }
    }

    /// Gives up the descriptor of a node that the kernel has forgotten. Returns it if closing it may free the inode.
    pub(crate) fn release_fd(&mut self) -> Option<Arc<OwnedFd>> {
        self.held.take().filter(|_| self.list.is_empty())
    }
}

fn is_link<L: Layer>(link: &(Weak<Node<L>>, StoredName), parent: &Arc<Node<L>>, name: &StoredName) -> bool {
    link.0.as_ptr() == Arc::as_ptr(parent) && link.1 == *name
}
