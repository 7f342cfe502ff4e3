//! A lower file's pages in the kernel's cache, and their way to the disk.
//!
//! Large transfers are kept out of that cache. That only saves time, so errors there are ignored.

#![allow(unsafe_code)]

use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use rustix::fs::{Advice, OFlags, fadvise, fcntl_getfl};
use rustix::io::{Errno, Result, pread, pwrite};

use crate::errno::check;
use crate::inode::reopen;
use crate::{Settle, Widening};

/// Shorter transfers are not taken for part of a stream. This is the kernel's default readahead.
const STREAM_TRANSFER: usize = 128 << 10;
/// A stream is dropped from the lower cache in steps of this size.
const WINDOW: u64 = 8 << 20;
/// Reads this long come only with deep readahead in the view, so several are under way at once.
const DIRECT_TRANSFER: usize = 512 << 10;
const DIRECT_ALIGNMENT: usize = 4096;
/// This many short reads in a row are taken for random access.
const RANDOM_AFTER: u32 = 8;
/// An image is [read around](Readahead::read_around) in pieces of this size, when reads lie at most so many apart.
const CLUSTER: u64 = 256 << 10;
const NEAR: u64 = 16;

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

#[derive(Default)]
pub(crate) struct Readahead {
    short_reads: AtomicU32,
    /// The number of the [`CLUSTER`] of an image that was read last.
    cluster: AtomicU64,
}

impl Readahead {
    /// The kernel reads ahead in the view, so a stream arrives here as long reads. Short ones that
    /// happen to touch would make the lower file system read ahead for nothing.
    pub(crate) fn before_read(&self, file: BorrowedFd<'_>, len: usize) {
        let advice = if len >= STREAM_TRANSFER {
            (self.short_reads.swap(0, Ordering::Relaxed) >= RANDOM_AFTER).then_some(Advice::Normal)
        } else {
            (self.short_reads.fetch_add(1, Ordering::Relaxed) == RANDOM_AFTER - 1).then_some(Advice::Random)
        };
        if let Some(advice) = advice {
            let _ = fadvise(file, 0, None, advice);
        }
    }

    /// The files of a folder lie side by side in an image, and are read in any order. So a short read near the one
    /// before brings in all that is around it. Random reads of a large file do not.
    pub(crate) fn read_around(&self, file: BorrowedFd<'_>, offset: u64, len: usize) {
        let cluster = offset / CLUSTER;
        if len < STREAM_TRANSFER
            && (1..=NEAR).contains(&self.cluster.swap(cluster, Ordering::Relaxed).abs_diff(cluster))
        {
            let _ = fadvise(file, cluster * CLUSTER, NonZeroU64::new(CLUSTER), Advice::WillNeed);
        }
    }
}

/// Reads straight from the disk, if the read is long, aligned and not cached. Returns how much of
/// `buffer` it filled.
pub(crate) fn read_direct(
    file: BorrowedFd<'_>,
    buffer: &mut [u8],
    offset: u64,
    is_image: bool,
    widening: Widening,
) -> usize {
    // The file system in an image does its own readahead, so no read of that is left to the lower one.
    let (len, shortest) = (buffer.len(), if is_image { STREAM_TRANSFER } else { DIRECT_TRANSFER });
    let is_uncached = || cachestat(file, offset..offset + len as u64).is_ok_and(|pages| pages.cached == 0);
    if len < shortest || !is_aligned(buffer, offset) || !is_uncached() {
        return 0;
    }
    fcntl_getfl(file)
        .and_then(|flags| reopen(file, OFlags::RDONLY | OFlags::DIRECT | (flags & OFlags::NOATIME), widening))
        .and_then(|direct| pread(direct, buffer, offset))
        .unwrap_or(0)
}

/// Writes straight to the disk, if the write is long and aligned. Returns how much of `data` it wrote.
///
/// The file is opened anew each time, since its descriptor can be [redirected](crate::inode::redirect).
pub(crate) fn write_direct(file: BorrowedFd<'_>, data: &[u8], offset: u64, widening: Widening) -> usize {
    if data.len() < STREAM_TRANSFER || !is_aligned(data, offset) {
        return 0;
    }
    reopen(file, OFlags::WRONLY | OFlags::DIRECT, widening)
        .and_then(|direct| pwrite(direct, data, offset))
        .unwrap_or(0)
}

/// Whether `O_DIRECT` takes this buffer at this offset.
fn is_aligned(buffer: &[u8], offset: u64) -> bool {
    (buffer.as_ptr().addr() | buffer.len() | offset as usize).is_multiple_of(DIRECT_ALIGNMENT)
}

/// The kernel caches the clear text, so a stream's stored form need not stay cached too.
///
/// Dropping starts the writeback of dirty pages and leaves them, so later calls cover them again.
/// It stays a window behind, clear of the requests that are still under way.
pub(crate) fn drop_behind(file: BorrowedFd<'_>, offset: u64, len: usize) {
    let end = offset + len as u64;
    if len >= STREAM_TRANSFER && offset / WINDOW != end / WINDOW {
        let until = (end / WINDOW - 1) * WINDOW;
        let from = until.saturating_sub(16 * WINDOW);
        if let Some(len) = NonZeroU64::new(until - from) {
            let _ = fadvise(file, from, Some(len), Advice::DontNeed);
        }
    }
}
