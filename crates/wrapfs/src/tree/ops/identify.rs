//! Tells which node an entry is, where its inode number proves nothing.
//!
//! Network and FUSE storage can give two files one number, and one directory another number later. So a node is known by its
//! parent and name, and an entry elsewhere joins it only if the kernel has one lower inode for both. That is asked only
//! when numbers collide or change, so ordinary lookups cost no further call.

use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;

use lowerfs::{Status, entry, is_one_inode};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::tree::{DirRef, Node, Superblock};
use crate::{Layer, StoredName};

/// The node of the inode that was just seen under `name`, with a lookup counted. `None` asks for a second look,
/// since the name or the node has gone meanwhile.
pub(super) fn identify<L: Layer>(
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
