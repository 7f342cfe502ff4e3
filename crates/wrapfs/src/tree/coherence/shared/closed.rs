//! Syncs FUSE storage, whose daemon `syncfs` does not reach: each file that was written needs an `fsync` of its own.

use std::collections::{HashSet, VecDeque};
use std::io::Result;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lowerfs::{File, LowerFile, Widening, entry, inode};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::tree::{Node, Superblock};
use crate::{Layer, StoredName};

/// By then Linux has written a file out by itself: 30 seconds until its pages expire, 5 until the flusher runs, and 5
/// until the journal commits. This bounds both the list and the time that a sync takes.
const WRITEBACK_TIME: Duration = Duration::from_secs(40);

/// The files that were closed with unsynced changes.
pub(super) struct ClosedFiles<L: Layer> {
    sb: Arc<Superblock<L>>,
    /// The oldest is first. A leaf lock.
    files: Mutex<VecDeque<ClosedFile<L>>>,
}

struct ClosedFile<L: Layer> {
    closed_at: Instant,
    node: Weak<Node<L>>,
    /// The stored names from the file up to the root, for when the kernel has forgotten the node.
    names: Vec<StoredName>,
}

impl<L: Layer> ClosedFiles<L> {
    pub(super) fn new(sb: Arc<Superblock<L>>) -> Self {
        Self { sb, files: Mutex::default() }
    }

    pub(super) fn add(&self, node: &Arc<Node<L>>) {
        let first = node.lock().links.newest();
        let links = std::iter::successors(first, |link| link.parent.as_ref()?.lock().links.newest());
        // Renames from outside can leave the remembered links in a circle.
        let names = links.take(self.sb.inodes.count()).map(|link| link.name).collect();
        let mut files = self.files.lock();
        while files.pop_front_if(|file| file.closed_at.elapsed() > WRITEBACK_TIME).is_some() {}
        files.push_back(ClosedFile { closed_at: Instant::now(), node: Arc::downgrade(node), names });
    }

    /// Syncs the files and their directories.
    pub(super) fn sync(&self) -> Result<()> {
        let files = std::mem::take(&mut *self.files.lock());
        let (mut nodes, mut dirs) = (HashSet::new(), HashSet::new());
        // ntfs-3g and exfat-fuse flush the whole device for this, renames and deletions included.
        let mut result = Ok(inode::sync_dir(&self.sb.resolver.root_fd, Widening::Always)?);
        for file in files.iter().rev().take_while(|file| file.closed_at.elapsed() < WRITEBACK_TIME) {
            let Some((_, dir)) = file.names.split_first() else { continue };
            if nodes.insert(file.node.as_ptr()) {
                result = result.and(unless_gone(self.sync_file(file)));
            }
            if !dir.is_empty() && dirs.insert(dir) {
                let synced = self.open_path(dir).and_then(|dir| Ok(inode::sync_dir(dir, Widening::Always)?));
                result = result.and(unless_gone(synced));
            }
        }
        result
    }

    fn sync_file(&self, file: &ClosedFile<L>) -> Result<()> {
        let by_node = file.node.upgrade().and_then(|node| self.sb.resolver.fd(&node).ok());
        let path = by_node.map_or_else(|| self.open_path(&file.names), Ok)?;
        // Without O_NONBLOCK, a FIFO put in the file's place would hang the sync.
        let fd = inode::reopen(path, OFlags::RDONLY | OFlags::NONBLOCK, Widening::Always)?;
        File::new(fd, Widening::Always).sync(false)
    }

    fn open_path(&self, names: &[StoredName]) -> Result<Arc<OwnedFd>> {
        let root = Arc::clone(&self.sb.resolver.root_fd);
        names.iter().rev().try_fold(root, |dir, name| Ok(Arc::new(entry::open(dir, name, OFlags::PATH, 0)?)))
    }
}

/// An entry may have been deleted, replaced or made unreadable since, and some storage has no `fsync`.
fn unless_gone(result: Result<()>) -> Result<()> {
    const HARMLESS: [Errno; 7] =
        [Errno::NOENT, Errno::STALE, Errno::NOTDIR, Errno::LOOP, Errno::ACCESS, Errno::INVAL, Errno::NOTSUP];
    match result {
        Err(error) if Errno::from_io_error(&error).is_some_and(|errno| HARMLESS.contains(&errno)) => Ok(()),
        result => result,
    }
}
