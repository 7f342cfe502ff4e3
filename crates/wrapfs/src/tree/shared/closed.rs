//! Syncs FUSE storage, whose daemon `syncfs` does not reach: each file that was written needs an `fsync` of its own.

use std::collections::{HashSet, VecDeque};
use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lowerfs::{Widening, entry, inode, retry};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::tree::node::Node;
use crate::tree::{Tree, errno};
use crate::{Layer, StoredName};

/// By then Linux has written a file out by itself: 30 seconds until its pages expire, 5 until the flusher runs, and 5
/// until the journal commits. This bounds both the list and the time that a sync takes.
const WRITEBACK_TIME: Duration = Duration::from_secs(40);

/// The files that were closed with unsynced changes, oldest first.
pub(super) type ClosedFiles<L> = Mutex<VecDeque<Closed<L>>>;

pub(super) struct Closed<L: Layer> {
    when: Instant,
    node: Weak<Node<L>>,
    /// From the file's stored name up to the root, for when the kernel has forgotten the node.
    names: Vec<StoredName>,
}

impl<L: Layer> Tree<L> {
    pub(super) fn note_closed(&self, node: &Arc<Node<L>>) {
        let Some(closed) = self.shared_mode.as_ref().and_then(|mode| mode.closed.as_ref()) else { return };
        let link = |node: &Node<L>| {
            node.state.lock().links().last().map(|it| (it.parent.upgrade(), it.name.clone()))
        };
        let links = std::iter::successors(link(node), |(parent, _)| link(parent.as_ref()?));
        // Renames from outside can leave the remembered links in a circle.
        let names = links.take(self.node_count()).map(|(_, name)| name).collect();
        let mut closed = closed.lock();
        while closed.pop_front_if(|file| file.when.elapsed() > WRITEBACK_TIME).is_some() {}
        closed.push_back(Closed { when: Instant::now(), node: Arc::downgrade(node), names });
    }

    /// Makes durable what `syncfs` leaves out in shared mode. What open files have lost goes on record.
    pub(in crate::tree) fn sync_shared(&self) -> Result<()> {
        let Some(mode) = &self.shared_mode else { return Ok(()) };
        let open = self.open_for_writing().into_iter().flat_map(|id| self.shared_file(id));
        open.for_each(|file| file.sync_writers());
        mode.closed.as_ref().map_or(Ok(()), |closed| self.sync_closed(closed))
    }

    fn sync_closed(&self, closed: &ClosedFiles<L>) -> Result<()> {
        let files = std::mem::take(&mut *closed.lock());
        let (mut nodes, mut folders) = (HashSet::new(), HashSet::new());
        // ntfs-3g and exfat-fuse flush the whole device for this, renames and deletions included.
        let mut result = unless_gone(Ok(inode::sync_dir(self.root_fd.as_fd(), Widening::Always)?));
        for file in files.iter().rev().take_while(|file| file.when.elapsed() < WRITEBACK_TIME) {
            let Some((_, folder)) = file.names.split_first() else { continue };
            if nodes.insert(file.node.as_ptr()) {
                result = result.and(unless_gone(self.sync_file(file)));
            }
            if !folder.is_empty() && folders.insert(folder) {
                result = result.and(unless_gone(
                    self.follow(folder).and_then(|it| Ok(inode::sync_dir(it.as_fd(), Widening::Always)?)),
                ));
            }
        }
        result
    }

    fn sync_file(&self, file: &Closed<L>) -> Result<()> {
        let by_node = file.node.upgrade().and_then(|node| self.fd(&node).ok());
        let path = by_node.map_or_else(|| self.follow(&file.names), Ok)?;
        // Without NONBLOCK, a FIFO put in the file's place would hang the sync.
        let file = inode::reopen(path.as_fd(), OFlags::RDONLY | OFlags::NONBLOCK, Widening::Always)?;
        Ok(retry(|| rustix::fs::fsync(&file))?)
    }

    fn follow(&self, names: &[StoredName]) -> Result<Arc<OwnedFd>> {
        names.iter().rev().try_fold(Arc::clone(&self.root_fd), |folder, name| {
            Ok(Arc::new(entry::open(folder.as_fd(), name, OFlags::PATH, 0)?))
        })
    }
}

/// An entry may have been deleted, replaced or shut to us since, and some storage has no `fsync`.
fn unless_gone(result: Result<()>) -> Result<()> {
    const EXCUSES: [Errno; 7] =
        [Errno::NOENT, Errno::STALE, Errno::NOTDIR, Errno::LOOP, Errno::ACCESS, Errno::INVAL, Errno::NOTSUP];
    result.or_else(
        |error| if errno(&error).is_some_and(|it| EXCUSES.contains(&it)) { Ok(()) } else { Err(error) },
    )
}
