//! The operations on modes, owners, sizes, times and link targets.

use std::io::Result;
use std::sync::Arc;
use std::time::Duration;

use lowerfs::{Status, inode};
use rustix::fs::{FileType, Timespec};

use crate::Layer;
use crate::tree::{HandleId, Node, NodeId, Tree};

/// A node as programs see it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeAttrs {
    pub(crate) id: NodeId,
    pub(crate) generation: u32,
    pub(crate) inode: u64,
    /// It has the clear size, and the [owner that is shown](super::owners).
    pub(crate) status: Status,
    /// How long the kernel may cache a dentry that leads to the node.
    pub(crate) entry_ttl: Duration,
    pub(crate) attr_ttl: Duration,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct AttrChanges {
    pub(crate) uid: Option<u32>,
    pub(crate) gid: Option<u32>,
    pub(crate) size: Option<u64>,
    /// A handle for writing. The kernel gives one with the size of an `ftruncate`.
    pub(crate) handle: Option<HandleId>,
    pub(crate) mode: Option<u32>,
    pub(crate) accessed: Option<Timespec>,
    pub(crate) modified: Option<Timespec>,
}

impl AttrChanges {
    /// A write moves the mtime, and can cost a file its set-ID bits. The kernel itself orders writes before a truncation.
    pub(crate) fn is_undone_by_a_write(&self) -> bool {
        self.size.is_none() && (self.modified.is_some() || self.mode.is_some_and(|mode| mode & 0o6000 != 0))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.uid.or(self.gid).or(self.mode).is_none()
            && self.size.is_none()
            && self.accessed.or(self.modified).is_none()
    }
}

impl<L: Layer> Tree<L> {
    pub(crate) fn getattr(&self, id: NodeId) -> Result<NodeAttrs> {
        let node = self.sb.inodes.live(id)?;
        let estimate = node.dir_cache().and_then(|cache| cache.estimated_status());
        if let Some(status) = estimate.filter(|_| node.tombstone().is_none()) {
            return self.describe(&node, status);
        }
        self.coherence.send_buffered(&node);
        let status = match self.sb.resolver.status(&node) {
            Ok(status) => status,
            Err(error) => return self.describe(&node, node.tombstone().ok_or(error)?),
        };
        self.coherence.check_unchanged(&node, &status)?;
        // That check may have just set the file aside.
        let status = if node.is_set_aside() { self.sb.resolver.status(&node)? } else { status };
        if let Some(mut cache) = node.dir_cache() {
            cache.set_status(&status);
        }
        self.describe(&node, status)
    }

    pub(crate) fn setattr(&self, id: NodeId, changes: &AttrChanges) -> Result<NodeAttrs> {
        match (changes.size, changes.handle) {
            (Some(size), Some(handle)) => self.set_size((id, handle), size)?,
            (Some(size), None) => self.truncate(id, size)?,
            (None, _) => {}
        }
        let node = self.sb.inodes.live(id)?;
        node.forget_cached_status();
        self.coherence.send_buffered(&node);
        let fd = self.sb.resolver.fd(&node)?;
        let uid = changes.uid.filter(|&uid| !self.stands_in_as_owner(&node, uid));
        if uid.is_some() || changes.gid.is_some() {
            inode::set_owner(&fd, uid, changes.gid)?;
        }
        if let Some(mode) = changes.mode {
            inode::set_mode(&fd, mode)?;
        }
        let mut own_change = None;
        if changes.accessed.is_some() || changes.modified.is_some() {
            own_change = self.coherence.begin_change(&node, &fd)?;
            inode::set_times(&fd, changes.accessed, changes.modified)?;
        }
        self.describe(&node, own_change.map_or_else(|| Status::of(&fd), |change| change.finish())?)
    }

    pub(crate) fn read_link(&self, id: NodeId) -> Result<Vec<u8>> {
        let stored = inode::read_link(self.sb.resolver.fd(&self.sb.inodes.live(id)?)?)?;
        self.sb.layer.call(|layer| layer.clear_target(&stored))
    }

    /// Gives the node's attributes a TTL of zero: a file's until its last close, and a directory's for good.
    pub(crate) fn make_volatile(&self, id: NodeId) {
        if let Ok(node) = self.sb.inodes.live(id) {
            node.lock().make_volatile();
        }
    }

    /// Turns the status of the node's lower inode into what programs see.
    pub(super) fn describe(&self, node: &Arc<Node<L>>, mut status: Status) -> Result<NodeAttrs> {
        // Given a size from before writes that it has made, the kernel would take the file to be shorter.
        if let Some(current) = self.coherence.send_buffered(node).and_then(|fd| Status::of(fd).ok()) {
            status = current;
        }
        match status.kind {
            FileType::RegularFile => {
                status.size = self.sb.layer.call(|layer| Ok(layer.clear_size(status.size)))?
            }
            FileType::Symlink => {
                status.size = self.sb.layer.call(|layer| Ok(layer.clear_target_len(status.size)))?
            }
            _ => {}
        }
        status.uid = self.shown_owner(node, &status);
        let state = node.lock();
        // A mapping may hold data that has not been written back. `tar --sparse` and others take a file
        // without blocks to be one hole, and would skip it.
        if state.has_writers() && status.size > 0 {
            status.blocks = status.blocks.max(1);
        }
        let entry_ttl = self.coherence.ttl(node, &state);
        let attr_ttl = if state.is_volatile() { Duration::ZERO } else { entry_ttl };
        Ok(NodeAttrs {
            id: node.id,
            generation: node.generation,
            inode: self.sb.inodes.number_of(node),
            status,
            entry_ttl,
            attr_ttl,
        })
    }
}
