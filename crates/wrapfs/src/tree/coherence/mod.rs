//! Keeps the kernel's caches and the layer's state true while other programs or machines change the lower storage.
//!
//! | | [`Watched`] | [`Shared`] |
//! |---|---|---|
//! | Changes from outside | fanotify reports them | come without notice |
//! | TTL of dentries and attributes | hours | a second |
//! | Writes | go straight through | are made under a lease, and may be buffered |
//! | Lower descriptors | one for each open file | one for each handle |
//! | Programs' locks | stay in the kernel | are passed down |

mod coverage;
mod shared;
mod watched;

use std::ffi::OsString;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use lowerfs::fanotify::EntryChange;
use lowerfs::{DirReader, Status, storage};

pub use self::coverage::{UnwatchedReason, WatchCoverage};
use self::shared::Shared;
use self::watched::{DirPrefetcher, Marks, OwnChange, Watched};
use super::{DirRef, HandleId, Node, NodeId, NodeState, Superblock};
use crate::{Layer, StoredName};

/// The TTL of whatever can change without notice.
const SHORT_TTL: Duration = Duration::from_secs(1);

/// Puts a file's contents in the kernel's page cache.
pub(crate) type Prefill<'a> = &'a dyn Fn(&[u8]);

/// What another program has done to an entry of a watched directory.
pub(crate) struct OutsideChange {
    pub(crate) dir: NodeId,
    pub(crate) name: OsString,
    /// The stored entries and side files whose events concern that name.
    pub(crate) stored: Vec<StoredName>,
    pub(crate) what: EntryChange,
}

/// What the watch calls for each event.
pub(crate) struct ChangeObserver<'a> {
    /// Comes first, with the event's directory.
    pub(super) reconnect: &'a dyn Fn(NodeId),
    pub(super) report: &'a dyn Fn(OutsideChange),
}

/// What a mode needs of the kernel and of the threads that serve it.
#[derive(Clone, Copy)]
pub(crate) struct CoherencePolicy {
    /// Whether the kernel may trust a file's size and pages, link targets and listings until they are invalidated.
    pub(crate) trusts_kernel_cache: bool,
    /// Whether writes can be held back until `close`, which must then cause a FLUSH.
    pub(crate) buffers_writes: bool,
    /// Whether the kernel must send programs' locks, and not keep them itself.
    pub(crate) passes_locks_down: bool,
    /// Whether a descriptor keeps a deleted file within reach. Network storage would keep it under a hidden name.
    pub(super) holds_unlinked_files: bool,
    /// Whether any request may wait for a server.
    pub(crate) waits_for_network: bool,
}

/// The steps in which the two modes differ. A step that only one of them needs does nothing by default.
#[allow(unused_variables)]
pub(crate) trait Coherence<L: Layer>: Send + Sync {
    fn policy(&self) -> CoherencePolicy;

    fn coverage(&self) -> WatchCoverage;

    /// How long the kernel may cache the node's dentry and attributes.
    fn ttl(&self, node: &Node<L>, state: &NodeState<L>) -> Duration;

    /// How long the kernel may cache that a name in `dir` does not exist.
    fn negative_ttl(&self, dir: NodeId) -> Duration;

    /// The status that a lookup should give for a node whose inode it saw with `status`, or `None` if the node is outdated.
    fn confirm_lookup(&self, node: &Arc<Node<L>>, status: Status) -> Option<Status>;

    /// Fails with `ESTALE` if the node is stale, or if `status`, which is its own, shows that it must become so.
    fn check_unchanged(&self, node: &Arc<Node<L>>, status: &Status) -> rustix::io::Result<()>;

    /// The kernel has evicted the node's inode, while the replies to this many lookups were still on their way.
    fn evicted(&self, node: &Node<L>, lookups_left: u64) {}

    /// The node has left the inode table.
    fn forgotten(&self, node: &Arc<Node<L>>) {}

    /// Lets the layer prepare a directory that has just been made.
    fn furnish(&self, dir: &DirRef<'_, L>) -> Result<()>;

    /// Begins a program's listing at `position`. It leaves the atime alone: fuser does not pass on the flags of a READDIR,
    /// and an OPENDIR to learn of `O_NOATIME` would cost each listing two more requests.
    fn read_dir(&self, dir: &DirRef<'_, L>, position: u64) -> Result<DirReader>;

    fn prefetcher(&self) -> Option<&DirPrefetcher> {
        None
    }

    /// Adds a handle to a regular file. At the node's first opening, a small file may be handed to `prefill` whole.
    fn open(&self, node: &Arc<Node<L>>, handle: HandleId, prefill: Option<Prefill<'_>>) -> Result<()>;

    /// The same for an empty file that has just been created, and that `fd` has open for writing.
    fn open_created(&self, node: &Arc<Node<L>>, handle: HandleId, fd: OwnedFd);

    /// The program asked for `O_EXCL` too, and creating the file took this long.
    fn created_exclusively(&self, file: NodeId, took: Duration) {}

    /// Must precede each change to a node's contents or times. What it returns must live until the change is done.
    fn begin_change<'a>(
        &self,
        node: &'a Arc<Node<L>>,
        fd: &Arc<OwnedFd>,
    ) -> rustix::io::Result<Option<OwnChange<'a, L>>>;

    /// Must precede whatever looks at the lower file, or must come after the writes so far. Returns a descriptor if writes
    /// may have been buffered.
    fn send_buffered(&self, node: &Node<L>) -> Option<Arc<OwnedFd>> {
        None
    }

    /// The handle is about to be removed from the node.
    fn closing(&self, node: &Arc<Node<L>>, handle: HandleId) {}

    /// Returns once a [conflict copy](super::displaced) is durable, if the file needs one.
    fn save_if_displaced(&self, node: &Arc<Node<L>>) -> Result<()>;

    /// The same for all open files, whose closing may come too late.
    fn save_all_displaced(&self) -> Result<()>;

    /// Makes durable what `syncfs` on the lower storage leaves out.
    fn sync_beyond_syncfs(&self) -> Result<()> {
        Ok(())
    }

    /// Handles the reports of changes from outside, if there can be any, until `stop` becomes readable.
    fn follow_changes(&self, stop: BorrowedFd<'_>, observer: &ChangeObserver<'_>) -> Result<()> {
        Ok(())
    }

    /// The layer is back, and files that stayed open for writing go on. If it `was_missed`, reports of changes were dropped.
    fn layer_restored(&self, was_missed: bool) {}

    /// From a lock or an unmount on, waits for other machines are cut short. One that is stuck must not keep the key in
    /// this machine's memory.
    fn set_shutting_down(&self, is_shutting_down: bool) {}
}

/// Chooses watched mode wherever that works.
pub(super) fn start<L: Layer>(sb: &Arc<Superblock<L>>, wants_shared: bool) -> Result<Box<dyn Coherence<L>>> {
    let is_remote = storage::is_remote(sb.resolver.root_fd.as_fd())?;
    let why = if wants_shared {
        UnwatchedReason::Asked
    } else if is_remote {
        tracing::info!("running in shared mode, because {}", UnwatchedReason::Remote);
        UnwatchedReason::Remote
    } else {
        match Marks::new(Arc::clone(sb)) {
            Ok(marks) => return Ok(Box::new(Watched::start(Arc::clone(sb), marks)?)),
            Err(why) => {
                tracing::warn!("running in shared mode, which is slower, because {why}");
                why
            }
        }
    };
    Ok(Box::new(Shared::start(Arc::clone(sb), why, is_remote)?))
}
