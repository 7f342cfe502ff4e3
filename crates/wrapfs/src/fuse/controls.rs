//! What can be done to a mount from outside its requests: flushing it, locking it, and emptying its caches.
//!
//! All of it waits for the kernel, which waits for requests. So no thread that serves those may call it.

use std::io::Result;
use std::sync::Arc;

use super::access::IdleTimes;
use super::device::FuseDevice;
use super::lower_path::LowerState;
use super::metrics::OpStats;
use super::mount_point::MountPoint;
use super::state::MountState;
use crate::Layer;
use crate::tree::{Invalidation, LostWrites, NodeId, WatchCoverage};

/// The controls that do not depend on the layer's type.
#[cfg_attr(not(feature = "internal"), expect(dead_code, reason = "a `Mount` needs only a few of these"))]
pub trait Controls: Send + Sync {
    /// Stores what programs have written, drops the kernel's caches, and drops the layer. The view
    /// then answers `ENOKEY`.
    fn lock(&self);

    /// Has the kernel send what programs have written to mappings.
    fn flush(&self);

    /// Syncs the lower file system.
    fn sync_lower(&self) -> Result<()>;

    /// The writes that have been lost since the mount.
    fn losses(&self) -> Option<LostWrites>;

    /// The same, if one has been lost since the last call.
    fn take_new_losses(&self) -> Option<LostWrites>;

    /// Whether any file is open for writing.
    fn has_writers(&self) -> bool;

    /// Must be called when a permit's level has been lowered, so that its open files can no longer be read from the cache.
    fn enforce_passes(&self);

    /// The idle times since the mount, or since it was last unlocked.
    fn pauses(&self) -> IdleTimes;

    /// The counts and times of the requests since the mount.
    fn requests(&self) -> Vec<OpStats>;

    /// Which lower folders are watched for changes from outside.
    fn coverage(&self) -> WatchCoverage;

    /// Whether the view has stopped because its lower folder was deleted or replaced.
    fn lower_state(&self) -> LowerState;

    /// Refuses requests for good, detaches the view, and stores what programs have written.
    fn end(&self) -> Result<()>;
}

/// A mount's [`Controls`], and the one that needs the layer's type.
pub struct MountHandle<L: Layer> {
    state: Arc<MountState<L>>,
    device: Arc<FuseDevice>,
    point: MountPoint,
    is_read_only: bool,
}

impl<L: Layer> MountHandle<L> {
    pub(super) fn new(
        state: Arc<MountState<L>>,
        device: Arc<FuseDevice>,
        point: MountPoint,
        is_read_only: bool,
    ) -> Self {
        Self { state, device, point, is_read_only }
    }

    /// Undoes [`Controls::lock`]. `layer` must store everything as the one before it did.
    #[cfg_attr(not(feature = "internal"), expect(dead_code, reason = "a `Mount` cannot be locked"))]
    pub fn unlock(&self, layer: L) {
        self.state.tree.restore_layer(layer);
        self.state.tree.set_shutting_down(false);
        self.state.admission.idle().restart();
        self.state.admission.barrier().unlock();
    }
}

impl<L: Layer> Controls for MountHandle<L> {
    fn lock(&self) {
        let MountState { tree, admission, kernel, writeback, dispatcher, .. } = &*self.state;
        let view = self.point.open();
        tree.set_shutting_down(true);
        admission.barrier().lock();
        kernel.invalidate_attributes(NodeId::ROOT);
        writeback.flush_all(view.as_ref());
        tree.node_ids().into_iter().for_each(|node| kernel.invalidate(Invalidation::Data(node)));
        let dentries = tree.dentries();
        // A mapping may have been written to since.
        writeback.flush_all(view.as_ref());
        tree.withdraw_layer();
        dispatcher.await_wiped();
        // This comes last, since the kernel takes each directory's inode lock for it, which a stuck program can hold.
        // Negative dentries cannot be named, but they are out of reach once their directory's attributes are invalid.
        dentries.iter().for_each(|dentry| kernel.drop_dentry(dentry));
    }

    fn flush(&self) {
        self.state.writeback.flush_all(self.point.open().as_ref());
    }

    fn sync_lower(&self) -> Result<()> {
        if self.is_read_only { Ok(()) } else { self.state.tree.sync_all() }
    }

    fn losses(&self) -> Option<LostWrites> {
        self.state.tree.lost_writes()
    }

    fn take_new_losses(&self) -> Option<LostWrites> {
        self.state.tree.take_new_lost_writes()
    }

    fn has_writers(&self) -> bool {
        self.state.tree.files().has_writers()
    }

    fn enforce_passes(&self) {
        for file in self.state.admission.revoked_files() {
            // The kernel then sends a GETATTR with the handle before each `read` that reaches the end.
            self.state.tree.attributes().make_volatile(file);
            self.state.kernel.invalidate(Invalidation::Data(file));
        }
    }

    fn pauses(&self) -> IdleTimes {
        self.state.admission.idle().times()
    }

    fn requests(&self) -> Vec<OpStats> {
        self.state.dispatcher.stats()
    }

    fn coverage(&self) -> WatchCoverage {
        self.state.tree.coverage()
    }

    fn lower_state(&self) -> LowerState {
        self.state.lower_path.state()
    }

    fn end(&self) -> Result<()> {
        let view = self.point.open();
        // Once the connection has ended, another view can have its device number.
        let detached = if self.device.has_ended() { Ok(()) } else { self.point.detach() };
        self.state.tree.set_shutting_down(true);
        self.state.admission.barrier().begin_unmount();
        self.state.writeback.flush_all(view.as_ref());
        detached
    }
}
