//! Makes new entries. Modes are masked by the calling thread's umask, or by a default ACL.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Status, entry, retry};
use rustix::fs::{AtFlags, FileType, OFlags};

use super::folder::Folder;
use super::node::{Node, NodeId};
use super::{Access, Entry, Handle, Tree};
use crate::{Layer, StoredName};

#[derive(Clone, Copy)]
pub(crate) enum NewEntry<'a> {
    Folder {
        mode: u32,
    },
    /// Anything that `mknod` makes. `mode` includes the kind.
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
    pub(crate) fn make(&self, parent: NodeId, name: &OsStr, new: NewEntry<'_>) -> Result<Entry> {
        let (folder, stored) = self.locate(parent, name)?;
        folder.creating(name, &stored, || {
            Ok(match new {
                NewEntry::Folder { mode } => entry::mkdir(&folder, &stored, mode),
                NewEntry::Special { mode, device } => {
                    entry::mknod(&folder, &stored, FileType::from_raw_mode(mode), mode, device)
                }
                NewEntry::Symlink { target } => {
                    let target = self.ask(|layer| layer.stored_target(target))?;
                    entry::symlink(&folder, &stored, &target)
                }
                NewEntry::HardLink { to } => {
                    let fd = self.fd(&self.node(to)?)?;
                    entry::link(&folder, &stored, fd)
                }
            }?)
        })?;
        folder.node.forget_estimate();
        self.table.lock().vacate((parent, &stored));
        let is_folder = matches!(new, NewEntry::Folder { .. });
        let adopt = || self.adopt(&folder, &stored, Status::at(folder.as_fd(), &stored)?);
        let (node, status) = adopt().inspect_err(|_| {
            // A folder that was never furnished may be of no use.
            let _ = is_folder.then(|| self.remove(&folder, &stored, AtFlags::REMOVEDIR));
        })?;
        if let Some(mut beliefs) = folder.node.beliefs() {
            beliefs.grew(&status);
        }
        let status = if is_folder { self.furnish(&node) } else { Ok(status) };
        status
            .and_then(|status| self.entry(&node, status))
            .inspect_err(|_| self.undo(&folder, &stored, &node))
    }

    /// Removes an entry that the layer failed to finish. The kernel goes on taking it for absent.
    fn undo(&self, folder: &Folder<'_, L>, stored: &StoredName, node: &Node<L>) {
        // The first error is the one to report.
        let _ = match node.kind {
            FileType::Directory => self.remove_stored_folder(folder, stored),
            _ => self.remove(folder, stored, AtFlags::empty()),
        };
        self.forget(node.id, 1);
    }

    /// The kernel holds the parent's lock until `mkdir` is answered, so nobody looks inside yet.
    fn furnish(&self, node: &Arc<Node<L>>) -> Result<Status> {
        let folder = self.folder(Arc::clone(node))?;
        if self.is_shared() {
            folder.assume_entries(Vec::new());
        }
        folder.ask(|layer, state| layer.furnish_folder(state, &folder))?;
        if self.is_shared() {
            // A layer that must list a folder before it names an entry can do that for nothing now.
            let _ = folder.ask(|layer, state| layer.stored_name(state, &folder, "first".as_ref()));
        }
        Ok(Status::of(folder.as_fd())?)
    }

    /// Creates a regular file that must not exist, and opens it. Counts a lookup.
    pub(crate) fn create(
        &self,
        parent: NodeId,
        name: &OsStr,
        mode: u32,
        handle: impl Into<Handle>,
    ) -> Result<Entry> {
        let (folder, stored) = self.locate(parent, name)?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | self.atime_flag;
        let fd = folder.creating(name, &stored, || {
            let fd = self.making_room(|| entry::open(folder.as_fd(), &stored, flags, mode))?;
            let remove = || entry::unlink(&folder, &stored);
            Ok(self.unreserved(fd).inspect_err(|_| _ = retry(remove))?)
        })?;
        let status = Status::of(fd.as_fd())?;
        self.owners.created(&status);
        if let Some(mut beliefs) = folder.node.beliefs() {
            beliefs.grew(&status);
        }
        self.table.lock().vacate((parent, &stored));
        let node = self.adopt(&folder, &stored, status)?.0;
        self.open_new(&node, fd, status, handle.into()).inspect_err(|_| self.undo(&folder, &stored, &node))
    }

    /// Creates and opens a file without a name, as `O_TMPFILE` does. Counts a lookup.
    pub(crate) fn create_unnamed(
        &self,
        parent: NodeId,
        mode: u32,
        handle: impl Into<Handle>,
    ) -> Result<Entry> {
        let folder = self.fd(&self.node(parent)?)?;
        let flags = OFlags::RDWR | OFlags::CLOEXEC | self.atime_flag;
        let fd = self.making_room(|| entry::create_unnamed(&folder, flags, mode))?;
        let fd = self.unreserved(fd)?;
        let status = Status::of(fd.as_fd())?;
        let earlier = self.table.lock().find(status.identity);
        if let Some(earlier) = earlier {
            self.retire(&earlier, &mut earlier.state.lock());
        }
        let node = self.table.lock().acquire(&status);
        self.open_new(&node, fd, status, handle.into()).inspect_err(|_| self.forget(node.id, 1))
    }

    fn open_new(&self, node: &Arc<Node<L>>, fd: OwnedFd, status: Status, handle: Handle) -> Result<Entry> {
        self.forbid_deferred_close(fd.as_fd());
        self.add_handle(node, handle, Some((fd, Access::Write, 0)));
        self.opened(node, 0, None);
        self.begin_shadow(node, 0);
        self.entry(node, status).inspect_err(|_| self.close(node.id, handle))
    }
}
