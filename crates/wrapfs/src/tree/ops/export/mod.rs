//! Finds the inode of a file handle again after the kernel has forgotten it, as an NFS server needs.
//!
//! The handle's node ID tells the inode number, but no unprivileged call opens an inode by that. So its path is taken from
//! [`Places`], or found by a [`search`], and is then looked up as any other. Nothing is recorded until the first such lookup.
//!
//! The kernel holds such a node without its parent, which the resolver needs. So the node *pins* that: it holds a lookup of it.

mod places;
mod search;

use std::io::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::io::Errno;

use self::places::{Place, Places};
use self::search::is_dead_end;
use crate::tree::inodes::number_in;
use crate::tree::{DirRef, Node, NodeAttrs, NodeId, Tree};
use crate::{Layer, StoredName};

/// A file with hard links pins this many of their directories.
const MAX_PINS: usize = 8;

pub(crate) struct Exports {
    is_in_use: AtomicBool,
    /// A leaf lock.
    places: Mutex<Places>,
    /// The directories that each node has pinned, the newest last. A node goes by its address, since its ID can be
    /// another's before it has been taken out. The inode table's lock is taken under this.
    pins: Mutex<HashMap<usize, Vec<NodeId>>>,
    /// One search serves all who wait for it. First in the lock order.
    searching: Mutex<()>,
}

impl Exports {
    pub(crate) fn new() -> Self {
        let (is_in_use, pins, searching) = Default::default();
        Self { is_in_use, places: Mutex::new(Places::new()), pins, searching }
    }
}

impl<L: Layer> Tree<L> {
    /// Counts a lookup of the node that has or has had this ID, or fails with `ESTALE`. It may be a later inode's, which the
    /// kernel tells by the generation. `may_go_on` is asked during a search, which its error ends.
    pub(crate) fn lookup_by_id(&self, id: NodeId, may_go_on: &dyn Fn() -> Result<()>) -> Result<NodeAttrs> {
        if id == NodeId::ROOT {
            return self.getattr(id);
        }
        self.exports.is_in_use.store(true, SeqCst);
        let number = number_in(id).ok_or(Errno::STALE)?;
        self.sb.inodes.table().want(id);
        let _wanted = scopeguard::guard((), |()| self.sb.inodes.table().stop_wanting(id));
        let follow = |path: &[StoredName]| self.follow(path, number);
        let recall = || self.known_path(id, number)?.map_or(Ok(None), |path| follow(&path));

        let mut found = recall()?;
        if found.is_none() && self.sb.inodes.table().repeats_generations() {
            let _searching = self.exports.searching.lock();
            found = recall()?;
            if found.is_none() {
                self.exports.places.lock().forget(number);
                found = search::find(&self.sb, &self.exports.places, number, may_go_on, follow)?;
            }
            // A rename through the view can take the inode past the search, but leaves word of where it is.
            found = found.map_or_else(recall, |found| Ok(Some(found)))?;
            if found.is_none() {
                self.exports.places.lock().set(number, Place::Nowhere);
            }
        }
        let found = found.ok_or(Errno::STALE)?;
        if found.id != id {
            // The kernel has the inode under another ID, and two would each have a cache of their own.
            self.forget(found.id, 1);
            return Err(Errno::STALE.into());
        }
        Ok(found)
    }

    /// Counts a lookup of the directory that `dir` is in.
    pub(crate) fn lookup_parent(&self, dir: NodeId, may_go_on: &dyn Fn() -> Result<()>) -> Result<NodeAttrs> {
        // This makes its link true again if it was moved from outside, or if the kernel has forgotten its parent.
        self.lookup_by_id(dir, may_go_on)?;
        let _held = scopeguard::guard((), |()| self.forget(dir, 1));
        let parent = self.sb.inodes.live(dir)?.parent().ok_or(Errno::STALE)?;
        let attrs = self.getattr(parent.id)?;
        if self.sb.inodes.table().acquire_again(&parent) { Ok(attrs) } else { Err(Errno::STALE.into()) }
    }

    /// The kernel can keep an inode without the directories above it, as for an inotify watch. If that has left the node
    /// without a path, this finds and pins them, and returns true.
    pub(crate) fn reconnect(&self, id: NodeId, may_go_on: &dyn Fn() -> Result<()>) -> bool {
        let above = std::iter::successors(self.sb.inodes.live(id).ok(), |node| node.parent());
        let top = above.take(self.sb.inodes.count()).last();
        let is_cut_off = top.is_some_and(|top| !top.lock().links.is_empty() && top.parent().is_none());
        is_cut_off && self.lookup_by_id(id, may_go_on).map(|_| self.forget(id, 1)).is_ok()
    }

    /// Must follow a change to a node's links, with its lock released.
    pub(super) fn keep_pinned(&self, node: &Arc<Node<L>>) {
        if self.exports.is_in_use.load(SeqCst) {
            self.pin_parent(node, false);
        }
    }

    /// Notes where a node was that has left the inode table. Returns the directories whose lookups it held.
    pub(super) fn note_forgotten(&self, node: &Arc<Node<L>>) -> Vec<NodeId> {
        if !self.exports.is_in_use.load(SeqCst) {
            return Vec::new();
        }
        let (number, state) = (self.number_of(node), node.lock());
        let (link, is_deleted) = (state.links.newest(), state.links.tombstone().is_some());
        drop(state);
        let place = link.and_then(|link| Some(Place::In(self.number_of(&*link.parent?), link.name)));
        match place.or(is_deleted.then_some(Place::Nowhere)) {
            Some(place) => self.exports.places.lock().set(number, place),
            None => self.exports.places.lock().forget(number),
        }
        self.exports.pins.lock().remove(&Arc::as_ptr(node).addr()).unwrap_or_default()
    }

    /// Without `may_begin`, only a node that has pinned a directory before does so.
    fn pin_parent(&self, node: &Arc<Node<L>>, may_begin: bool) {
        let Some(parent) = node.parent() else { return };
        let (key, mut pins) = (Arc::as_ptr(node).addr(), self.exports.pins.lock());
        let pinned = if may_begin { Some(pins.entry(key).or_default()) } else { pins.get_mut(&key) };
        let Some(pinned) = pinned.filter(|pinned| !pinned.contains(&parent.id)) else { return };
        if self.sb.inodes.table().acquire_again(&parent) {
            pinned.push(parent.id);
        }
        // A directory that kept an earlier parent could end up above it, and neither would ever go.
        let most = if node.kind.is_dir() { 1 } else { MAX_PINS };
        let unpinned = (pinned.len() > most).then(|| pinned.remove(0));
        drop(pins);
        unpinned.into_iter().for_each(|dir| self.forget(dir, 1));
    }

    /// The stored names that last led from the root to the inode. Fails with `ESTALE` if it is known to be gone.
    fn known_path(&self, id: NodeId, mut number: u64) -> Result<Option<Vec<StoredName>>> {
        let (root, mut node) = (self.number_of(&self.sb.inodes.root), self.sb.inodes.live(id).ok());
        let (mut path, mut seen) = (Vec::new(), foldhash::HashSet::default());
        while number != root {
            // Renames can leave what is remembered in a circle.
            if !seen.insert(number) {
                return Ok(None);
            }
            let link = node.and_then(|node| node.lock().links.newest());
            if let Some((Some(parent), name)) = link.map(|link| (link.parent, link.name)) {
                path.push(name);
                (number, node) = (self.number_of(&parent), Some(parent));
                continue;
            }
            let place = self.exports.places.lock().get(number);
            match place {
                Some(Place::In(parent, name)) => {
                    path.push(name);
                    (number, node) = (parent, self.sb.inodes.live(NodeId(parent)).ok());
                }
                Some(Place::Nowhere) if path.is_empty() => return Err(Errno::STALE.into()),
                _ => return Ok(None),
            }
        }
        path.reverse();
        Ok(Some(path))
    }

    /// Counts a lookup if `path` leads to the inode with this number, through entries that programs can see.
    fn follow(&self, path: &[StoredName], number: u64) -> Result<Option<NodeAttrs>> {
        let mut held = scopeguard::guard(NodeId::ROOT, |id| self.forget(id, 1));
        let mut last = None;
        for name in path {
            let step = || {
                let dir = DirRef::open(&self.sb, self.sb.inodes.live(*held)?)?;
                dir.clear_name(name)?.map_or(Ok(None), |_| self.lookup_stored(&dir, name))
            };
            let entry = match step() {
                Ok(Some(entry)) => entry,
                Err(error) if !is_dead_end(&error) => return Err(error),
                _ => return Ok(None),
            };
            self.sb.inodes.get(entry.id).iter().for_each(|node| self.pin_parent(node, true));
            self.forget(std::mem::replace(&mut *held, entry.id), 1);
            last = Some(entry);
        }
        let found = last.filter(|entry| entry.inode == number);
        if found.is_some() {
            scopeguard::ScopeGuard::into_inner(held);
        }
        Ok(found)
    }

    fn number_of(&self, node: &Node<L>) -> u64 {
        self.sb.inodes.number_of_identity(node.identity)
    }
}
