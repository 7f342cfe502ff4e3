//! The file system itself: every operation, with no FUSE in it.
//!
//! Each level uses only those below it:
//!
//! | Modules | Their job |
//! |---|---|
//! | [`directories`], [`attributes`], [`files`] | The operations. |
//! | [`coherence`] | Keeps caches true while others change the lower storage, in one of two modes. |
//! | [`displaced`], [`dentries`], [`dir_ref`] | Conflict copies, the names that the kernel has cached, and a layer's calls on names. |
//! | [`superblock`] | Holds the owners of what the whole tree shares: [`inodes`], [`resolver`], [`open_table`], [`write_errors`] and [`layer_slot`]. |
//! | [`node`], [`open_file`] | The state of one inode, and a layer's calls on its contents. |
//!
//! Locks are taken in this order:
//!
//! 1. a [`DirStream`], a node's first opening, or its lock for opening on SMB
//! 2. an open file's layer state, or its write lease
//! 3. a directory's [`DirCache`](node::DirCache)
//! 4. a node's state, and of two nodes the one with the lower ID first
//! 5. any one of the other locks. Each is a leaf, unless its comment names one that is taken under it.
//!
//! Only the first two may be held while a layer is called.

mod attributes;
mod coherence;
mod dentries;
mod dir_ref;
mod directories;
mod displaced;
mod files;
mod ids;
mod inodes;
mod layer_slot;
mod node;
mod open_file;
mod open_table;
mod resolver;
mod superblock;
#[cfg(any(feature = "testkit", feature = "internal"))]
mod unmounted;
mod write_errors;

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Status, storage};
use rustix::fs::{FileType, StatVfs};
use rustix::io::Errno;

use self::attributes::Attributes;
pub(crate) use self::attributes::{AttrChanges, NodeAttrs};
use self::coherence::Coherence;
pub(crate) use self::coherence::CoherencePolicy;
pub use self::coherence::WatchCoverage;
pub(crate) use self::dentries::Dentry;
use self::directories::Directories;
pub(crate) use self::directories::{DirStream, ListedEntry, ListingDetail, NewNode};
use self::files::Files;
pub(crate) use self::ids::{AccessMode, HandleId, NodeId};
pub(crate) use self::inodes::Invalidation;
pub(crate) use self::open_file::{FileLock, LockRange};
use self::superblock::Superblock;
pub(crate) use self::superblock::TreeOptions;
pub use self::write_errors::LostWrites;
#[cfg(feature = "internal")]
pub use self::{coherence::UnwatchedReason, open_file::LEASE_BYTE};
use crate::Layer;

pub(crate) struct Tree<L: Layer> {
    sb: Arc<Superblock<L>>,
    coherence: Arc<dyn Coherence<L>>,
    dirs: Directories<L>,
    attributes: Arc<Attributes<L>>,
    files: Arc<Files<L>>,
}

impl<L: Layer> Tree<L> {
    /// `invalidate` is told what the kernel must drop from its caches. It must not wait for that.
    pub(crate) fn new(
        layer: Option<L>,
        lower: OwnedFd,
        options: TreeOptions,
        invalidate: impl Fn(Invalidation) + Send + Sync + 'static,
    ) -> Result<Self> {
        let root = Status::of(lower.as_fd())?;
        if root.kind != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        }
        let sb = Arc::new(Superblock::new(layer, lower, &root, options, Box::new(invalidate))?);
        let coherence = coherence::start(&sb, options.shared)?;
        let files = Arc::new(Files::new(Arc::clone(&sb), Arc::clone(&coherence)));
        let attributes =
            Arc::new(Attributes::new(Arc::clone(&sb), Arc::clone(&coherence), Arc::clone(&files), &root)?);
        let dirs = Directories::new(
            Arc::clone(&sb),
            Arc::clone(&coherence),
            Arc::clone(&files),
            Arc::clone(&attributes),
        )?;
        Ok(Self { sb, coherence, dirs, attributes, files })
    }

    pub(crate) fn dirs(&self) -> &Directories<L> {
        &self.dirs
    }

    pub(crate) fn attributes(&self) -> &Attributes<L> {
        &self.attributes
    }

    pub(crate) fn files(&self) -> &Files<L> {
        &self.files
    }

    pub(crate) fn policy(&self) -> CoherencePolicy {
        self.coherence.policy()
    }

    pub(crate) fn coverage(&self) -> WatchCoverage {
        self.coherence.coverage()
    }

    /// As [`Coherence::follow_changes`].
    pub(crate) fn follow_changes(&self, stop: BorrowedFd<'_>) -> Result<()> {
        self.coherence.follow_changes(stop)
    }

    /// The number that `find -inum` knows the node by.
    pub(crate) fn inode_number(&self, id: NodeId) -> u64 {
        self.sb.inodes.number_for_log(id)
    }

    /// All nodes that the kernel holds, stale ones too.
    pub(crate) fn node_ids(&self) -> Vec<NodeId> {
        self.sb.inodes.table().ids()
    }

    /// The names of those nodes.
    pub(crate) fn dentries(&self) -> Vec<Dentry> {
        dentries::all(&self.sb)
    }

    pub(crate) fn space(&self) -> Result<StatVfs> {
        Ok(storage::space(self.sb.resolver.root_fd().as_fd())?)
    }

    /// Makes all that has been written durable.
    pub(crate) fn sync_all(&self) -> Result<()> {
        let synced = self.coherence.sync_beyond_syncfs();
        synced.inspect_err(|error| self.sb.errors.record_failed_sync(error)).and(self.sync_storage())
    }

    /// The same, as far as `syncfs` reaches. That call reports a failure only once, so the failure is recorded.
    pub(crate) fn sync_storage(&self) -> Result<()> {
        let saved = self.coherence.save_all_displaced();
        let synced = storage::syncfs(self.sb.resolver.root_fd().as_fd());
        synced.map_err(Into::into).inspect_err(|error| self.sb.errors.record_failed_sync(error)).and(saved)
    }

    /// All that has been lost since the mount.
    pub(crate) fn lost_writes(&self) -> Option<LostWrites> {
        self.sb.errors.summary()
    }

    /// The same, if anything has been lost since the last call.
    pub(crate) fn take_new_lost_writes(&self) -> Option<LostWrites> {
        self.sb.errors.take_new_summary()
    }

    /// As [`Coherence::set_shutting_down`].
    pub(crate) fn set_shutting_down(&self, is_shutting_down: bool) {
        self.coherence.set_shutting_down(is_shutting_down);
    }

    /// Returns once the layer, all of its state and all clear text have been dropped. Whatever needs the layer then fails
    /// with `ENOKEY`.
    pub(crate) fn withdraw_layer(&self) {
        // What cannot be saved now is tried again by the sync that follows, which reports it.
        let _ = self.coherence.save_all_displaced();
        self.sb.layer.withdraw();
        for node in self.sb.inodes.all() {
            node.forget_layer_state();
            node.open_file().iter().for_each(|open| open.drop_shadow());
        }
    }

    /// `layer` must store everything as the one before it did.
    pub(crate) fn restore_layer(&self, layer: L) {
        let was_missed = self.sb.layer.restore(layer);
        if was_missed {
            self.coherence.rescan();
        }
        self.coherence.resume_writers();
    }
}

#[cfg(test)]
mod tests;
