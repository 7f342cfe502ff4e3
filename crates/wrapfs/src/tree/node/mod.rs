//! What is remembered about one lower inode while the kernel knows it.

mod dir_cache;
mod dir_state;
mod displacement;
mod freshness;
mod links;
mod opens;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use lowerfs::{Identity, Status};
use parking_lot::{Mutex, MutexGuard, Once, OnceState};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

pub(super) use self::dir_cache::DirCache;
pub(super) use self::dir_state::DirState;
pub(super) use self::displacement::ConflictCopy;
use self::displacement::Displacement;
use self::freshness::Freshness;
use self::links::Links;
pub(super) use self::links::ParentLink;
use self::opens::Opens;
use super::ids::NodeId;
use super::open_file::OpenFile;
use super::write_errors::FileKey;
use crate::Layer;

/// There can be millions, so each byte counts. The fields that are not private never change.
pub(crate) struct Node<L: Layer> {
    pub(super) id: NodeId,
    pub(super) identity: Identity,
    pub(super) kind: FileType,
    birth: u64,
    unstable: UnstablePart,
    dir: Option<Box<DirState<L>>>,
    /// First in the lock order.
    first_open: Once,
    /// Whether the lower file has been opened, on SMB only. First in the lock order.
    smb_open: Mutex<bool>,
    /// Fourth in the lock order.
    state: Mutex<NodeState<L>>,
}

/// What the storage may change about an inode that stays the same one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnstablePart {
    Nothing,
    BirthTime,
    Number,
}

/// Four state machines under one lock, since most decisions need two of them at one moment.
pub(crate) struct NodeState<L: Layer> {
    pub(super) links: Links<L>,
    pub(super) opens: Opens<L>,
    pub(super) freshness: Freshness,
    pub(super) displacement: Displacement,
    is_stale: bool,
    is_volatile: bool,
}

impl<L: Layer> Node<L> {
    pub(super) fn new(id: NodeId, status: &Status, unstable: UnstablePart) -> Self {
        let state = NodeState {
            links: Links::new(),
            opens: Opens::new(),
            freshness: Freshness::new(status.stamp()),
            displacement: Displacement::default(),
            is_stale: false,
            is_volatile: false,
        };
        Self {
            id,
            identity: status.identity,
            kind: status.kind,
            birth: status.birth,
            unstable,
            dir: status.kind.is_dir().then(|| Box::new(DirState::new())),
            first_open: Once::new(),
            smb_open: Mutex::default(),
            state: Mutex::new(state),
        }
    }

    /// Whether `status` is this inode's, and not that of a later one with its number.
    pub(super) fn is(&self, status: &Status) -> bool {
        (self.identity.device, self.kind) == (status.identity.device, status.kind)
            && (self.unstable == UnstablePart::BirthTime || self.birth == status.birth)
            && (self.unstable == UnstablePart::Number || self.identity.inode == status.identity.inode)
    }

    pub(super) fn key(&self) -> FileKey {
        (self.identity, self.birth)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, NodeState<L>> {
        self.state.lock()
    }

    pub(super) fn lock_smb_open(&self) -> MutexGuard<'_, bool> {
        self.smb_open.lock()
    }

    /// Fails with `ESTALE` if the node is [stale](NodeState::is_stale).
    pub(super) fn check_not_stale(&self) -> Result<()> {
        if self.lock().is_stale { Err(Errno::STALE) } else { Ok(()) }
    }

    pub(super) fn is_set_aside(&self) -> bool {
        self.lock().displacement.is_set_aside()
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

    /// Every opening must end with this. The first runs `work`, and the others wait for that.
    pub(super) fn finish_open(&self, work: impl FnOnce()) {
        self.first_open.call_once_force(|_| work());
    }

    pub(super) fn first_open(&self) -> OnceState {
        self.first_open.state()
    }

    pub(super) fn open_file(&self) -> Option<Arc<OpenFile<L>>> {
        self.lock().opens.file().cloned()
    }

    /// The open file, unless reading it would give wrong bytes.
    pub(super) fn readable_file(&self) -> Result<Arc<OpenFile<L>>> {
        let state = self.lock();
        if state.is_stale || state.displacement.is_incomplete() {
            return Err(Errno::STALE);
        }
        state.opens.file().cloned().ok_or(Errno::BADF)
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

impl<L: Layer> NodeState<L> {
    /// A descriptor for the inode, if the node has one.
    pub(super) fn fd(&self) -> Option<Arc<OwnedFd>> {
        self.opens.file().map(|open| open.fd()).or_else(|| self.links.held_fd().cloned())
    }

    /// A stale node answers `ESTALE`, and its inode gets a new node when it is next looked up.
    pub(super) fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Only for the inode table, which must know. Returns whether this is news.
    pub(super) fn set_stale(&mut self) -> bool {
        !std::mem::replace(&mut self.is_stale, true)
    }

    /// The attributes of a volatile node get a TTL of zero.
    pub(super) fn is_volatile(&self) -> bool {
        self.is_volatile
    }

    pub(super) fn set_volatile(&mut self, is_volatile: bool) {
        self.is_volatile = is_volatile;
    }

    /// Notes that a change through the view is about to begin.
    pub(super) fn note_change(&mut self) {
        if self.opens.has_writers() {
            self.displacement.mark_modified();
        }
    }
}
