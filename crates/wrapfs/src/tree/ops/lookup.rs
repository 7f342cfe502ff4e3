//! Turns lower inodes into nodes, counts the kernel's lookups of them, and lets them go.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use lowerfs::{Status, entry, is_one_inode};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::tree::{DirRef, Node, NodeAttrs, NodeId, Superblock, Tree};
use crate::{Layer, StoredName, sys};

/// How often a lookup tries to find an inode's node. Once is enough unless the inode keeps changing.
const ATTEMPTS: usize = 16;

impl<L: Layer> Tree<L> {
    /// Counts a lookup, if the entry exists.
    pub(crate) fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<Option<NodeAttrs>> {
        let (dir, stored) = DirRef::locate(&self.sb, parent, name)?;
        self.lookup_stored(&dir, &stored)
    }

    /// How long the kernel may cache that a lookup in `dir` found nothing.
    pub(crate) fn negative_ttl(&self, dir: NodeId) -> Duration {
        self.coherence.negative_ttl(dir)
    }

    /// Must precede a reply of `ESTALE`. The kernel then follows the path again, but only once. So that attempt must see the
    /// present entry, and the file that it finds must stay within reach wherever it is moved and deleted meanwhile.
    pub(crate) fn expect_retry(&self) {
        self.sb.inodes.note_stale_reply();
    }

    /// How many lookups of the node the kernel holds.
    pub(crate) fn lookups(&self, id: NodeId) -> u64 {
        self.sb.inodes.table().lookups(id)
    }

    /// Takes back lookups that the kernel never got.
    pub(crate) fn forget(&self, id: NodeId, lookups: u64) {
        self.release(id, lookups);
    }

    /// The kernel has evicted its inode, which had this many lookups. Any that are left are still on their way to it.
    pub(crate) fn evicted(&self, id: NodeId, lookups: u64) {
        if let Some((node, left @ 1..)) = self.release(id, lookups).filter(|_| lookups > 0) {
            self.coherence.evicted(&node, left);
        }
    }

    /// Counts a lookup, if the entry exists.
    pub(super) fn lookup_stored(&self, dir: &DirRef<'_, L>, name: &StoredName) -> Result<Option<NodeAttrs>> {
        let Some(status) = dir.status_of(name)? else {
            self.sb.inodes.table().unlinked((dir.node.id, name));
            return Ok(None);
        };
        let (node, status) = self.acquire(dir, name, status)?;
        self.describe(&node, status).inspect_err(|_| self.forget(node.id, 1)).map(Some)
    }

    /// Counts a lookup of the inode that was just seen under `name`, and returns its node and latest status.
    pub(super) fn acquire(
        &self,
        dir: &DirRef<'_, L>,
        name: &StoredName,
        mut status: Status,
    ) -> Result<(Arc<Node<L>>, Status)> {
        let inodes = &self.sb.inodes;
        for _ in 0..ATTEMPTS {
            let Some(node) = identify(&self.sb, dir, name, &status)? else {
                status = dir.status_of(name)?.ok_or(Errno::NOENT)?;
                continue;
            };
            // A lower directory that is mounted inside itself would make the tree a circle.
            if node.id == NodeId::ROOT {
                return Err(Errno::LOOP.into());
            }
            if node.is(&status) {
                node.lock().links.add(&dir.node, name);
                if let Some(status) = self.coherence.confirm_lookup(&node, status) {
                    self.keep_pinned(&node);
                    return Ok((node, status));
                }
            }
            // Either the node or `status` is out of date, and a second look tells which.
            let again = dir.status_of(name);
            if node.check_not_stale().is_err() {
                // It may have been entered under this name just as it became stale.
                inodes.table().detach(&node);
            } else if matches!(&again, Ok(Some(again)) if again.identity == node.identity && !node.is(again))
            {
                inodes.mark_stale(&node, &mut node.lock());
            }
            self.forget(node.id, 1);
            status = again?.ok_or(Errno::NOENT)?;
        }
        Err(Errno::STALE.into())
    }

    /// Returns the node and its lookups that are left. Once none is, `id` may already be another node's.
    fn release(&self, id: NodeId, lookups: u64) -> Option<(Arc<Node<L>>, u64)> {
        let released = self.release_alone(id, lookups);
        if let Some((node, 0)) = &released {
            // This is a loop, since a tree can be deeper than the stack.
            let mut pins = self.note_forgotten(node);
            while let Some(dir) = pins.pop() {
                if let Some((dir, 0)) = self.release_alone(dir, 1) {
                    pins.extend(self.note_forgotten(&dir));
                }
            }
        }
        released
    }

    /// The same, but it leaves the directories that the node has [pinned](super::export).
    fn release_alone(&self, id: NodeId, lookups: u64) -> Option<(Arc<Node<L>>, u64)> {
        let mut table = self.sb.inodes.table();
        let (node, left) = table.release(id, lookups)?;
        let has_shrunk = table.shrink_if_sparse();
        drop(table);
        if left == 0 {
            self.coherence.forgotten(&node);
            if let Some(fd) = node.lock().links.release_fd() {
                // With the backlog full, this closes it at once.
                let _ = self.reaper.0.try_send(fd);
            }
        }
        if has_shrunk {
            sys::process::return_free_memory();
        }
        Some((node, left))
    }
}

/// The node of the inode that was just seen under `name`, with a lookup counted. `None` asks for a second look,
/// since the name or the node has gone meanwhile.
///
/// Network and FUSE storage can give two files one number, and one directory another number later. So a node is known by its
/// parent and name, and an entry elsewhere joins it only if the kernel has one lower inode for both. That is asked only
/// when numbers collide or change, so ordinary lookups cost no further call.
fn identify<L: Layer>(
    sb: &Superblock<L>,
    dir: &DirRef<'_, L>,
    name: &StoredName,
    status: &Status,
) -> Result<Option<Arc<Node<L>>>> {
    let key = (dir.node.id, name);
    let mut table = sb.inodes.table();
    if !table.goes_by_name() {
        return Ok(Some(table.acquire(status)));
    }
    let mut compared: Vec<Arc<Node<L>>> = Vec::new();
    let mut needs_own_number = false;
    loop {
        if let Some(node) = table.find_at(key, status).filter(|node| node.is(status)) {
            return Ok(table.acquire_again(&node).then_some(node));
        }
        // Another thread may have just made the node for another of its hard links, so this is asked in each round.
        let mut candidates = table.candidates(key, status);
        candidates.retain(|node| !compared.iter().any(|other| Arc::ptr_eq(node, other)));
        if candidates.is_empty() || needs_own_number {
            return Ok(Some(table.acquire_new(key, status, needs_own_number)));
        }
        drop(table);

        let entry = match sb.resolver.retry_on_emfile(|| entry::open(dir, name, OFlags::PATH, 0)) {
            Err(Errno::NOENT) => return Ok(None),
            opened => opened?,
        };
        if Status::of(&entry)?.identity != status.identity {
            return Ok(None);
        }
        for node in &candidates {
            // A node that cannot be reached has been renamed or deleted from outside.
            let Ok(fd) = sb.resolver.fd(node) else { continue };
            // In doubt they count as two files, which is no worse than two machines with one file.
            if node.is(status) && is_one_inode(fd.as_fd(), entry.as_fd()) == Some(true) {
                return Ok(sb.inodes.table().acquire_as(key, status, node).then(|| Arc::clone(node)));
            }
            // Programs know hard links by their common number, so that is never replaced.
            if node.identity == status.identity && (status.kind.is_dir() || status.links <= 1) {
                needs_own_number = true;
                break;
            }
        }
        // Closing it can take a round trip, which must not happen under the table's lock.
        drop(entry);
        compared.extend(candidates);
        table = sb.inodes.table();
    }
}

/// How many descriptors may wait.
const BACKLOG: usize = 48;
/// Closing in batches saves a wake-up for each.
const BATCH_TIME: Duration = Duration::from_millis(2);

/// Closes deleted files on a thread of its own. The last close is what frees a file, which costs the lower file system more
/// than the unlink did, and no program is waiting for it.
pub(crate) struct Reaper(SyncSender<Arc<OwnedFd>>);

impl Reaper {
    pub(crate) fn start() -> Result<Self> {
        let (sender, waiting) = sync_channel(BACKLOG);
        sys::thread::spawn("reaper", move || {
            while let Ok(first) = waiting.recv() {
                drop(first);
                // While descriptors keep coming, only its timer wakes this thread. A wake-up from the thread that serves
                // requests would bring it to that thread's core, and push the caller off.
                while {
                    thread::sleep(BATCH_TIME);
                    waiting.try_iter().count() > 0
                } {}
            }
        })?;
        Ok(Self(sender))
    }
}
