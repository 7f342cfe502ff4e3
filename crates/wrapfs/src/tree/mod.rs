//! The file system itself: every operation, with no FUSE in it.
//!
//! Each level uses only those below it:
//!
//! | Modules | Their job |
//! |---|---|
//! | [`ops`] | The operations. |
//! | [`coherence`] | Keeps caches true while others change the lower storage, in one of two modes. |
//! | [`displaced`], [`dentries`], [`dir_ref`] | Conflict copies, the names that the kernel has cached, and a layer's calls on names. |
//! | [`superblock`] | Holds the owners of what the whole tree shares: [`inodes`], [`resolver`], [`write_errors`] and [`layer_slot`]. |
//! | [`node`], [`open_file`], [`atime`] | The state of one inode, a layer's calls on its contents, and which of those move its access time. |
//!
//! Locks are taken in this order:
//!
//! 1. a [`DirStream`], a node's first opening, its lock for opening on SMB, or the search for a file handle's inode
//! 2. an open file's layer state, or its write lease
//! 3. a directory's [`DirCache`](node::DirCache)
//! 4. a node's state, and of two nodes the one with the lower ID first
//! 5. any one of the other locks. Each is a leaf, unless its comment names one that is taken under it.
//!
//! Only the first two may be held while a layer is called.

mod atime;
mod coherence;
mod dentries;
mod dir_ref;
mod displaced;
mod ids;
mod inodes;
mod layer_slot;
mod node;
mod open_file;
mod ops;
mod recent;
mod resolver;
mod superblock;
#[cfg(any(feature = "testkit", feature = "internal"))]
mod unmounted;
mod write_errors;

use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Status, storage};
use rustix::fs::{FileType, StatVfs};
use rustix::io::Errno;

pub(crate) use self::atime::Atime;
use self::coherence::Coherence;
pub use self::coherence::WatchCoverage;
pub(crate) use self::coherence::{CoherencePolicy, OutsideChange};
pub(crate) use self::dentries::Dentry;
use self::dir_ref::DirRef;
pub(crate) use self::ids::{AccessMode, HandleId, NodeId};
use self::ids::{FileRef, InodeNumbers};
use self::inodes::Inodes;
pub(crate) use self::inodes::Invalidation;
use self::layer_slot::LayerSlot;
use self::node::{Node, NodeState, ParentLink};
use self::open_file::OpenFile;
pub(crate) use self::open_file::{FileLock, LockRange};
pub(crate) use self::ops::{
    AttrChanges, DirStream, FormerNode, ListedEntry, ListingDetail, NewNode, NodeAttrs,
};
use self::ops::{Exports, OwnerMap, Reaper};
use self::resolver::Resolver;
use self::superblock::Superblock;
pub use self::write_errors::LostWrites;
#[cfg(feature = "internal")]
pub use self::{coherence::UnwatchedReason, open_file::LEASE_BYTE};
use crate::Layer;

#[derive(Clone, Copy)]
pub(crate) struct TreeOptions {
    /// Assume that the lower storage changes without notice.
    pub(crate) shared: bool,
    /// Leave atimes as they are.
    pub(crate) noatime: bool,
    /// How many directories may keep a descriptor. At least two.
    pub(crate) max_cached_dirs: usize,
    /// The files are disk images.
    pub(crate) holds_images: bool,
}

/// Its operations are in [`ops`]. Each field keeps its invariants behind its own methods.
pub(crate) struct Tree<L: Layer> {
    sb: Arc<Superblock<L>>,
    coherence: Box<dyn Coherence<L>>,
    owners: OwnerMap,
    reaper: Reaper,
    exports: Exports,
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
        let numbers = InodeNumbers::of(lower.as_fd(), options.shared)?;
        let inodes =
            Arc::new(Inodes::new(&root, numbers, storage::is_remote(lower.as_fd())?, Box::new(invalidate)));
        let resolver = Resolver::new(Arc::clone(&inodes), lower, options)?;
        let sb = Arc::new(Superblock {
            layer: LayerSlot::new(layer),
            inodes,
            resolver,
            errors: Arc::default(),
            holds_images: options.holds_images,
        });
        let coherence = coherence::start(&sb, options.shared)?;
        let owners = OwnerMap::new(&sb.resolver.root_fd, &root)?;
        Ok(Self { sb, coherence, owners, reaper: Reaper::start()?, exports: Exports::new() })
    }

    pub(crate) fn policy(&self) -> CoherencePolicy {
        self.coherence.policy()
    }

    pub(crate) fn coverage(&self) -> WatchCoverage {
        self.coherence.coverage()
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
        Ok(storage::space(self.sb.resolver.root_fd.as_fd())?)
    }

    /// Makes all that has been written durable.
    pub(crate) fn sync_all(&self) -> Result<()> {
        let synced = self.coherence.sync_beyond_syncfs();
        synced.inspect_err(|error| self.sb.errors.record_failed_sync(error)).and(self.sync_storage())
    }

    /// The same, as far as `syncfs` reaches. That call reports a failure only once, so the failure is recorded.
    pub(crate) fn sync_storage(&self) -> Result<()> {
        let saved = self.coherence.save_all_displaced();
        let synced = storage::syncfs(self.sb.resolver.root_fd.as_fd());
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
        self.coherence.layer_restored(self.sb.layer.restore(layer));
    }
}

#[cfg(test)]
mod tests;
