//! The file system itself: every operation, with no FUSE in it.
//!
//! Lock order: a listing or a decoy, a file's `io` or its turn, a node's `state` (two of them by ascending ID), then any
//! one of the tree's own locks or a shadow's. None but the first two is held while a layer is called.

mod attributes;
mod contain;
mod create;
mod displaced;
mod files;
mod folder;
mod freshness;
mod handle;
mod identify;
mod known;
mod listing;
mod litter;
mod lookup;
mod losses;
mod metadata;
mod node;
mod open_file;
mod outside;
mod owners;
mod places;
mod prefill;
mod reach;
mod reaper;
mod remove;
mod rewritten;
mod scout;
mod shadow;
mod shared;
mod smb;
mod table;
#[cfg(any(feature = "testkit", feature = "internal"))]
mod unmounted;
mod unwatched;
mod withdraw;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use lowerfs::{Status, storage};
use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags, StatVfs};
use rustix::io::Errno;

pub(crate) use self::create::NewEntry;
pub(crate) use self::freshness::Notice;
pub(crate) use self::handle::{Access, Handle, Via};
pub(crate) use self::known::KnownName;
pub(crate) use self::listing::{Detail, Listed, Listing};
pub(crate) use self::lookup::Entry;
use self::losses::Losses;
pub use self::losses::Lost;
pub(crate) use self::metadata::Changes;
use self::node::Node;
pub(crate) use self::node::NodeId;
use self::owners::Owners;
use self::reaper::Reaper;
use self::scout::Scout;
#[cfg(feature = "internal")]
pub(crate) use self::shared::GUARD;
use self::shared::SharedMode;
pub(crate) use self::shared::{Lock, Span};
use self::table::{Numbers, Table};
use self::withdraw::Slot;
use crate::Layer;
use crate::watch::{Unwatched, Watch, WatchId};

pub(crate) use lowerfs::MAX_NAME_LEN;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// Assume that the lower folder changes without notice.
    pub(crate) shared: bool,
    /// Leave access times as they are.
    pub(crate) keep_atime: bool,
    /// How many folders may keep a descriptor. At least two.
    pub(crate) max_cached_folders: usize,
}

pub(crate) struct Tree<L: Layer> {
    layer: Slot<L>,
    root: Arc<Node<L>>,
    /// Taken before the view is mounted, which may cover the lower folder.
    root_fd: Arc<OwnedFd>,
    /// Whether the root is on a network or FUSE file system.
    is_remote: bool,
    /// Whether it is on `rclone mount`, whose dentries must be [revalidated](Self::revalidate).
    is_rclone: bool,
    is_smb: bool,
    owners: Owners,
    table: Mutex<Table<L>>,
    /// The folders that hold a descriptor, oldest first.
    cached_folders: Mutex<VecDeque<Weak<Node<L>>>>,
    max_cached_folders: usize,
    /// Without one, the tree runs in shared mode.
    watch: std::result::Result<Watch, Unwatched>,
    /// Why the latest folder that is not watched is not.
    unwatched: Mutex<Option<Unwatched>>,
    watched: Mutex<HashMap<WatchId, Weak<Node<L>>>>,
    /// Whether another program has added, renamed or removed any entry since the mount.
    has_heard_of_moves: AtomicBool,
    /// The files that are open for writing.
    writing: Mutex<HashSet<NodeId>>,
    losses: Arc<Losses>,
    reaper: Reaper,
    shared_mode: Option<SharedMode<L>>,
    /// Whether waits for other machines are cut short.
    is_in_haste: Arc<AtomicBool>,
    /// When a request was last answered with `ESTALE`.
    last_stale: Mutex<Option<Instant>>,
    scout: Scout,
    atime_flag: OFlags,
    notify: Box<dyn Fn(Notice) + Send + Sync>,
}

impl<L: Layer> Tree<L> {
    /// `notify` is told what the kernel must drop from its caches. It must not wait for that.
    pub(crate) fn new(
        layer: Option<L>,
        lower: OwnedFd,
        settings: Settings,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self> {
        let status = Status::of(lower.as_fd())?;
        if status.kind != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        }
        let root = Arc::new(Node::new(NodeId::ROOT, &status));
        let root_fd = Arc::new(lower);
        root.state.lock().held = Some(Arc::clone(&root_fd));
        let is_remote = storage::is_remote(root_fd.as_fd())?;
        let shared = settings.shared || is_remote;
        let mut tree = Self {
            layer: Slot::new(layer),
            table: Mutex::new(Table::new(Arc::clone(&root), Numbers::of(root_fd.as_fd(), shared)?)),
            is_rclone: storage::is_rclone(root_fd.as_fd())?,
            is_smb: storage::is_smb(root_fd.as_fd())?,
            owners: Owners::of(root_fd.as_fd(), &status)?,
            root,
            root_fd,
            is_remote,
            cached_folders: Mutex::default(),
            max_cached_folders: settings.max_cached_folders,
            watch: match (settings.shared, is_remote) {
                (true, _) => Err(Unwatched::Asked),
                (_, true) => Err(Unwatched::Remote),
                _ => Watch::new().map_err(Unwatched::Refused),
            },
            unwatched: Mutex::default(),
            watched: Mutex::default(),
            has_heard_of_moves: AtomicBool::new(false),
            writing: Mutex::default(),
            losses: Arc::default(),
            reaper: Reaper::start()?,
            shared_mode: None,
            is_in_haste: Arc::default(),
            last_stale: Mutex::default(),
            scout: Scout::start()?,
            atime_flag: if settings.keep_atime { OFlags::NOATIME } else { OFlags::empty() },
            notify: Box::new(notify),
        };
        if let Err(why) = tree.add_watch(&tree.root) {
            match why {
                Unwatched::Asked => {}
                Unwatched::Remote => tracing::info!("running in shared mode, because {why}"),
                Unwatched::Refused(_) => {
                    tracing::warn!("running in shared mode, which is slower, because {why}")
                }
            }
            tree.watch = Err(why);
            tree.shared_mode = Some(SharedMode::start(tree.root_fd.as_fd())?);
        }
        Ok(tree)
    }

    /// Whether the lower folder can change without notice, so that little may be cached.
    pub(crate) fn is_shared(&self) -> bool {
        self.watch.is_err()
    }

    pub(crate) fn watch(&self) -> Option<&Watch> {
        self.watch.as_ref().ok()
    }

    pub(crate) fn node_count(&self) -> usize {
        self.table.lock().len()
    }

    /// The number that `find -inum` knows the node by. Most IDs are that already.
    pub(crate) fn inode_number(&self, id: NodeId) -> u64 {
        match id {
            NodeId::ROOT => self.root.identity.inode,
            NodeId(table::FIRST_ALIAS..table::FIRST_MADE_UP) => {
                self.table.lock().get(id).map_or(id.0, |node| node.identity.inode)
            }
            NodeId(inode) => inode,
        }
    }

    pub(crate) fn space(&self) -> Result<StatVfs> {
        Ok(storage::space(self.root_fd.as_fd())?)
    }

    /// Makes all that has been written durable.
    pub(crate) fn sync_all(&self) -> Result<()> {
        self.sync_shared().inspect_err(|error| self.note_failed_sync(error)).and(self.sync_storage())
    }

    /// The same, as far as `syncfs` reaches. It reports a failure only once, so that goes on [record](losses).
    pub(crate) fn sync_storage(&self) -> Result<()> {
        let kept = self.keep_all_displaced();
        let synced = storage::syncfs(self.root_fd.as_fd());
        synced.map_err(Into::into).inspect_err(|error| self.note_failed_sync(error)).and(kept)
    }

    /// For the time from a lock or an unmount on: a stuck machine must not keep the key in memory here.
    pub(crate) fn set_haste(&self, is_in_haste: bool) {
        self.is_in_haste.store(is_in_haste, Ordering::Relaxed);
    }

    fn node(&self, id: NodeId) -> Result<Arc<Node<L>>> {
        let node = self.table.lock().get(id);
        Ok(node.filter(|node| !node.state.lock().retired).ok_or(Errno::STALE)?)
    }
}

fn errno(error: &std::io::Error) -> Option<Errno> {
    Errno::from_io_error(error)
}

#[cfg(test)]
mod tests;
