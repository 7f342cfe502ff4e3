//! What is remembered about one lower inode while the kernel knows it.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use lowerfs::{Identity, Stamp, Status};
use parking_lot::{Mutex, MutexGuard, Once};
use rustix::fs::FileType;
use smallvec::SmallVec;

use super::displaced::Kept;
use super::open_file::OpenFile;
use super::shadow::Gaps;
use super::unwatched::Beliefs;
use crate::descriptors::is_reserved;
use crate::watch::WatchId;
use crate::{Layer, StoredName};

/// How many of a file's hard links are remembered. One is enough to reach it.
const MAX_LINKS: usize = 8;

/// The kernel's name for a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub(crate) u64);

impl NodeId {
    pub(crate) const ROOT: Self = Self(1);
}

/// There can be millions, so each field counts.
pub(super) struct Node<L: Layer> {
    pub(super) id: NodeId,
    pub(super) identity: Identity,
    birth: u64,
    /// Whether the storage may give the inode another birth time.
    pub(super) outlasts_birth: bool,
    /// Whether the storage may give the inode another number.
    pub(super) outlasts_number: bool,
    pub(super) kind: FileType,
    pub(super) folder: Option<Box<FolderPart<L>>>,
    pub(super) first_opening: Once,
    /// Only on [SMB](super::smb).
    pub(super) was_opened_below: Mutex<bool>,
    pub(super) state: Mutex<State<L>>,
}

pub(super) struct FolderPart<L: Layer> {
    /// Set once changes from outside are being heard of.
    pub(super) watch: OnceLock<WatchId>,
    pub(super) layer_state: Mutex<Arc<L::Folder>>,
    beliefs: OnceLock<Box<Mutex<Beliefs>>>,
    pub(super) was_listed: AtomicBool,
    /// An entry has come or gone since the folder was listed.
    pub(super) has_changed: AtomicBool,
}

/// A place where the inode was seen.
pub(super) struct Link<L: Layer> {
    pub(super) parent: Weak<Node<L>>,
    pub(super) name: StoredName,
}

pub(super) struct State<L: Layer> {
    /// The newest is last.
    links: SmallVec<[Link<L>; 1]>,
    /// Changes whenever `links` does, so that a failure to follow one can be told from a race.
    pub(super) links_version: u32,
    /// Whether the kernel may know links that are not in `links`.
    links_dropped: bool,
    /// A folder's cached descriptor or, for any node without links, the only way to it.
    pub(super) held: Option<Arc<OwnedFd>>,
    /// The last status of a deleted inode, for when no descriptor keeps it.
    tombstone: Option<Box<Status>>,
    pub(super) open: Option<Arc<OpenFile<L>>>,
    pub(super) handles: u32,
    pub(super) writers: u32,
    /// It is open for writing, and has been changed since it was opened or last [copied](super::displaced).
    pub(super) is_at_stake: bool,
    pub(super) copy: Option<Box<Kept>>,
    /// Its writers' version has been [set aside](super::rewritten), with these gaps. Nobody else may open that.
    pub(super) aside: Option<Gaps>,
    /// What the contents looked like when the kernel's cache was last known to match them.
    pub(super) stamp: Stamp,
    /// Goes with `stamp` where no watch tells a touch from a write: a hash of the first stored bytes.
    pub(super) start: Option<u32>,
    /// Changes of our own that are under way, and so make `stamp` wrong for now.
    pub(super) changing: u32,
    /// Counts those that have ended.
    pub(super) changes: u32,
    /// How many of the latest lookups gave the size and time that the file has now.
    pub(super) fresh_lookups: u32,
    /// The kernel must not cache the attributes. A file's last close ends that.
    pub(super) volatile: bool,
    /// The node answers `ESTALE`, and the inode gets a new one when it is next looked up.
    pub(super) retired: bool,
}

impl<L: Layer> Node<L> {
    pub(super) fn new(id: NodeId, status: &Status) -> Self {
        let folder = (status.kind == FileType::Directory).then(|| {
            Box::new(FolderPart {
                watch: OnceLock::new(),
                layer_state: Mutex::default(),
                beliefs: OnceLock::new(),
                was_listed: AtomicBool::new(false),
                has_changed: AtomicBool::new(false),
            })
        });
        let state = State {
            links: SmallVec::new(),
            links_version: 0,
            links_dropped: false,
            held: None,
            tombstone: None,
            open: None,
            handles: 0,
            writers: 0,
            is_at_stake: false,
            copy: None,
            aside: None,
            stamp: status.stamp(),
            start: None,
            changing: 0,
            changes: 0,
            fresh_lookups: 0,
            volatile: false,
            retired: false,
        };
        Self {
            id,
            identity: status.identity,
            birth: status.birth,
            outlasts_birth: false,
            outlasts_number: false,
            kind: status.kind,
            folder,
            first_opening: Once::new(),
            was_opened_below: Mutex::default(),
            state: Mutex::new(state),
        }
    }

    /// Whether `status` is this inode's, and not that of a later one with its number.
    pub(super) fn is(&self, status: &Status) -> bool {
        (self.identity.device, self.kind) == (status.identity.device, status.kind)
            && (self.outlasts_birth || self.birth == status.birth)
            && (self.outlasts_number || self.identity.inode == status.identity.inode)
    }

    /// What stays the same when the node is retired and the inode gets another.
    pub(super) fn lasting_identity(&self) -> (Identity, u64) {
        (self.identity, self.birth)
    }

    pub(super) fn open_file(&self) -> Option<Arc<OpenFile<L>>> {
        self.state.lock().open.clone()
    }

    /// The status of an inode that was deleted through the view and can no longer be reached.
    pub(super) fn tombstone(&self) -> Option<Status> {
        let state = self.state.lock();
        state.tombstone.as_deref().copied().filter(|_| state.fd().is_none())
    }

    pub(super) fn forget_folder_state(&self) {
        if let Some(folder) = &self.folder {
            *folder.layer_state.lock() = Arc::default();
        }
    }

    /// `None` unless this is a folder that is not watched.
    pub(super) fn beliefs(&self) -> Option<MutexGuard<'_, Beliefs>> {
        let folder = self.folder.as_ref().filter(|folder| folder.watch.get().is_none())?;
        Some(
            folder.beliefs.get_or_init(|| Box::new(Mutex::new(Beliefs::new(self.state.lock().stamp)))).lock(),
        )
    }

    /// To follow every change to a folder from here, but that of making a file in it.
    pub(super) fn forget_estimate(&self) {
        if let Some(mut beliefs) = self.beliefs() {
            beliefs.forget_status();
        }
    }

    pub(super) fn is_aside(&self) -> bool {
        self.state.lock().aside.is_some()
    }

    pub(super) fn is_watched(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.watch.get().is_some())
    }
}

impl<L: Layer> State<L> {
    /// A descriptor for the inode, if one is at hand.
    pub(super) fn fd(&self) -> Option<Arc<OwnedFd>> {
        self.open.as_ref().map(|open| open.fd()).or_else(|| self.held.clone())
    }

    pub(super) fn was_deleted_here(&self) -> bool {
        self.tombstone.is_some()
    }

    pub(super) fn links(&self) -> &[Link<L>] {
        &self.links
    }

    /// The folder where the inode was last seen.
    pub(super) fn parent(&self) -> Option<Arc<Node<L>>> {
        self.links.last()?.parent.upgrade()
    }

    pub(super) fn add_link(&mut self, parent: &Arc<Node<L>>, name: &StoredName) {
        if self.links.last().is_some_and(|link| link.is(parent, name)) {
            return;
        }
        if self.links.is_empty() {
            self.held = None;
        }
        self.remove_link(parent, name);
        if self.links.len() == MAX_LINKS {
            self.links.remove(0);
            self.links_dropped = true;
        }
        self.links.reserve_exact(1);
        self.links.push(Link { parent: Arc::downgrade(parent), name: name.clone() });
    }

    pub(super) fn remove_link(&mut self, parent: &Arc<Node<L>>, name: &StoredName) {
        self.links.retain(|link| link.parent.strong_count() > 0 && !link.is(parent, name));
        self.links_version = self.links_version.wrapping_add(1);
    }

    /// Records that a link was deleted, with the inode's status if it was the last. `fd` keeps the
    /// inode within reach if no other link does: programs may still refer to it.
    pub(super) fn unlinked(
        &mut self,
        parent: &Arc<Node<L>>,
        name: &StoredName,
        last: Option<Status>,
        fd: Option<Arc<OwnedFd>>,
    ) {
        self.remove_link(parent, name);
        if let Some(status) = last {
            self.links.clear();
            self.tombstone = Some(Box::new(Status { links: 0, ..status }));
        }
        // Holding it for links that were dropped could take any number of descriptors.
        if self.links.is_empty() && (last.is_some() || !self.links_dropped) && self.held.is_none() {
            self.held = fd;
        }
        if self.links.is_empty() {
            self.held.take_if(|fd| is_reserved(fd));
        }
    }

    /// Gives up on the newest link, unless it is the only one, which may lead here again.
    pub(super) fn try_older_link(&mut self) -> bool {
        if self.links.len() < 2 {
            return false;
        }
        self.links.pop();
        self.links_version = self.links_version.wrapping_add(1);
        true
    }
}

impl<L: Layer> Link<L> {
    fn is(&self, parent: &Arc<Node<L>>, name: &StoredName) -> bool {
        self.parent.as_ptr() == Arc::as_ptr(parent) && self.name == *name
    }
}
