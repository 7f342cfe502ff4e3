//! Repeats a call that a mode has refused, with the mode widened.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::{Errno, Result};

use super::Widening;
use crate::errno::retry;
use crate::inode_lock::{InodeGuard, InodeLocks};
use crate::paths::proc_path;
use crate::status::{Status, cached_identity, statx_of};

/// An inode's lock is held while its mode is widened or set. No other lock is taken under it.
static MODE_LOCKS: InodeLocks = InodeLocks::new();
/// How many widenings have begun and ended. With these, a `statx` needs no lock unless it overlaps one.
static BEGUN: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);

impl Widening {
    /// Runs `call`, which must be one plain system call that reads and needs the bits `needed` on `fd`.
    pub(crate) fn read<T>(
        self,
        fd: BorrowedFd<'_>,
        needed: Mode,
        call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        if self == Self::Always { as_owner(fd, needed, call) } else { retry(call) }
    }

    /// The same for a call that changes something.
    pub(crate) fn write<T>(
        self,
        fd: BorrowedFd<'_>,
        needed: Mode,
        call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        if self == Self::Never { retry(call) } else { as_owner(fd, needed, call) }
    }
}

fn as_owner<T>(fd: BorrowedFd<'_>, needed: Mode, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    match retry(&mut call) {
        Err(Errno::ACCESS) => {}
        result => return result,
    }
    let _lock = lock_mode(fd)?;
    let mode = Mode::from_raw_mode(statx_of(fd, AtFlags::STATX_SYNC_AS_STAT)?.mode);
    if mode.contains(needed) {
        // Either the mode is not the cause, or another process has widened it and will put it back.
        return retry(call);
    }
    BEGUN.fetch_add(1, SeqCst);
    let result = chmod(fd, mode | needed).map_err(|_| Errno::ACCESS).and_then(|()| {
        let result = retry(call);
        chmod(fd, mode).and(result)
    });
    ENDED.fetch_add(1, SeqCst);
    result
}

/// Keeps this process from widening the inode's mode. Whoever sets a mode or an ACL must hold it.
pub(crate) fn lock_mode(fd: BorrowedFd<'_>) -> Result<InodeGuard<'static>> {
    Ok(MODE_LOCKS.lock(retry(|| cached_identity(fd))?))
}

/// What `statx` answers at a time when this process has not widened the inode's mode.
pub(crate) fn with_true_mode(statx: impl Fn() -> Result<Status>) -> Result<Status> {
    loop {
        let ended = ENDED.load(SeqCst);
        let first = statx()?;
        if BEGUN.load(SeqCst) == ended {
            return Ok(first);
        }
        let _lock = MODE_LOCKS.lock(first.identity);
        let second = statx()?;
        // A name can lead to another inode by now.
        if second.identity == first.identity {
            return Ok(second);
        }
    }
}

pub(crate) fn chmod(fd: BorrowedFd<'_>, mode: Mode) -> Result<()> {
    retry(|| match fs::fchmod(fd, mode) {
        Err(Errno::BADF) => fs::chmod(proc_path(fd), mode),
        result => result,
    })
}
