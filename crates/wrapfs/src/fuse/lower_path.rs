//! Stops a view when another folder takes the path of its lower folder.
//!
//! A view works from a descriptor, so it follows its folder through renames. After a restore from a backup it would go on
//! saving into the old folder, and the next mount would show none of that. No event tells in time of a renamed parent or
//! of a new mount, so the path is looked up again.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use lowerfs::{Dir, Identity, Status, Widening, cached_identity, is_one_inode, paths, storage};
use parking_lot::Mutex;
use rustix::fs::CWD;
use rustix::io::Errno;

use crate::StoredName;

/// In a dense stream of requests, the path is looked up once in this many microseconds.
const INTERVAL: u64 = 1000;
/// That limit applies after this many lookups in a row.
const BURST: u64 = 16;

/// The name of the warnings and errors that tell of a change of state. A log must not take them for repeats.
pub const STATE_CHANGE: &str = "state change";

/// What has become of the lower folder since the mount.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LowerState {
    /// It is at its path, or it has moved and nothing has taken its place.
    Usable,
    /// It has no link left.
    Deleted,
    /// Its path leads to another folder.
    Replaced {
        /// Where it is now, unless a mount hides it or its file system was detached.
        moved_to: Option<PathBuf>,
    },
}

pub(super) struct LowerPath {
    folder: OwnedFd,
    /// `None` if no path led to the folder once the view was mounted, as when the view covers it.
    path: Option<PathBuf>,
    device: u64,
    /// The number under which the folder was last found at its path. Network and FUSE storage can give it a new one.
    inode: AtomicU64,
    view_device: u64,
    is_stopped: AtomicBool,
    /// Held while `is_stopped` changes, so that the log has the changes in their order.
    changing: Mutex<()>,
    began: Instant,
    /// The token bucket of [`check_sampled`](Self::check_sampled): when it is full again, in microseconds since `began`.
    full_at: AtomicU64,
}

impl LowerPath {
    /// Sends no request to the view, which nobody need be serving yet.
    pub(super) fn new(folder: OwnedFd, view_device: u64) -> Result<Self> {
        let identity = cached_identity(folder.as_fd())?;
        let mut this = Self {
            path: None,
            folder,
            device: identity.device,
            inode: identity.inode.into(),
            view_device,
            is_stopped: false.into(),
            changing: Mutex::default(),
            began: Instant::now(),
            full_at: 0.into(),
        };
        this.path = this.current_path();
        Ok(this)
    }

    /// Fails with `ESTALE` unless the folder is [usable](LowerState::Usable) at this moment.
    pub(super) fn check(&self) -> Result<()> {
        if self.state() == LowerState::Usable { Ok(()) } else { Err(Errno::STALE.into()) }
    }

    /// As [`check`](Self::check), for requests that come in streams. Amid one, it can be a millisecond behind.
    pub(super) fn check_sampled(&self) -> Result<()> {
        let now = self.began.elapsed().as_micros() as u64;
        let take = |full_at: u64| (full_at < now + BURST * INTERVAL).then(|| full_at.max(now) + INTERVAL);
        let is_due =
            self.is_stopped.load(Relaxed) || self.full_at.fetch_update(Relaxed, Relaxed, take).is_ok();
        if is_due { self.check() } else { Ok(()) }
    }

    /// Looks the path up, and logs when the view stops or goes on.
    pub(super) fn state(&self) -> LowerState {
        let Some(path) = &self.path else { return LowerState::Usable };
        let state = self.examine(path);
        let is_stopped = state != LowerState::Usable;
        let change = (self.is_stopped.load(Relaxed) != is_stopped).then(|| self.changing.lock());
        if change.is_some() && self.is_stopped.swap(is_stopped, Relaxed) != is_stopped {
            let path = path.display();
            match state {
                LowerState::Usable => {
                    tracing::info!("the view works again, since no other folder is at {path}")
                }
                LowerState::Deleted => {
                    tracing::error!(
                        name: STATE_CHANGE,
                        "the view has stopped, because {path} was deleted; restore it, and mount again"
                    );
                }
                LowerState::Replaced { .. } => tracing::error!(
                    name: STATE_CHANGE,
                    "the view has stopped, because another folder is at {path} now; mount again, or put the old one back"
                ),
            }
        }
        state
    }

    fn examine(&self, path: &Path) -> LowerState {
        let found = self.open(path);
        let own = Identity { device: self.device, inode: self.inode.load(Relaxed) };
        if found.as_ref().is_some_and(|(_, identity)| *identity == own) {
            return LowerState::Usable;
        }
        let folder = self.folder.as_fd();
        // Some FUSE storage gives every folder a link count of 0.
        if storage::is_remote(folder) == Ok(false) && Status::of(folder).is_ok_and(|status| status.links == 0)
        {
            return LowerState::Deleted;
        }
        let Some((found, identity)) = found else { return LowerState::Usable };
        let is_harmless = if identity.device != self.device {
            storage::mountinfo::of_device(identity.device).is_some_and(|mount| mount.is_view_of(path))
        } else if self.is_renumbered(found.as_fd(), path) {
            self.inode.store(identity.inode, Relaxed);
            true
        } else {
            // Programs often create a missing folder again. That is harmless, since no mount takes an empty one for the volume.
            matches!(first_entry(found.as_fd()), Ok(None))
        };
        if is_harmless { LowerState::Usable } else { LowerState::Replaced { moved_to: self.current_path() } }
    }

    fn current_path(&self) -> Option<PathBuf> {
        let (path, own) = (paths::path_of(self.folder.as_fd())?, cached_identity(self.folder.as_fd()).ok()?);
        (self.open(&path)?.1 == own).then_some(path)
    }

    /// The folder at `path`, unless the way leads into the view. A LOOKUP there could wait for the request that is being served.
    fn open(&self, path: &Path) -> Option<(OwnedFd, Identity)> {
        let outside = |fd: OwnedFd| {
            let identity = cached_identity(fd.as_fd()).ok()?;
            (identity.device != self.view_device).then_some((fd, identity))
        };
        match paths::open_cached(path) {
            Ok(found) => outside(found),
            Err(Errno::NOENT) => None,
            Err(_) => {
                let step = |from: BorrowedFd<'_>, name| outside(paths::open_step(from, name).ok()?);
                let mut names = path.iter();
                let root = step(CWD, names.next()?)?;
                names.try_fold(root, |(folder, _), name| step(folder.as_fd(), name))
            }
        }
    }

    /// Whether `found` is the lower folder under a new inode number. Storage that goes by paths, as rclone and SMB do,
    /// makes a new inode for a folder that its client has forgotten.
    fn is_renumbered(&self, found: BorrowedFd<'_>, path: &Path) -> bool {
        let folder = self.folder.as_fd();
        if storage::is_remote(found) != Ok(true) || paths::path_of(folder).is_none_or(|now| now != path) {
            return false;
        }
        is_one_inode(folder, found) == Some(true)
            // rclone makes up the times of folders where the remote keeps none.
            || storage::is_rclone(found) == Ok(true)
            || look_alike(folder, found)
    }
}

/// Two folders that were renamed in one tick of the clock have the same ctime, so an entry is compared too.
fn look_alike(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> bool {
    let Ok(Some(entry)) = first_entry(other) else { return false };
    let times = |status: Status| (status.birth, status.modified, status.changed);
    let look =
        |folder| Some([Status::fresh(folder).ok()?, Status::fresh_at(folder, &entry).ok()?].map(times));
    look(one).is_some_and(|own| Some(own) == look(other))
}

fn first_entry(folder: BorrowedFd<'_>) -> Result<Option<StoredName>> {
    Dir::new(folder.try_clone_to_owned()?, None, Widening::Never).names()?.next().transpose()
}
