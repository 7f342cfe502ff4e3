//! Creates entries. The lower file system masks their modes by the calling thread's umask, or by a default ACL.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Status, entry};
use rustix::fs::{FileType, OFlags};

use crate::tree::{DirRef, HandleId, Node, NodeAttrs, NodeId, Tree};
use crate::{Layer, StoredName};

#[derive(Clone, Copy)]
pub(crate) enum NewNode<'a> {
    Dir {
        mode: u32,
    },
    /// Anything that `mknod` makes. `mode` includes the file type.
    Special {
        mode: u32,
        device: u64,
    },
    Symlink {
        target: &'a [u8],
    },
    HardLink {
        to: NodeId,
    },
}

impl<L: Layer> Tree<L> {
    /// Counts a lookup.
    pub(crate) fn make(&self, parent: NodeId, name: &OsStr, new: NewNode<'_>) -> Result<NodeAttrs> {
        let (dir, stored) = DirRef::locate(&self.sb, parent, name)?;
        dir.creating(name, &stored, || {
            Ok(match new {
                NewNode::Dir { mode } => entry::mkdir(&dir, &stored, mode),
                NewNode::Special { mode, device } => {
                    entry::mknod(&dir, &stored, FileType::from_raw_mode(mode), mode, device)
                }
                NewNode::Symlink { target } => {
                    entry::symlink(&dir, &stored, &self.sb.layer.call(|layer| layer.stored_target(target))?)
                }
                NewNode::HardLink { to } => {
                    entry::link(&dir, &stored, self.sb.resolver.fd(&self.sb.inodes.live(to)?)?)
                }
            }?)
        })?;
        dir.node.forget_cached_status();
        self.sb.inodes.table().unlinked((parent, &stored));
        let is_dir = matches!(new, NewNode::Dir { .. });
        let acquire = || {
            let status = Status::at(dir.as_fd(), &stored)?;
            if !matches!(new, NewNode::HardLink { .. }) {
                self.sb.inodes.table().note_created(&status);
            }
            self.acquire(&dir, &stored, status)
        };
        let (node, status) = acquire().inspect_err(|_| {
            // A directory that the layer never furnished may be of no use.
            let _ = is_dir.then(|| self.remove_entry(&dir, &stored, FileType::Directory));
        })?;
        dir.note_created(&status);
        let status = if is_dir { self.furnish(&node) } else { Ok(status) };
        status
            .and_then(|status| self.describe(&node, status))
            .inspect_err(|_| self.undo(&dir, &stored, &node))
    }

    /// Creates a regular file that must not exist, and opens it. Counts a lookup.
    pub(crate) fn create(
        &self,
        parent: NodeId,
        name: &OsStr,
        mode: u32,
        handle: impl Into<HandleId>,
    ) -> Result<NodeAttrs> {
        let (dir, stored) = DirRef::locate(&self.sb, parent, name)?;
        let resolver = &self.sb.resolver;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let fd = dir.creating(name, &stored, || {
            let fd = resolver.retry_on_emfile(|| entry::open(&dir, &stored, flags, mode))?;
            Ok(resolver.unreserved(fd).inspect_err(|_| _ = entry::unlink(&dir, &stored))?)
        })?;
        let status = Status::of(&fd)?;
        self.owners.note_created(&status);
        dir.note_created(&status);
        let mut table = self.sb.inodes.table();
        table.unlinked((parent, &stored));
        table.note_created(&status);
        drop(table);
        let node = self.acquire(&dir, &stored, status)?.0;
        self.open_created(&node, fd, status, handle.into()).inspect_err(|_| self.undo(&dir, &stored, &node))
    }

    /// Creates and opens a file without a name, as `O_TMPFILE` does. Counts a lookup.
    pub(crate) fn create_unnamed(&self, parent: NodeId, mode: u32, handle: HandleId) -> Result<NodeAttrs> {
        let (inodes, resolver) = (&self.sb.inodes, &self.sb.resolver);
        let dir = resolver.fd(&inodes.live(parent)?)?;
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let fd =
            resolver.unreserved(resolver.retry_on_emfile(|| entry::create_unnamed(&dir, flags, mode))?)?;
        let status = Status::of(&fd)?;
        // The kernel may still hold a node of an earlier inode with this number.
        let earlier = inodes.table().find(status.identity);
        if let Some(earlier) = earlier {
            inodes.mark_stale(&earlier, &mut earlier.lock());
        }
        inodes.table().note_created(&status);
        let node = inodes.table().acquire(&status);
        self.open_created(&node, fd, status, handle).inspect_err(|_| self.forget(node.id, 1))
    }

    fn open_created(
        &self,
        node: &Arc<Node<L>>,
        fd: OwnedFd,
        status: Status,
        handle: HandleId,
    ) -> Result<NodeAttrs> {
        self.coherence.open_created(node, handle, fd);
        self.describe(node, status).inspect_err(|_| self.close(node.id, handle))
    }

    /// The kernel holds the parent's inode lock until MKDIR is answered, so nobody looks inside yet.
    fn furnish(&self, node: &Arc<Node<L>>) -> Result<Status> {
        let dir = DirRef::open(&self.sb, Arc::clone(node))?;
        self.coherence.furnish(&dir)?;
        Ok(Status::of(&dir)?)
    }

    /// Removes an entry that the layer failed to finish. The kernel keeps its negative dentry.
    fn undo(&self, dir: &DirRef<'_, L>, stored: &StoredName, node: &Node<L>) {
        // The first error is the one to report.
        let _ = if node.kind.is_dir() {
            self.rmdir_stored(dir, stored)
        } else {
            self.remove_entry(dir, stored, node.kind)
        };
        self.forget(node.id, 1);
    }
}
