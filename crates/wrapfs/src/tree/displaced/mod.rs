//! Saves what programs write to a *displaced* file: one that another program has replaced or deleted on the lower storage.
//!
//! Their descriptors go on working, but on an inode that no name in the view leads to. Such an inode cannot
//! be linked again. So whenever they sync or close it, its stored bytes are copied to a conflict copy.

mod copy;

use std::io::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashSet;
use rustix::io::Errno;

pub(super) use self::copy::copy_metadata;
use super::{DirRef, Node, NodeId, OpenFile, ParentLink, Superblock};
use crate::Layer;

/// Directories that have just been found [visible](DisplacedFiles::is_visible).
pub(super) type VisibleDirs = HashSet<NodeId>;

pub(super) struct DisplacedFiles<L: Layer> {
    sb: Arc<Superblock<L>>,
    /// Until another program is seen to add, rename or remove an entry, every directory is taken to be in its place.
    dirs_may_have_moved: AtomicBool,
}

impl<L: Layer> DisplacedFiles<L> {
    pub(super) fn new(sb: Arc<Superblock<L>>) -> Self {
        Self { sb, dirs_may_have_moved: false.into() }
    }

    pub(super) fn note_moves(&self) {
        self.dirs_may_have_moved.store(true, Relaxed);
    }

    /// The open files that would need a copy if they were displaced.
    pub(super) fn modified_files(&self) -> Vec<Arc<Node<L>>> {
        self.sb.inodes.live_for_writing().filter(|node| modified_file(node).is_some()).collect()
    }

    /// Where the file was, if the view no longer shows it and did not remove it itself.
    pub(super) fn lost_link(&self, node: &Node<L>, visible: &VisibleDirs) -> Option<ParentLink<L>> {
        loop {
            let state = node.lock();
            let (links, version) = (Vec::from_iter(state.links.iter()), state.links.version());
            let is_set_aside = state.is_set_aside();
            drop(state);
            // A rename from outside adds a link, perhaps under a name that the layer hides.
            let shows_it = |link: &ParentLink<L>| {
                self.leads_to(node, link, links.len() > 1) && self.is_visible(link.parent.clone(), visible)
            };
            if !is_set_aside && links.iter().any(shows_it) {
                return None;
            }
            // A rename or removal through the view holds this lock until the links are true again.
            let state = node.lock();
            if state.links.version() == version {
                // A lookup that raced with such a removal can have put the link back.
                let is_lost = state.links.tombstone().is_none() && !state.is_stale();
                return links.into_iter().next().filter(|_| is_lost);
            }
        }
    }

    /// Adds `dir` if it is visible, which makes the check of whatever lies below it short.
    pub(super) fn note_if_visible(&self, dir: &Arc<Node<L>>, visible: &mut VisibleDirs) {
        if self.dirs_may_have_moved.load(Relaxed) && self.is_visible(Some(Arc::clone(dir)), visible) {
            visible.insert(dir.id);
        }
    }

    /// Returns once a conflict copy is durable, beside the `link` that the file has lost.
    pub(super) fn save(&self, node: &Node<L>, open: &OpenFile<L>, link: ParentLink<L>) -> Result<()> {
        open.exclusively(|| {
            // The file counts as modified until the copy is done, so that another thread's `fsync` waits for it.
            if node.lock().is_modified() {
                self.copy_to_nearest_dir(node, open, link)?;
                node.lock().note_saved();
            }
            Ok(())
        })
    }

    /// If the file's directory has gone too, the copy goes to the nearest one above.
    fn copy_to_nearest_dir(&self, node: &Node<L>, open: &OpenFile<L>, link: ParentLink<L>) -> Result<()> {
        let name = link
            .parent
            .clone()
            .and_then(|dir| DirRef::open(&self.sb, dir).ok()?.clear_name(&link.name).ok()?);
        let (name, file) = (name.unwrap_or_else(|| "file".into()), &open.backing().file);
        let is_visible = |dir: &Arc<Node<L>>| self.is_visible(Some(Arc::clone(dir)), &VisibleDirs::default());
        let visible = self.upwards_from(link.parent.clone()).filter(is_visible);
        for dir in visible.chain([Arc::clone(&self.sb.inodes.root)]) {
            let is_same_dir = link.parent.as_ref().is_some_and(|parent| Arc::ptr_eq(parent, &dir));
            let copy_into = |dir| copy::write(&self.sb, &dir, node, file, &name, is_same_dir);
            match DirRef::open(&self.sb, dir).and_then(copy_into) {
                Err(error) if is_gone(&error) => {}
                result => return result,
            }
        }
        Err(Errno::NOENT.into())
    }

    /// Whether the view still has a path to the directory, which a tool may have moved to its trash with all that is in it.
    fn is_visible(&self, dir: Option<Arc<Node<L>>>, visible: &VisibleDirs) -> bool {
        let is_in_place = |dir: Arc<Node<L>>| {
            let links = Vec::from_iter(dir.lock().links.iter());
            dir.id == NodeId::ROOT || links.iter().any(|link| self.leads_to(&dir, link, links.len() > 1))
        };
        !self.dirs_may_have_moved.load(Relaxed)
            || self.upwards_from(dir).take_while(|dir| !visible.contains(&dir.id)).all(is_in_place)
    }

    fn upwards_from(&self, dir: Option<Arc<Node<L>>>) -> impl Iterator<Item = Arc<Node<L>>> {
        // Renames from outside can leave the remembered links in a circle.
        std::iter::successors(dir, |dir| dir.parent()).take(self.sb.inodes.count())
    }

    /// Returns true unless the link is known to lead elsewhere or nowhere.
    fn leads_to(&self, node: &Node<L>, link: &ParentLink<L>, may_be_hidden: bool) -> bool {
        let look = || -> Result<bool> {
            let dir = DirRef::open(&self.sb, link.parent.clone().ok_or(Errno::STALE)?)?;
            Ok(dir.status_of(&link.name)?.is_some_and(|status| node.is(&status))
                && (!may_be_hidden || dir.clear_name(&link.name)?.is_some()))
        };
        look().unwrap_or_else(|error| !is_gone(&error))
    }
}

/// The node's open file, if it would need a copy if it were displaced.
pub(super) fn modified_file<L: Layer>(node: &Node<L>) -> Option<Arc<OpenFile<L>>> {
    let state = node.lock();
    state.open_file().filter(|_| state.is_modified()).cloned()
}

fn is_gone(error: &Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::STALE))
}
