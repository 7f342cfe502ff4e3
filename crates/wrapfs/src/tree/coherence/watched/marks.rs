//! The fanotify group, with a mark on each directory that the kernel knows.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use lowerfs::fanotify::{self, WatchId};
use lowerfs::storage;
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::Layer;
use crate::tree::coherence::coverage::UnwatchedReason::{self, Refused, Remote};
use crate::tree::coherence::coverage::WatchCoverage;
use crate::tree::{Node, Superblock};

pub(crate) struct Marks<L: Layer> {
    sb: Arc<Superblock<L>>,
    pub(super) group: OwnedFd,
    /// Marks are added and removed under this. A leaf lock.
    dirs: Mutex<HashMap<WatchId, Weak<Node<L>>>>,
    /// Why the latest directory that could not be watched could not. A leaf lock.
    latest_refusal: Mutex<Option<UnwatchedReason>>,
}

impl<L: Layer> Marks<L> {
    /// Fails unless the root can be watched.
    pub(crate) fn new(sb: Arc<Superblock<L>>) -> Result<Self, UnwatchedReason> {
        let group = fanotify::new_group().map_err(Refused)?;
        let marks = Self { sb, group, dirs: Mutex::default(), latest_refusal: Mutex::default() };
        marks.add(&marks.sb.inodes.root).map(|()| marks)
    }

    pub(super) fn dir(&self, id: WatchId) -> Option<Arc<Node<L>>> {
        self.dirs.lock().get(&id).and_then(Weak::upgrade)
    }

    /// Returns whether the directory is watched now.
    pub(super) fn watch(&self, dir: &Arc<Node<L>>) -> bool {
        let Err(why) = self.add(dir) else { return true };
        // A directory that cannot be read, or has just gone, is nothing to report.
        let is_usual = matches!(why, Refused(Errno::ACCESS | Errno::NOENT | Errno::STALE));
        if !is_usual && self.latest_refusal.lock().replace(why) != Some(why) {
            tracing::warn!("some folders are not watched, and so are slower, because {why}");
        }
        false
    }

    pub(super) fn unwatch(&self, node: &Arc<Node<L>>) {
        let Some(id) = node.dir().and_then(|dir| dir.watch_id()) else { return };
        let fd = self.sb.resolver.fd(node);
        let mut dirs = self.dirs.lock();
        // A newer node for the same directory may have taken the mark over.
        if dirs.get(&id).is_some_and(|current| current.as_ptr() == Arc::as_ptr(node)) {
            dirs.remove(&id);
            if dirs.len() < dirs.capacity() / 8 {
                dirs.shrink_to_fit();
            }
            // A mark that stays behind costs only events that are ignored.
            let _ = fd.and_then(|fd| fanotify::remove(self.group.as_fd(), fd.as_fd()));
        }
    }

    /// This counts only the directories that the kernel knows.
    pub(super) fn coverage(&self) -> WatchCoverage {
        let Some(why) = *self.latest_refusal.lock() else { return WatchCoverage::All };
        match self.sb.inodes.all_live().filter(|node| node.kind.is_dir() && !node.is_watched()).count() {
            0 => WatchCoverage::All,
            folders => WatchCoverage::AllBut { folders, why },
        }
    }

    fn add(&self, node: &Arc<Node<L>>) -> Result<(), UnwatchedReason> {
        let state = node.dir().ok_or(Refused(Errno::NOTDIR))?;
        let fd = self.sb.resolver.fd(node).map_err(Refused)?;
        if node.identity.device != self.sb.inodes.root.identity.device
            && storage::is_remote(fd.as_fd()).map_err(Refused)?
        {
            return Err(Remote);
        }
        let id = WatchId::of(fd.as_fd()).map_err(Refused)?;
        let mut dirs = self.dirs.lock();
        // File handles can repeat across devices, and an event must have one directory to go to.
        if dirs.get(&id).and_then(Weak::upgrade).is_some_and(|other| other.identity != node.identity) {
            return Err(Refused(Errno::EXIST));
        }
        fanotify::add(self.group.as_fd(), fd.as_fd()).map_err(Refused)?;
        dirs.insert(id, Arc::downgrade(node));
        drop(dirs);
        state.set_watched(id);
        Ok(())
    }
}
