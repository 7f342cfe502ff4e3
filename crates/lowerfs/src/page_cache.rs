//! A file's pages in the kernel's cache, and their way to the disk.

#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{Advice, fadvise};
use rustix::io::{Errno, Result};

use crate::Settle;
use crate::errno::check;

/// Counts of the kernel's pages.
pub(crate) struct PageCounts {
    pub(crate) cached: u64,
    pub(crate) dirty: u64,
}

/// As `sync_file_range`. An empty range means the rest of the file.
pub fn settle(file: BorrowedFd<'_>, range: Range<u64>, how: Settle) -> Result<()> {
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

/// Has the kernel begin to read the first `len` bytes into its cache.
pub fn prefetch(file: BorrowedFd<'_>, len: u64) -> Result<()> {
    fadvise(file, 0, len.try_into().ok(), Advice::WillNeed)
}

/// What the kernel's cache holds of a range that is not empty. Needs Linux 6.5.
pub(crate) fn cachestat(file: BorrowedFd<'_>, range: Range<u64>) -> Result<PageCounts> {
    /// `cachestat`, with one number on every architecture but Alpha and MIPS.
    const NUMBER: libc::c_long = 451;
    // `struct cachestat_range`, and `struct cachestat`, which begins with those two counts.
    let range = [range.start, range.end - range.start];
    let mut counts = [0u64; 5];
    // SAFETY: both arrays are laid out as those structures are, and outlive the call.
    let result = unsafe { libc::syscall(NUMBER, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0) };
    check(result as libc::c_int).map(|_| PageCounts { cached: counts[0], dirty: counts[1] })
}
