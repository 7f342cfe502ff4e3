//! A file's space, its pages in the kernel's cache, and their way to the disk.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{self, FallocateFlags};
use rustix::io::{Errno, Result};

use crate::Settle;
use crate::sys::{CacheState, check};

/// Leaves the size as it is.
pub(crate) fn reserve(file: BorrowedFd<'_>, range: Range<u64>) -> Result<()> {
    fs::fallocate(file, FallocateFlags::KEEP_SIZE, range.start, range.end - range.start)
}

pub(crate) fn punch_hole(file: BorrowedFd<'_>, range: Range<u64>) -> Result<()> {
    fs::fallocate(
        file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        range.start,
        range.end - range.start,
    )
}

/// Gives `copy` the contents of `file`, in the same blocks.
pub fn clone_into(copy: BorrowedFd<'_>, file: BorrowedFd<'_>) -> Result<()> {
    fs::ioctl_ficlone(copy, file)
}

/// Syncs the whole file system that `fd` is on.
pub fn sync_storage(fd: BorrowedFd<'_>) -> Result<()> {
    fs::syncfs(fd)
}

pub(crate) fn settle(file: BorrowedFd<'_>, range: Range<u64>, how: Settle) -> Result<()> {
    let flags = match how {
        Settle::Wait => libc::SYNC_FILE_RANGE_WAIT_BEFORE,
        Settle::Flush => {
            libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER
        }
    };
    let start = range.start.try_into().map_err(|_| Errno::FBIG)?;
    let len = (range.end - range.start).try_into().map_err(|_| Errno::FBIG)?;
    // SAFETY: the call takes integers only.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, flags) }).map(drop)
}

/// What the kernel's cache holds of a range that is not empty. Needs Linux 6.5.
pub(crate) fn cache_state(file: BorrowedFd<'_>, range: Range<u64>) -> Result<CacheState> {
    /// `cachestat`, with one number on every architecture but Alpha and MIPS.
    const NUMBER: libc::c_long = 451;
    // `struct cachestat_range`, and `struct cachestat`, which begins with those two counts.
    let range = [range.start, range.end - range.start];
    let mut counts = [0u64; 5];
    // SAFETY: both arrays are laid out as those structures are, and outlive the call.
    let result = unsafe { libc::syscall(NUMBER, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0) };
    check(result as libc::c_int).map(|_| CacheState { cached: counts[0], dirty: counts[1] })
}
