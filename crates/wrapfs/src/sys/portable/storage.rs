//! All storage is taken for the kind that can be trusted least.

use std::os::fd::BorrowedFd;

use rustix::io::Result;

pub(crate) fn is_fuse(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(true)
}

pub(crate) fn is_remote(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(true)
}

pub(crate) fn is_stacked(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(true)
}
