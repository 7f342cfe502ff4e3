//! Nothing is known of the cache, and only whole files are synced.

use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustix::io::{Errno, Result};

use crate::Settle;
use crate::sys::CacheState;

/// `posix_fallocate` would change the size.
pub(crate) fn reserve(_: BorrowedFd<'_>, _: Range<u64>) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn punch_hole(_: BorrowedFd<'_>, _: Range<u64>) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub fn clone_into(_copy: BorrowedFd<'_>, _: BorrowedFd<'_>) -> Result<()> {
    Err(Errno::NOTSUP)
}

/// `sync` need not wait, and reports no error. All storage counts as remote, where each file is synced.
pub fn sync_storage(_: BorrowedFd<'_>) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn settle(file: BorrowedFd<'_>, _: Range<u64>, _: Settle) -> Result<()> {
    rustix::fs::fsync(file)
}

pub(crate) fn cache_state(_: BorrowedFd<'_>, _: Range<u64>) -> Result<CacheState> {
    Err(Errno::NOSYS)
}
