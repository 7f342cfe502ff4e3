//! Modes, owners, sizes, times and link targets.

use std::io::Result;
use std::os::fd::AsFd;

use lowerfs::{Status, inode};
use rustix::fs::{Gid, Timespec, Uid};

use super::node::NodeId;
use super::{Access, Entry, Handle, Tree};
use crate::Layer;

#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub(crate) uid: Option<u32>,
    pub(crate) gid: Option<u32>,
    pub(crate) size: Option<u64>,
    /// A handle for writing. The kernel gives one with a size.
    pub(crate) handle: Option<Handle>,
    pub(crate) mode: Option<u32>,
    pub(crate) accessed: Option<Timespec>,
    pub(crate) modified: Option<Timespec>,
}

impl Changes {
    /// A write moves the modification time, and can cost a file its set-ID bits. The kernel orders a cut by itself.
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
    pub(crate) fn metadata(&self, id: NodeId) -> Result<Entry> {
        let node = self.node(id)?;
        let estimate = node.beliefs().and_then(|beliefs| beliefs.estimate());
        if let Some(status) = estimate.filter(|_| node.tombstone().is_none()) {
            return self.entry(&node, status);
        }
        self.send_gathered(&node);
        let status = match self.status(&node) {
            Ok(status) => status,
            Err(error) => return self.entry(&node, node.tombstone().ok_or(error)?),
        };
        self.check_unchanged(&node, &status)?;
        // That check may have just set the file aside.
        let status = if node.is_aside() { self.status(&node)? } else { status };
        if let Some(mut beliefs) = node.beliefs() {
            beliefs.saw(&status);
        }
        self.entry(&node, status)
    }

    pub(crate) fn change(&self, id: NodeId, changes: &Changes) -> Result<Entry> {
        if let Some(size) = changes.size {
            match changes.handle {
                Some(handle) => self.set_size((id, handle), size)?,
                None => self.truncate(id, size)?,
            }
        }
        let node = self.node(id)?;
        node.forget_estimate();
        self.send_gathered(&node);
        let fd = self.fd(&node)?;
        let uid = changes.uid.filter(|&uid| !self.stands_in_as_owner(&node, uid));
        if uid.is_some() || changes.gid.is_some() {
            let (uid, gid) = (uid.map(Uid::from_raw), changes.gid.map(Gid::from_raw));
            inode::set_owner(&fd, uid.map(Uid::as_raw), gid.map(Gid::as_raw))?;
        }
        if let Some(mode) = changes.mode {
            inode::set_mode(fd.as_fd(), mode)?;
        }
        if changes.accessed.is_some() || changes.modified.is_some() {
            let change = self.begin_change(&node, &fd)?;
            inode::set_times(fd.as_fd(), changes.accessed, changes.modified)?;
            return self.entry(&node, change.finish()?);
        }
        self.entry(&node, Status::of(fd.as_fd())?)
    }

    /// Works whether or not the file is open.
    pub(super) fn truncate(&self, id: NodeId, size: u64) -> Result<()> {
        self.open(id, Access::Write, None)?;
        let via = (id, Access::Write.into());
        let result =
            self.set_size(via, size).and_then(|()| if self.is_shared() { self.publish(via) } else { Ok(()) });
        self.close(id, Access::Write);
        result
    }

    pub(crate) fn read_link(&self, id: NodeId) -> Result<Vec<u8>> {
        let fd = self.fd(&self.node(id)?)?;
        let stored = inode::read_link(&fd)?;
        self.ask(|layer| layer.clear_target(&stored))
    }
}
