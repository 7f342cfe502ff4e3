//! Finds out whether a file that is being written was only renamed or touched from outside, or is displaced or rewritten.
//!
//! Nothing warns of a rewrite in place, and afterwards the stored bytes are gone. So a file that is open for writing has
//! a [`Shadow`]. If the file still agrees with that after a change from outside, as it does after `touch -m`, the
//! writers go on. If not, their version is *set aside*: it is built again in a file without a name, which their descriptors
//! lead to from then on. That makes it a [displaced](crate::tree::displaced) file.

use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Result};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use lowerfs::{File, Status, Widening, entry, inode, side_file};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Watched;
use super::freshness::EVENT_TIMEOUT;
use crate::layer::read_fully;
use crate::tree::displaced::{VisibleDirs, copy_metadata, modified_file};
use crate::tree::layer_slot::catch_layer_panic;
use crate::tree::open_file::{Gaps, Shadow, WatchedFile};
use crate::tree::{Invalidation, Node, ParentLink, dentries};
use crate::{Layer, LowerFile, StoredName};

impl<L: Layer> Watched<L> {
    pub(super) fn save_unless_in_place(&self, node: &Arc<Node<L>>, visible: &VisibleDirs) -> Result<()> {
        let Some(open) = modified_file(node) else { return Ok(()) };
        // The watch may not have reported a rewrite yet. If the writers cannot be spared, their loss is recorded.
        if let Ok(status) = Status::of(open.backing()) {
            let _ = self.check_stamp(node, &status);
        }
        let lost = self.link_lost_for_good(node, open.backing().as_fd(), visible);
        lost.map_or(Ok(()), |link| self.displaced.save(node, &open, link))
    }

    /// A file that still has a link may only have been renamed, which the watch is about to report.
    fn link_lost_for_good(
        &self,
        node: &Node<L>,
        fd: BorrowedFd<'_>,
        visible: &VisibleDirs,
    ) -> Option<ParentLink<L>> {
        let mut deadline = None;
        loop {
            let count = self.progress.count();
            let link = self.displaced.lost_link(node, visible)?;
            let is_linked = Status::of(fd).is_ok_and(|status| status.links > 0);
            // The kernel has forgotten the directory of a hard link, so nothing says that the link is gone.
            if is_linked && link.parent.is_none() {
                return None;
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + EVENT_TIMEOUT);
            if node.lock().has_conflict_copy() || !is_linked || Instant::now() >= deadline {
                return Some(link);
            }
            self.progress.wait_past(count, deadline);
        }
    }

    /// Must be called, with none of its locks held, for a file that has changed from outside. Returns whether it has
    /// writers who can go on.
    pub(super) fn spare_writers(&self, node: &Arc<Node<L>>) -> bool {
        let Some(open) = node.open_file().filter(|_| node.lock().has_writers()) else { return false };
        let Some(file) = open.as_watched() else { return false };
        let spared =
            catch_layer_panic(|| self.compare_or_set_aside(node, file), || open.forget_layer_state());
        if let Err(error) = &spared {
            tracing::error!(inode = node.identity.inode, %error, "could not keep a file that was rewritten from outside");
            self.record_overwritten(node);
        }
        let is_spared = spared.unwrap_or(false);
        if is_spared {
            self.sb.inodes.invalidate(Invalidation::Data(node.id));
        }
        if is_spared && node.is_set_aside() {
            for dentry in dentries::of_node(&self.sb, node) {
                self.sb.inodes.invalidate(Invalidation::Dentry(dentry.parent, dentry.name));
            }
            // What was synced must not exist only in a file without a name. After a failure, the next sync tries again.
            let _ = self.save_unless_in_place(node, &VisibleDirs::default());
        }
        is_spared
    }

    fn compare_or_set_aside(&self, node: &Node<L>, file: &WatchedFile<L>) -> Result<bool> {
        let mut layer_state = file.layer_state.write();
        *layer_state = L::File::default();
        // There is none after the view was locked. It is put back if it still holds, unless the last writer has closed the
        // file meanwhile, and found no shadow to drop.
        let Some(shadow) = file.shadow.lock().take() else { return Ok(node.is_set_aside()) };
        let (layer, backing) = (&*self.sb.layer.get()?, &file.backing);
        let status = Status::of(backing)?;
        // A call that fails proves no rewrite, so then it depends on whether the view's own change explains the stamp.
        let is_unchanged = agrees(layer, &layer_state, backing, &shadow).unwrap_or_else(|error| {
            error.kind() != ErrorKind::InvalidData && node.lock().freshness.has_missed_own_change()
        });
        if is_unchanged {
            let mut state = node.lock();
            state.freshness.accept(status.stamp());
            *file.shadow.lock() = Some(shadow).filter(|_| state.has_writers());
            return Ok(true);
        }

        *layer_state = L::File::default();
        let aside = self.create_unnamed()?;
        copy_metadata(backing.as_fd(), aside.as_fd(), true)?;
        let rebuilt = L::File::default();
        shadow.extents().try_for_each(|(offset, bytes)| layer.write(&rebuilt, &aside, bytes, offset))?;
        layer.set_size(&rebuilt, &aside, shadow.size())?;
        let stamp = Status::of(&aside)?.stamp();
        let mut state = node.lock();
        inode::redirect(backing.as_fd(), aside.as_fd())?;
        state.set_aside(shadow.gaps(), stamp);
        self.sb.inodes.table().detach(node);
        drop(state);
        if shadow.gaps() == Gaps::Written {
            self.record_overwritten(node);
        }
        Ok(true)
    }

    fn record_overwritten(&self, node: &Node<L>) {
        let has_lost_writes = node.lock().is_modified();
        if has_lost_writes {
            self.sb.errors_of(node).record(Errno::STALE);
        }
    }

    /// Not all storage has `O_TMPFILE`. Sync tools pass over a name like this one.
    fn create_unnamed(&self) -> Result<File> {
        let name = StoredName::new(format!(".wrapfs-{:016x}.tmp", RandomState::new().hash_one(())))?;
        let (root, flags) = (self.sb.resolver.root_fd.as_fd(), OFlags::RDWR | OFlags::CREATE | OFlags::EXCL);
        let fd = self.sb.resolver.retry_on_emfile(|| entry::open(root, &name, flags, 0o600))?;
        side_file::remove(root, &name, Widening::Always)?;
        Ok(File::new(fd, Widening::Always))
    }
}

/// Whether the stored file holds all that is in `shadow`, and has its size.
fn agrees<L: Layer>(layer: &L, state: &L::File, below: &dyn LowerFile, shadow: &Shadow) -> Result<bool> {
    if layer.clear_size(below.size()?) != shadow.size() {
        return Ok(false);
    }
    for (offset, bytes) in shadow.extents() {
        let mut found = vec![0; bytes.len()];
        let len = read_fully(layer, state, below, &mut found, offset)?;
        if found[..len] != *bytes {
            return Ok(false);
        }
    }
    Ok(true)
}
