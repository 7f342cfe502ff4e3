//! Record locks that belong to an open file description, `flock`, and leases.

#![allow(unsafe_code)]

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, Result};

use crate::errno::{check, retry};

/// `F_RDLCK` or `F_WRLCK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum LockKind {
    Read,
    Write,
}

impl LockKind {
    /// From the number that `fcntl` and FUSE use. `None` stands for no lock.
    pub fn from_raw(raw: i32) -> Option<Self> {
        [Self::Read, Self::Write].into_iter().find(|&kind| Self::to_raw(Some(kind)) == raw)
    }

    /// The reverse of [`from_raw`](Self::from_raw).
    pub fn to_raw(kind: Option<Self>) -> i32 {
        match kind {
            Some(Self::Read) => libc::F_RDLCK as _,
            Some(Self::Write) => libc::F_WRLCK as _,
            None => libc::F_UNLCK as _,
        }
    }
}

/// Takes a record lock, and returns whether it was free. Network clients do not all release one when its description closes.
pub fn try_lock(file: BorrowedFd<'_>, range: RangeInclusive<u64>, kind: LockKind) -> io::Result<bool> {
    match record_lock(file, libc::F_OFD_SETLK, Some(kind), range) {
        Ok(_) => Ok(true),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Nothing ends this wait but the lock.
pub fn wait_for_lock(file: BorrowedFd<'_>, range: RangeInclusive<u64>, kind: LockKind) -> io::Result<()> {
    Ok(record_lock(file, libc::F_OFD_SETLKW, Some(kind), range).map(drop)?)
}

/// Releases this description's record locks on a range.
pub fn unlock(file: BorrowedFd<'_>, range: RangeInclusive<u64>) -> io::Result<()> {
    Ok(record_lock(file, libc::F_OFD_SETLK, None, range).map(drop)?)
}

/// A record lock of another description that stands in the way of this one.
pub fn conflict(
    file: BorrowedFd<'_>,
    range: RangeInclusive<u64>,
    kind: LockKind,
) -> io::Result<Option<(RangeInclusive<u64>, LockKind)>> {
    let (kind, range) = record_lock(file, libc::F_OFD_GETLK, Some(kind), range)?;
    Ok(kind.map(|kind| (range, kind)))
}

/// Takes a `flock`, and returns whether it was free. The descriptor must not be `O_PATH`.
pub fn try_flock(file: BorrowedFd<'_>, kind: LockKind) -> io::Result<bool> {
    let operation = match kind {
        LockKind::Read => FlockOperation::NonBlockingLockShared,
        LockKind::Write => FlockOperation::NonBlockingLockExclusive,
    };
    match retry(|| flock(file, operation)) {
        Err(Errno::WOULDBLOCK) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

/// One of `fcntl`'s commands for record locks. Returns the kind and the bytes as the call leaves them.
fn record_lock(
    file: BorrowedFd<'_>,
    command: libc::c_int,
    kind: Option<LockKind>,
    range: RangeInclusive<u64>,
) -> Result<(Option<LockKind>, RangeInclusive<u64>)> {
    const LAST: u64 = i64::MAX as u64;
    let len = if *range.end() == LAST { 0 } else { range.end() - range.start() + 1 };
    // SAFETY: all zeros are a valid `flock`.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = LockKind::to_raw(kind) as _;
    lock.l_start = (*range.start()).try_into().map_err(|_| Errno::OVERFLOW)?;
    lock.l_len = len.try_into().map_err(|_| Errno::OVERFLOW)?;
    // SAFETY: these commands take a `flock`, which outlives the call.
    retry(|| check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) }))?;
    let first = lock.l_start as u64;
    Ok((
        LockKind::from_raw(lock.l_type.into()),
        first..=if lock.l_len > 0 { first + (lock.l_len - 1) as u64 } else { LAST },
    ))
}

/// Takes a read lease and gives it back. `EAGAIN` means that the file is open for writing.
pub fn try_read_lease(file: BorrowedFd<'_>) -> Result<()> {
    const F_SETSIG: libc::c_int = 10;
    // A writer that comes between is announced by a signal. SIGIO would end the process, and SIGURG is ignored.
    // SAFETY: the call takes integers only.
    check(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) })?;
    // SAFETY: likewise.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) })?;
    // SAFETY: likewise.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) }).map(drop)
}
