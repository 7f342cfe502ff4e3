//! Saves what programs write to a file that another program rewrites in place.
//!
//! Nothing warns of such a rewrite, and afterwards the stored bytes are gone. So a file that is open for writing has
//! a [`Shadow`]. If the file still agrees with that after a change from outside, as it does after `touch -m`, the
//! writers go on. If not, their version is *set aside*: it is built again in a file without a name, which their descriptors
//! lead to from then on. That makes it a [displaced](crate::tree::displaced) file.

use std::hash::{BuildHasher, RandomState};
use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;

use lowerfs::{File, Status, Widening, entry, inode, side_file};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Watched;
use crate::layer::read_fully;
use crate::tree::dentries;
use crate::tree::displaced::{VisibleDirs, copy_metadata};
use crate::tree::inodes::Invalidation;
use crate::tree::layer_slot::catch_layer_panic;
use crate::tree::node::Node;
use crate::tree::open_file::{Gaps, Shadow, WatchedFile};
use crate::{Layer, LowerFile, StoredName};

impl<L: Layer> Watched<L> {
    /// Must be called, with none of its locks held, for a file that has changed from outside. Returns whether it has
    /// writers who can go on.
    pub(super) fn spare_writers(&self, node: &Arc<Node<L>>) -> bool {
        let Some(open) = node.open_file().filter(|_| node.lock().opens.has_writers()) else { return false };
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
        let mut layer_state = file.lock_exclusive();
        *layer_state = L::File::default();
        // There is none after the view was locked. It is put back if it still holds, unless the last writer has closed the
        // file meanwhile, and found no shadow to drop.
        let Some(shadow) = file.take_shadow() else { return Ok(node.is_set_aside()) };
        let (layer, backing) = (&*self.sb.layer.get()?, file.backing());
        let status = Status::of(backing)?;
        if agrees(layer, &layer_state, backing, &shadow) {
            let mut state = node.lock();
            state.freshness.accept(status.stamp());
            file.set_shadow(Some(shadow).filter(|_| state.opens.has_writers()));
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
        state.displacement.set_aside(shadow.gaps());
        state.freshness.accept(stamp);
        self.sb.inodes.table().detach(node);
        drop(state);
        if shadow.gaps() == Gaps::Written {
            self.record_overwritten(node);
        }
        Ok(true)
    }

    fn record_overwritten(&self, node: &Node<L>) {
        let has_lost_writes = node.lock().displacement.is_modified_since_copy();
        if has_lost_writes {
            self.sb.errors_of(node).record(Errno::STALE);
        }
    }

    /// Not all storage has `O_TMPFILE`. Sync tools pass over a name like this one.
    fn create_unnamed(&self) -> Result<File> {
        let name = StoredName::new(format!(".wrapfs-{:016x}.tmp", RandomState::new().hash_one(())))?;
        let (root, flags) =
            (self.sb.resolver.root_fd().as_fd(), OFlags::RDWR | OFlags::CREATE | OFlags::EXCL);
        let fd = self.sb.resolver.retry_on_emfile(|| entry::open(root, &name, flags, 0o600))?;
        side_file::remove(root, &name, Widening::Always)?;
        Ok(File::new(fd, Widening::Always))
    }
}

/// Whether the stored file holds all that is in `shadow`, and has its size.
fn agrees<L: Layer>(layer: &L, state: &L::File, below: &dyn LowerFile, shadow: &Shadow) -> bool {
    let holds = |(offset, bytes): (u64, &[u8])| {
        let mut found = vec![0; bytes.len()];
        read_fully(layer, state, below, &mut found, offset).is_ok_and(|len| found[..len] == *bytes)
    };
    below.size().is_ok_and(|size| layer.clear_size(size) == shadow.size()) && shadow.extents().all(holds)
}
