//! Tells which node an entry is, where its inode number proves nothing.
//!
//! Network and FUSE storage can give two files one number, and one folder another number later. So a
//! node is known by its place, and an entry elsewhere joins it only if the kernel has one inode for both.
//! That is asked only when numbers meet or change, so ordinary lookups cost no further call.

use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;

use lowerfs::{Status, entry, is_one_inode};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::Tree;
use super::folder::Folder;
use super::node::Node;
use crate::{Layer, StoredName};

/// What comparing an entry with the nodes that it might be has shown.
enum Verdict<L: Layer> {
    Same(Arc<Node<L>>),
    New {
        /// Whether another file that exists has its number.
        is_repeated: bool,
    },
    /// The name has gone to another inode meanwhile.
    Outdated,
}

impl<L: Layer> Tree<L> {
    /// The node of the inode that was just seen under `name`, with a lookup counted. `None` asks for
    /// a second look.
    pub(super) fn identify(
        &self,
        folder: &Folder<'_, L>,
        name: &StoredName,
        status: &Status,
    ) -> Result<Option<Arc<Node<L>>>> {
        let place = (folder.node.id, name);
        let mut table = self.table.lock();
        if !table.goes_by_place() {
            return Ok(Some(table.acquire(status)));
        }
        let mut compared: Vec<Arc<Node<L>>> = Vec::new();
        let mut is_repeated = false;
        loop {
            if let Some(node) = table.find_at(place, status).filter(|node| node.is(status)) {
                return Ok(table.acquire_again(&node).then_some(node));
            }
            let mut suspects = table.suspects(place, status);
            suspects.retain(|node| !compared.iter().any(|other| Arc::ptr_eq(node, other)));
            // Another thread may have just made the node for another of its hard links.
            if suspects.is_empty() || (is_repeated && !has_other_names(status)) {
                // Programs know hard links by their common number, so that is never changed.
                return Ok(Some(table.acquire_new(place, status, is_repeated && !has_other_names(status))));
            }
            drop(table);
            let verdict = self.compare(folder, name, status, &suspects)?;
            table = self.table.lock();
            match verdict {
                Verdict::Same(node) => return Ok(table.acquire_as(place, status, &node).then_some(node)),
                Verdict::New { is_repeated: found } => is_repeated |= found,
                Verdict::Outdated => return Ok(None),
            }
            compared.extend(suspects);
        }
    }

    fn compare(
        &self,
        folder: &Folder<'_, L>,
        name: &StoredName,
        status: &Status,
        suspects: &[Arc<Node<L>>],
    ) -> Result<Verdict<L>> {
        let entry = match self.making_room(|| entry::open(folder.as_fd(), name, OFlags::PATH, 0)) {
            Err(Errno::NOENT) => return Ok(Verdict::Outdated),
            opened => opened?,
        };
        if Status::of(entry.as_fd())?.identity != status.identity {
            return Ok(Verdict::Outdated);
        }
        let mut is_repeated = false;
        for node in suspects {
            // One that cannot be reached has been renamed or deleted from outside.
            let Ok(fd) = self.fd(node) else { continue };
            // In doubt they are two, which is no worse than two machines with one file.
            if node.is(status) && is_one_inode(fd.as_fd(), entry.as_fd()) == Some(true) {
                return Ok(Verdict::Same(Arc::clone(node)));
            }
            is_repeated |= node.identity == status.identity;
            if is_repeated && !has_other_names(status) {
                break;
            }
        }
        Ok(Verdict::New { is_repeated })
    }
}

fn has_other_names(status: &Status) -> bool {
    status.kind != FileType::Directory && status.links > 1
}
