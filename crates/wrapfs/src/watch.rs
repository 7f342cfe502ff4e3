//! Hears of changes that other programs make in the lower folders, where [`fanotify`] tells of them.

use std::collections::HashSet;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use parking_lot::Mutex;
use rustix::io::{Errno, Result};

use lowerfs::fanotify;
pub(crate) use lowerfs::fanotify::{Event, WatchId};

/// Why changes in a lower folder are not heard of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unwatched {
    /// The mount's options ask for shared mode.
    Asked,
    /// Other machines, or a FUSE daemon, can change it without the kernel.
    Remote,
    /// fanotify has refused.
    Refused(Errno),
}

/// How much of the lower folder is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Coverage {
    All,
    /// `why` is that of the latest folder to be left out.
    AllBut {
        folders: usize,
        why: Unwatched,
    },
    /// The mount runs in shared mode.
    Nothing(Unwatched),
}

impl fmt::Display for Unwatched {
    /// A clause that follows "because".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Asked => "the mount's options ask for it",
            Self::Remote => "the storage is a network or FUSE file system",
            Self::Refused(Errno::NOSPC) => {
                "this user has reached the sysctl fs.fanotify.max_user_marks, which root can raise"
            }
            Self::Refused(Errno::MFILE) => {
                "this user has reached the sysctl fs.fanotify.max_user_groups, which root can raise"
            }
            Self::Refused(Errno::XDEV) => "fanotify cannot watch this btrfs subvolume",
            Self::Refused(Errno::NODEV | Errno::NOTSUP) => "fanotify cannot watch this file system",
            Self::Refused(Errno::PERM | Errno::NOSYS | Errno::INVAL) => {
                "the kernel or the container denies this user fanotify"
            }
            Self::Refused(errno) => return write!(f, "fanotify failed: {errno}"),
        })
    }
}

pub(crate) struct Watch {
    fd: OwnedFd,
    unclear: Mutex<HashSet<WatchId>>,
}

impl Watch {
    pub(crate) fn new() -> Result<Self> {
        fanotify::new_group().map(|fd| Self { fd, unclear: Mutex::default() })
    }

    pub(crate) fn add(&self, folder: BorrowedFd<'_>) -> Result<()> {
        fanotify::add(self.as_fd(), folder)
    }

    pub(crate) fn remove(&self, folder: BorrowedFd<'_>) -> Result<()> {
        fanotify::remove(self.as_fd(), folder)
    }

    /// Has the next [`read`](Self::read) give [`Event::Unclear`]. Returns whether that is news.
    pub(crate) fn mark_unclear(&self, folder: WatchId) -> bool {
        self.unclear.lock().insert(folder)
    }

    /// Takes a batch off the queue, leaving out what this process did itself. `None` if the
    /// queue is empty.
    pub(crate) fn read(&self) -> Result<Option<Vec<Event>>> {
        let unclear = Vec::from_iter(self.unclear.lock().drain().map(|folder| Event::Unclear { folder }));
        if !unclear.is_empty() {
            return Ok(Some(unclear));
        }
        fanotify::read(self.as_fd())
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
