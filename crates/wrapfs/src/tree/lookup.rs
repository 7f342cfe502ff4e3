//! Turns lower inodes into nodes, and lets them go.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;

use lowerfs::Status;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::folder::Folder;
use super::node::{Node, NodeId};
use super::{Tree, table};
use crate::{Layer, StoredName, sys};

/// A node as programs see it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) id: NodeId,
    pub(crate) inode: u64,
    /// With the clear size, and the [owner that is shown](super::owners).
    pub(crate) status: Status,
    /// Whether a change from outside would be heard of, so that this may be cached for long.
    pub(crate) watched: bool,
    /// Whether the kernel must ask for the attributes at every use.
    pub(crate) volatile: bool,
}

impl<L: Layer> Tree<L> {
    /// Counts a lookup, if the entry exists.
    pub(crate) fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<Option<Entry>> {
        let (folder, stored) = self.locate(parent, name)?;
        self.entry_at(&folder, &stored)
    }

    pub(crate) fn forget(&self, id: NodeId, lookups: u64) {
        self.release(id, lookups);
    }

    /// Returns the node and its lookups that are left. Once none is, `id` may already be another node's.
    pub(super) fn release(&self, id: NodeId, lookups: u64) -> Option<(Arc<Node<L>>, u64)> {
        let mut table = self.table.lock();
        let (node, left) = table.release(id, lookups)?;
        let has_shrunk = table.take_shrinkage();
        drop(table);
        if left == 0 {
            self.stop_watching(&node);
            let mut state = node.state.lock();
            if let Some(fd) = state.held.take().filter(|_| state.links().is_empty()) {
                self.reaper.close(fd);
            }
        }
        if has_shrunk {
            self.watched.lock().shrink_to_fit();
            sys::process::return_free_memory();
        }
        Some((node, left))
    }

    /// How many lookups of the node the kernel holds.
    pub(crate) fn lookups(&self, id: NodeId) -> u64 {
        self.table.lock().lookups(id)
    }

    /// Makes the node [volatile](Entry::volatile): a file until its last close, a folder for good.
    pub(crate) fn make_volatile(&self, id: NodeId) {
        if let Ok(node) = self.node(id) {
            node.state.lock().volatile = true;
        }
    }

    pub(crate) fn is_watched(&self, folder: NodeId) -> bool {
        self.table.lock().get(folder).is_some_and(|node| node.is_watched())
    }

    /// Counts a lookup, if the entry exists.
    pub(super) fn entry_at(&self, folder: &Folder<'_, L>, name: &StoredName) -> Result<Option<Entry>> {
        let Some(status) = folder.status_of(name)? else {
            self.table.lock().vacate((folder.node.id, name));
            return Ok(None);
        };
        let (node, status) = self.adopt(folder, name, status)?;
        self.entry(&node, status).inspect_err(|_| self.forget(node.id, 1)).map(Some)
    }

    /// Counts a lookup of the inode that was just seen under `name`.
    pub(super) fn adopt(
        &self,
        folder: &Folder<'_, L>,
        name: &StoredName,
        mut status: Status,
    ) -> Result<(Arc<Node<L>>, Status)> {
        // One round is enough unless the inode keeps changing under us.
        const ATTEMPTS: usize = 16;
        for _ in 0..ATTEMPTS {
            let Some(node) = self.identify(folder, name, &status)? else {
                status = folder.status_of(name)?.ok_or(Errno::NOENT)?;
                continue;
            };
            // A lower folder that is mounted inside itself would make the tree a circle.
            if node.id == NodeId::ROOT {
                return Err(Errno::LOOP.into());
            }
            if node.is(&status) {
                node.state.lock().add_link(&folder.node, name);
                if node.folder.is_some() && !node.is_watched() && self.start_watching(&node) {
                    // It may have changed before the watch began.
                    status = self.status(&node).unwrap_or(status);
                }
                if self.check_unchanged(&node, &status).is_ok() && !node.is_aside() {
                    self.count_told(&node, &status);
                    return Ok((node, status));
                }
            }
            // Either the node or `status` is out of date, and a second look tells which.
            let again = folder.status_of(name);
            // A retired node may have been given a place just as it lost its last.
            if node.state.lock().retired {
                self.table.lock().detach(&node);
            } else if matches!(&again, Ok(Some(again)) if again.identity == node.identity && !node.is(again))
            {
                self.retire(&node, &mut node.state.lock());
            }
            self.forget(node.id, 1);
            status = again?.ok_or(Errno::NOENT)?;
        }
        Err(Errno::STALE.into())
    }

    pub(super) fn entry(&self, node: &Arc<Node<L>>, mut status: Status) -> Result<Entry> {
        // Told a size from before writes that it has made, the kernel would take the file to be shorter.
        if let Some(current) = self.send_gathered(node).and_then(|fd| Status::of(fd.as_fd()).ok()) {
            status = current;
        }
        match status.kind {
            FileType::RegularFile => status.size = self.ask(|layer| Ok(layer.clear_size(status.size)))?,
            FileType::Symlink => status.size = self.ask(|layer| Ok(layer.clear_target_len(status.size)))?,
            _ => {}
        }
        status.uid = self.shown_owner(node, &status);
        let state = node.state.lock();
        // A mapping may hold data that has not reached us. `tar --sparse` and others take a file
        // without blocks to be one hole, and would skip it.
        if state.writers > 0 && status.size > 0 {
            status.blocks = status.blocks.max(1);
        }
        let parent_watched = state.parent().is_none_or(|parent| parent.is_watched());
        Ok(Entry {
            id: node.id,
            inode: match node.id {
                NodeId(made_up @ table::FIRST_MADE_UP..) => made_up,
                _ => table::inode_number(node.identity, self.root.identity.device),
            },
            status,
            watched: !self.is_shared() && parent_watched && (node.folder.is_none() || node.is_watched()),
            volatile: state.volatile,
        })
    }
}
