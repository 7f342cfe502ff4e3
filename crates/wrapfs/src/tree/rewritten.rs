//! Keeps what programs write to a file that another program rewrites in place.
//!
//! Nothing warns of such a rewrite, and afterwards the stored bytes are gone. So a file that is open for writing has
//! a [`Shadow`]. If the file still agrees with that after a change from outside, as it does after `touch -m`, the
//! writers go on. If not, their version is built again in a file without a name, which their descriptors lead to from
//! then on. That makes it a [displaced](super::displaced) file.

use std::hash::{BuildHasher, RandomState};
use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;

use lowerfs::{File, Status, Widening, entry, inode, side_file};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::contain::contain;
use super::displaced::copy_status;
use super::node::Node;
use super::open_file::OpenFile;
use super::shadow::{Gaps, Shadow};
use super::{Notice, Tree};
use crate::layer::read_fully;
use crate::{Layer, LowerFile, StoredName};

impl<L: Layer> Tree<L> {
    /// To follow each opening for writing.
    pub(super) fn begin_shadow(&self, node: &Node<L>, stored_size: u64) {
        let lacks_one = |open: &Arc<OpenFile<L>>| !self.is_shared() && open.shadow.lock().is_none();
        let Some(open) = node.open_file().filter(lacks_one) else { return };
        let Ok(size) = self.ask(|layer| Ok(layer.clear_size(stored_size))) else { return };
        let mut start = vec![0; Shadow::start_len(size)];
        // A damaged file can still be overwritten.
        let len = self.read(node.id, &mut start, 0).unwrap_or(0);
        start.truncate(len);
        open.shadow.lock().get_or_insert_with(|| Shadow::new(size, start));
    }

    /// To be called, with none of its locks held, for a file that has changed from outside. Returns whether it has
    /// writers who can go on.
    pub(super) fn spare_writers(&self, node: &Arc<Node<L>>) -> bool {
        let Some(open) = node.open_file().filter(|_| node.state.lock().writers > 0) else { return false };
        let spared = contain(|| self.compare_or_set_aside(node, &open), || open.forget_state());
        if let Err(error) = &spared {
            tracing::error!(inode = node.identity.inode, %error, "could not keep a file that was rewritten from outside");
            self.note_overwritten(node);
        }
        let is_spared = spared.unwrap_or(false);
        if is_spared {
            (self.notify)(Notice::Contents(node.id));
        }
        if is_spared && node.is_aside() {
            for known in self.known_names(node.id) {
                (self.notify)(Notice::Name(known.parent, known.name));
            }
            // What was synced must not be in a file without a name alone. After a failure this is tried again.
            let _ = self.keep_if_displaced(node);
        }
        is_spared
    }

    fn compare_or_set_aside(&self, node: &Node<L>, open: &OpenFile<L>) -> Result<bool> {
        let mut layer_state = open.io.write();
        *layer_state = L::File::default();
        // A lock drops it. Otherwise it is put back if it still holds. Closing the file meanwhile finds nothing to drop.
        let Some(shadow) = open.shadow.lock().take() else { return Ok(node.is_aside()) };
        let layer = &*self.layer.get()?;
        let status = Status::of(open.below.as_fd())?;
        if agrees(layer, &layer_state, &*open.below, &shadow) {
            let mut state = node.state.lock();
            (state.stamp, state.fresh_lookups) = (status.stamp(), 0);
            *open.shadow.lock() = Some(shadow).filter(|_| state.writers > 0);
            return Ok(true);
        }

        *layer_state = L::File::default();
        let aside = self.create_aside()?;
        copy_status(open.below.as_fd(), aside.as_fd(), true)?;
        let rebuilt = L::File::default();
        shadow.extents().try_for_each(|(offset, bytes)| layer.write(&rebuilt, &aside, bytes, offset))?;
        layer.set_size(&rebuilt, &aside, shadow.size())?;
        let stamp = Status::of(aside.as_fd())?.stamp();
        let mut state = node.state.lock();
        inode::redirect(open.below.as_fd(), aside.as_fd())?;
        (state.aside, state.stamp) = (Some(shadow.gaps()), stamp);
        self.table.lock().detach(node);
        drop(state);
        if shadow.gaps() == Gaps::Written {
            self.note_overwritten(node);
        }
        Ok(true)
    }

    fn note_overwritten(&self, node: &Node<L>) {
        if node.state.lock().is_at_stake {
            self.note_loss(node, Errno::STALE);
        }
    }

    /// Not all storage has `O_TMPFILE`. Sync tools pass over a name like this one.
    fn create_aside(&self) -> Result<File> {
        let name = StoredName::new(format!(".wrapfs-{:016x}.tmp", RandomState::new().hash_one(())))?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let fd = self.making_room(|| entry::open(self.root_fd.as_fd(), &name, flags, 0o600))?;
        side_file::remove(self.root_fd.as_fd(), &name, Widening::Always)?;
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
