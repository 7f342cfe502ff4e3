//! What is remembered about one lower inode while the kernel knows it.

mod dir;
mod links;
mod state;

use std::sync::Arc;

use lowerfs::{Identity, Status};
use parking_lot::{Mutex, MutexGuard, Once};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

pub(super) use self::dir::{DirCache, DirState};
pub(super) use self::links::ParentLink;
pub(super) use self::state::{ConflictCopy, NodeState};
use super::ids::InodeNumbers;
use super::{NodeId, OpenFile};
use crate::Layer;

/// There can be millions, so each byte counts.
pub(crate) struct Node<L: Layer> {
    pub(super) id: NodeId,
    pub(super) identity: Identity,
    pub(super) kind: FileType,
    pub(super) birth: u64,
    /// Tells the node from others that have had its ID.
    pub(super) generation: u32,
    numbers: InodeNumbers,
    dir: Option<Box<DirState<L>>>,
    /// Every opening must end by passing this, so that it waits for the first. First in the lock order.
    pub(super) first_open: Once,
    /// Whether the lower file has been opened, on SMB only. First in the lock order.
    pub(super) smb_open: Mutex<bool>,
    /// Fourth in the lock order.
    state: Mutex<NodeState<L>>,
}

impl<L: Layer> Node<L> {
    pub(super) fn new(id: NodeId, generation: u32, status: &Status, numbers: InodeNumbers) -> Self {
        Self {
            id,
            identity: status.identity,
            kind: status.kind,
            birth: status.birth,
            generation,
            numbers,
            dir: status.kind.is_dir().then(|| Box::new(DirState::new())),
            first_open: Once::new(),
            smb_open: Mutex::default(),
            state: Mutex::new(NodeState::new(status.stamp())),
        }
    }

    /// Whether `status` is this inode's, and not that of a later one with its number.
    pub(super) fn is(&self, status: &Status) -> bool {
        // A renumbered file is simply looked up again, but a program that works in a directory has no path to retry.
        let outlasts_number = self.numbers == InodeNumbers::Unstable && self.kind.is_dir();
        (self.identity.device, self.kind) == (status.identity.device, status.kind)
            && (self.numbers == InodeNumbers::Counted || self.birth == status.birth)
            && (outlasts_number || self.identity.inode == status.identity.inode)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, NodeState<L>> {
        self.state.lock()
    }

    /// Fails with `ESTALE` if the node is [stale](NodeState::is_stale).
    pub(super) fn check_not_stale(&self) -> Result<()> {
        if self.lock().is_stale() { Err(Errno::STALE) } else { Ok(()) }
    }

    pub(super) fn is_set_aside(&self) -> bool {
        self.lock().is_set_aside()
    }

    /// The directory where the inode was last seen.
    pub(super) fn parent(&self) -> Option<Arc<Self>> {
        self.lock().links.parent()
    }

    /// The status of an inode that was deleted through the view and can no longer be reached.
    pub(super) fn tombstone(&self) -> Option<Status> {
        let state = self.lock();
        state.links.tombstone().filter(|_| state.fd().is_none())
    }

    pub(super) fn open_file(&self) -> Option<Arc<OpenFile<L>>> {
        self.lock().open_file().cloned()
    }

    /// The open file, unless reading it would give wrong bytes.
    pub(super) fn readable_file(&self) -> Result<Arc<OpenFile<L>>> {
        let state = self.lock();
        if state.is_stale() || state.is_incomplete() {
            return Err(Errno::STALE);
        }
        state.open_file().cloned().ok_or(Errno::BADF)
    }

    /// Drops what the layer remembers about this directory or open file. No lock of the node's may be held.
    pub(super) fn forget_layer_state(&self) {
        match &self.dir {
            Some(dir) => dir.forget_layer_state(),
            None => self.open_file().iter().for_each(|open| open.forget_layer_state()),
        }
    }

    pub(super) fn dir(&self) -> Option<&DirState<L>> {
        self.dir.as_deref()
    }

    pub(super) fn is_watched(&self) -> bool {
        self.dir().is_some_and(|dir| dir.watch_id().is_some())
    }

    /// `None` unless this is a directory that is not watched. Third in the lock order.
    pub(super) fn dir_cache(&self) -> Option<MutexGuard<'_, DirCache>> {
        self.dir()?.cache(|| self.lock().freshness.stamp())
    }

    /// Must follow every change to a directory through the view, except creating a file in it.
    pub(super) fn forget_cached_status(&self) {
        if let Some(mut cache) = self.dir_cache() {
            cache.forget_status();
        }
    }
}
