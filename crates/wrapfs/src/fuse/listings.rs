//! The folders that programs have open, and the replies that list them.

use std::collections::{HashMap, VecDeque};
use std::io::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fuser::{FileHandle, INodeNo, ReplyDirectory, ReplyDirectoryPlus};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::convert::{self, Found};
use super::reply::GENERATION;
use crate::Layer;
use crate::tree::{Detail, Listed, Listing, NodeId, Tree};

/// What the kernel sends for a folder that it has opened without asking.
const NO_HANDLE: FileHandle = FileHandle(0);

type Shared = Arc<Mutex<Listing>>;

/// Where a program is in a folder.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) folder: NodeId,
    pub(super) handle: FileHandle,
    pub(super) offset: u64,
}

pub(super) struct Listings {
    last_handle: AtomicU64,
    open: Mutex<HashMap<u64, Shared>>,
    /// Unfinished listings without a handle, the latest last. All who list a folder share one. It starts
    /// again whenever one of them does, so one who reads from the start is given nothing from before that.
    unowned: Mutex<VecDeque<(NodeId, Shared)>>,
    /// Each may hold a descriptor. One that has been dropped goes on from its position.
    max_unowned: usize,
    /// Lookups that the kernel is about to forget, and that the tree never counted.
    phantoms: Mutex<HashMap<NodeId, u64>>,
}

impl Listings {
    pub(super) fn new(max_unowned: usize) -> Self {
        let (open, unowned, phantoms) = Default::default();
        Self { last_handle: AtomicU64::new(NO_HANDLE.0), open, unowned, max_unowned, phantoms }
    }

    pub(super) fn open(&self) -> FileHandle {
        let handle = self.last_handle.fetch_add(1, Ordering::Relaxed) + 1;
        self.open.lock().insert(handle, Arc::default());
        FileHandle(handle)
    }

    pub(super) fn close(&self, handle: FileHandle) {
        self.open.lock().remove(&handle.0);
    }

    pub(super) fn fill_names<L: Layer>(
        &self,
        tree: &Tree<L>,
        at: Cursor,
        reply: &mut ReplyDirectory,
    ) -> Result<()> {
        self.list(tree, at, Detail::Names, |listed| {
            !reply.add(INodeNo(listed.inode), listed.next, convert::file_type(listed.kind), listed.name)
        })
    }

    pub(super) fn fill<L: Layer>(
        &self,
        tree: &Tree<L>,
        at: Cursor,
        reply: &mut ReplyDirectoryPlus,
    ) -> Result<()> {
        self.list(tree, at, Detail::Entries, |listed| {
            // fuser sends one number as both node ID and inode number.
            let Some(entry) = listed.entry.filter(|entry| entry.id.0 == entry.inode) else {
                let fits = self.add_without_node(listed, reply);
                if let Some(entry) = listed.entry.filter(|_| fits) {
                    tree.forget(entry.id, 1);
                }
                return fits;
            };
            add(listed, &Found::new(&entry), reply)
        })
    }

    fn list<L: Layer>(
        &self,
        tree: &Tree<L>,
        Cursor { folder, handle, offset }: Cursor,
        detail: Detail,
        mut take: impl FnMut(&Listed<'_>) -> bool,
    ) -> Result<()> {
        let listing = match handle {
            NO_HANDLE => self.unowned(folder),
            _ => self.open.lock().get(&handle.0).cloned().ok_or(Errno::BADF)?,
        };
        let mut is_over = true;
        let result = tree.list(folder, &mut listing.lock(), offset, detail, &mut |listed| {
            is_over = false;
            take(listed)
        });
        if handle == NO_HANDLE && is_over {
            self.unowned.lock().retain(|(_, other)| !Arc::ptr_eq(other, &listing));
            tree.listed_unasked(folder);
        }
        result
    }

    fn unowned(&self, id: NodeId) -> Shared {
        let mut unowned = self.unowned.lock();
        let found = unowned.iter().rposition(|(folder, _)| *folder == id).and_then(|at| unowned.remove(at));
        let listing = found.map(|(_, listing)| listing).unwrap_or_default();
        if unowned.len() == self.max_unowned {
            unowned.pop_front();
        }
        unowned.push_back((id, Arc::clone(&listing)));
        listing
    }

    /// How many of the lookups that the kernel forgets are the tree's.
    pub(super) fn real_lookups(&self, id: NodeId, lookups: u64) -> u64 {
        let mut phantoms = self.phantoms.lock();
        let pending = phantoms.remove(&id).unwrap_or(0);
        if pending > lookups {
            phantoms.insert(id, pending - lookups);
        }
        lookups.saturating_sub(pending)
    }

    /// Given an impossible size, the kernel lists the entry with its inode number, makes no inode
    /// for it, and sends a forget for that number. It passes over `.` and `..` before that.
    fn add_without_node(&self, listed: &Listed<'_>, reply: &mut ReplyDirectoryPlus) -> bool {
        let mut found = Found::nothing(listed.kind, Duration::ZERO);
        found.attributes.ino = INodeNo(listed.inode);
        found.attributes.size = u64::MAX;
        let fits = add(listed, &found, reply);
        if fits && listed.inode != 0 && listed.name != "." && listed.name != ".." {
            *self.phantoms.lock().entry(NodeId(listed.inode)).or_default() += 1;
        }
        fits
    }
}

/// Returns whether the entry fitted.
fn add(listed: &Listed<'_>, found: &Found, reply: &mut ReplyDirectoryPlus) -> bool {
    let Found { attributes, attributes_for, name_for } = found;
    !reply.add_with_ttls(
        attributes.ino,
        listed.next,
        listed.name,
        attributes_for,
        name_for,
        attributes,
        GENERATION,
    )
}
