//! What can be done to a mount from outside its requests: flushing it, locking it, and emptying its caches.
//!
//! All of it waits for the kernel, which waits for requests. So no thread that serves those may call it.

use std::io::Result;

use super::idle::IdleTimes;
use super::lower_path::LowerState;
use super::metrics::OpStats;
use super::state::MountState;
use crate::Layer;
use crate::tree::{Invalidation, LostWrites, NodeId, WatchCoverage};

impl<L: Layer> MountState<L> {
    /// Undoes [`lock`](Self::lock). `layer` must store everything as the one before it did.
    pub fn unlock(&self, layer: L) {
        self.tree.restore_layer(layer);
        self.tree.set_shutting_down(false);
        self.idle.restart();
        self.barrier.unlock();
    }

    /// Stores what programs have written, drops the kernel's caches, and drops the layer. The view
    /// then answers `ENOKEY`.
    pub fn lock(&self) {
        let Self { tree, device, writeback, .. } = self;
        let view = self.point.open();
        tree.set_shutting_down(true);
        self.barrier.lock();
        device.invalidate_attributes(NodeId::ROOT);
        writeback.flush_all(view.as_ref());
        tree.node_ids().into_iter().for_each(|node| device.invalidate(Invalidation::Data(node)));
        let dentries = tree.dentries();
        // A mapping may have been written to since.
        writeback.flush_all(view.as_ref());
        tree.withdraw_layer();
        self.residue.await_wiped();
        // This comes last, since the kernel takes each directory's inode lock for it, which a stuck program can hold.
        // Negative dentries cannot be named, but they are out of reach once their directory's attributes are invalid.
        dentries.iter().for_each(|dentry| device.drop_dentry(dentry));
    }

    /// Has the kernel send what programs have written to mappings.
    pub fn flush(&self) {
        self.writeback.flush_all(self.point.open().as_ref());
    }

    /// Syncs the lower file system.
    pub fn sync_lower(&self) -> Result<()> {
        if self.is_read_only { Ok(()) } else { self.tree.sync_all() }
    }

    /// The writes that have been lost since the mount.
    pub fn losses(&self) -> Option<LostWrites> {
        self.tree.lost_writes()
    }

    /// The same, if one has been lost since the last call.
    pub fn take_new_losses(&self) -> Option<LostWrites> {
        self.tree.take_new_lost_writes()
    }

    /// Whether any file is open for writing.
    pub fn has_writers(&self) -> bool {
        self.tree.has_writers()
    }

    /// Must be called when a permit's level has been lowered, so that its open files can no longer be read from the cache.
    pub fn enforce_permits(&self) {
        for file in self.permits.revoked_files() {
            // The kernel then sends a GETATTR with the handle before each `read` that reaches the end.
            self.tree.make_volatile(file);
            self.device.invalidate(Invalidation::Data(file));
        }
    }

    /// The idle times since the mount, or since it was last unlocked.
    pub fn idle_times(&self) -> IdleTimes {
        self.idle.times()
    }

    /// The counts and times of the requests since the mount.
    pub fn requests(&self) -> Vec<OpStats> {
        self.metrics.stats()
    }

    /// Which lower folders are watched for changes from outside.
    pub fn coverage(&self) -> WatchCoverage {
        self.tree.coverage()
    }

    /// Whether the view has stopped because its lower folder was deleted or replaced.
    pub fn lower_state(&self) -> LowerState {
        self.lower_path.state()
    }
}
