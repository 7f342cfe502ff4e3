//! Removes and renames entries.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lowerfs::entry::RenameFlags;
use lowerfs::{Status, entry};
use parking_lot::MutexGuard;
use rustix::fs::{AtFlags, FileType, OFlags};

use super::Tree;
use super::folder::Folder;
use super::node::{Node, NodeId, State};
use crate::{Layer, StoredName};

/// The space of a larger file is free when `unlink` returns. A smaller one's follows shortly.
const LARGE_FILE: u64 = 1 << 20;
/// For this long after a request has met a stale node, large files are kept like small ones.
const RETRY_TIME: Duration = Duration::from_secs(10);

/// The node that an entry leads to.
struct Occupant<L: Layer> {
    node: Arc<Node<L>>,
    /// Its status, if this is its last link.
    last: Option<Status>,
}

impl<L: Layer> Tree<L> {
    pub(crate) fn unlink(&self, parent: NodeId, name: &OsStr) -> Result<()> {
        let (folder, stored) = self.locate(parent, name)?;
        self.remove(&folder, &stored, AtFlags::empty())
    }

    pub(crate) fn remove_folder(&self, parent: NodeId, name: &OsStr) -> Result<()> {
        let (folder, stored) = self.locate(parent, name)?;
        self.remove_stored_folder(&folder, &stored)
    }

    pub(super) fn remove_stored_folder(&self, parent: &Folder<'_, L>, stored: &StoredName) -> Result<()> {
        self.despite_litter(parent, stored, || self.remove(parent, stored, AtFlags::REMOVEDIR))
    }

    pub(crate) fn rename(
        &self,
        from: (NodeId, &OsStr),
        to: (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let (old_folder, old) = self.locate(from.0, from.1)?;
        let (new_folder, new) = self.locate(to.0, to.1)?;
        let rename = || self.move_entry((&old_folder, &old), (&new_folder, &new), flags);
        new_folder.creating(to.1, &new, || {
            if flags.contains(RenameFlags::NOREPLACE) {
                rename()
            } else {
                self.despite_litter(&new_folder, &new, rename)
            }
        })?;
        old_folder.node.forget_estimate();
        new_folder.node.forget_estimate();
        old_folder.tidy_if_gone(&old);
        Ok(())
    }

    /// To be called before `ESTALE` is sent. A program that had just found a large file when it was
    /// deleted gets that, and the kernel then follows the path again, but only once. So whatever
    /// the second attempt finds must stay within reach.
    pub(crate) fn expect_retry(&self) {
        *self.last_stale.lock() = Some(Instant::now());
    }

    pub(super) fn was_stale_within(&self, time: Duration) -> bool {
        self.last_stale.lock().is_some_and(|stale| stale.elapsed() < time)
    }

    pub(super) fn remove(&self, folder: &Folder<'_, L>, stored: &StoredName, flags: AtFlags) -> Result<()> {
        let occupant = self.occupant(folder, stored)?;
        let hold = self.hold(folder, stored, occupant.as_ref());
        let state = occupant.as_ref().map(|occupant| occupant.node.state.lock());
        if flags == AtFlags::REMOVEDIR {
            entry::rmdir(folder, stored)
        } else {
            entry::unlink(folder, stored)
        }?;
        self.table.lock().vacate((folder.node.id, stored));
        if let (Some(occupant), Some(mut state)) = (&occupant, state) {
            self.unlinked(occupant, &mut state, folder, stored, hold);
        }
        folder.node.forget_estimate();
        folder.tidy_after(stored);
        Ok(())
    }

    fn move_entry(
        &self,
        (old_folder, old): (&Folder<'_, L>, &StoredName),
        (new_folder, new): (&Folder<'_, L>, &StoredName),
        flags: RenameFlags,
    ) -> Result<()> {
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let moved = self.occupant(old_folder, old)?;
        let replaced = self.occupant(new_folder, new)?;
        let hold = self.hold(new_folder, new, replaced.as_ref().filter(|_| !exchange));
        let rename = || entry::rename((old_folder, old), (new_folder, new), flags);
        if let (Some(moved), Some(replaced)) = (&moved, &replaced)
            && Arc::ptr_eq(&moved.node, &replaced.node)
        {
            // Two links to one file both stay.
            return Ok(rename()?);
        }

        let (moved_state, replaced_state) = lock_both(moved.as_ref(), replaced.as_ref());
        rename()?;
        self.table.lock().renamed((old_folder.node.id, old), (new_folder.node.id, new), exchange);
        if let Some(mut state) = moved_state {
            state.add_link(&new_folder.node, new);
            state.remove_link(&old_folder.node, old);
        }
        if let (Some(replaced), Some(mut state)) = (&replaced, replaced_state) {
            if exchange {
                state.add_link(&old_folder.node, old);
                state.remove_link(&new_folder.node, new);
            } else {
                self.unlinked(replaced, &mut state, new_folder, new, hold);
            }
        }
        if moved.as_ref().is_none_or(|moved| moved.node.folder.is_some()) {
            self.folder_renamed();
        }
        Ok(())
    }

    fn occupant(&self, folder: &Folder<'_, L>, stored: &StoredName) -> Result<Option<Occupant<L>>> {
        let Some(status) = folder.status_of(stored)? else { return Ok(None) };
        let node = self.table.lock().find_at((folder.node.id, stored), &status);
        let last = (status.kind == FileType::Directory || status.links <= 1).then_some(status);
        Ok(node.map(|node| Occupant { node, last }))
    }

    fn unlinked(
        &self,
        occupant: &Occupant<L>,
        state: &mut State<L>,
        folder: &Folder<'_, L>,
        stored: &StoredName,
        hold: Option<Arc<OwnedFd>>,
    ) {
        // Decided only now that the name has gone, so no second attempt can have found it unseen.
        let is_kept = occupant.last.is_none_or(|last| last.blocks * 512 <= LARGE_FILE)
            || self.was_stale_within(RETRY_TIME);
        state.unlinked(&folder.node, stored, occupant.last, hold.filter(|_| is_kept));
        if occupant.last.is_some() {
            // Its number may go to a new inode before the kernel has forgotten this one.
            self.table.lock().detach(&occupant.node);
        }
    }

    /// A descriptor for an inode that is about to lose a name. Deleting must work without one,
    /// and on a network it would leave a hidden file behind.
    fn hold(
        &self,
        folder: &Folder<'_, L>,
        stored: &StoredName,
        occupant: Option<&Occupant<L>>,
    ) -> Option<Arc<OwnedFd>> {
        occupant.filter(|_| !self.is_shared()).and_then(|occupant| match occupant.node.open_file() {
            // A second one would halve the number of temporary files that can be open.
            Some(open) => Some(open.fd()),
            None => entry::open(folder.as_fd(), stored, OFlags::PATH, 0).ok().map(Arc::new),
        })
    }
}

type Locked<'a, L> = Option<MutexGuard<'a, State<L>>>;

fn lock_both<'a, L: Layer>(
    a: Option<&'a Occupant<L>>,
    b: Option<&'a Occupant<L>>,
) -> (Locked<'a, L>, Locked<'a, L>) {
    let lock = |occupant: Option<&'a Occupant<L>>| occupant.map(|occupant| occupant.node.state.lock());
    if a.map(|a| a.node.id.0) < b.map(|b| b.node.id.0) {
        (lock(a), lock(b))
    } else {
        let b = lock(b);
        (lock(a), b)
    }
}
