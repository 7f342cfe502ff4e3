//! Leases, and record locks that belong to an open file description.

use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::{Errno, Result};

use crate::disk::remote::LockKind;
use crate::sys::check;

/// `None` unlocks.
pub(crate) fn set(file: BorrowedFd<'_>, range: RangeInclusive<u64>, kind: Option<LockKind>) -> Result<()> {
    record_lock(file, libc::F_OFD_SETLK, LockKind::to_raw(kind), range).map(drop)
}

pub(crate) fn wait_for(file: BorrowedFd<'_>, range: RangeInclusive<u64>, kind: LockKind) -> Result<()> {
    record_lock(file, libc::F_OFD_SETLKW, LockKind::to_raw(Some(kind)), range).map(drop)
}

pub(crate) fn conflict(
    file: BorrowedFd<'_>,
    range: RangeInclusive<u64>,
    kind: LockKind,
) -> Result<Option<(RangeInclusive<u64>, LockKind)>> {
    let (kind, range) = record_lock(file, libc::F_OFD_GETLK, LockKind::to_raw(Some(kind)), range)?;
    Ok(LockKind::from_raw(kind).map(|kind| (range, kind)))
}

/// One of `fcntl`'s commands for record locks. Returns the kind and the bytes as the call leaves them.
fn record_lock(
    file: BorrowedFd<'_>,
    command: libc::c_int,
    kind: libc::c_int,
    range: RangeInclusive<u64>,
) -> Result<(libc::c_int, RangeInclusive<u64>)> {
    const LAST: u64 = i64::MAX as u64;
    let len = if *range.end() == LAST { 0 } else { range.end() - range.start() + 1 };
    // SAFETY: all zeros are a valid `flock`.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind as _;
    lock.l_start = (*range.start()).try_into().map_err(|_| Errno::OVERFLOW)?;
    lock.l_len = len.try_into().map_err(|_| Errno::OVERFLOW)?;
    // SAFETY: these commands take a `flock`, which outlives the call.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    let first = lock.l_start as u64;
    Ok((lock.l_type.into(), first..=if lock.l_len > 0 { first + (lock.l_len - 1) as u64 } else { LAST }))
}

/// Takes a read lease and gives it back. `EAGAIN` means that the file is open for writing.
pub(crate) fn try_read_lease(file: BorrowedFd<'_>) -> Result<()> {
    const F_SETSIG: libc::c_int = 10;
    // A writer that comes between is announced by a signal. SIGIO would end the process, and SIGURG is ignored.
    // SAFETY: the call takes integers only.
    check(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) })?;
    // SAFETY: likewise.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) })?;
    // SAFETY: likewise.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) }).map(drop)
}
