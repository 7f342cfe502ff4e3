//! Only a view looks for its folder by a path.

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};

use crate::disk::{Identity, Status};

pub(crate) fn path_of(_: BorrowedFd<'_>) -> Option<PathBuf> {
    None
}

pub(crate) fn open_cached(_: &Path) -> Result<OwnedFd> {
    Err(Errno::NOTSUP)
}

pub(crate) fn open_step(_: BorrowedFd<'_>, _: &OsStr) -> Result<OwnedFd> {
    Err(Errno::NOTSUP)
}

pub(crate) fn cached_identity(fd: BorrowedFd<'_>) -> Result<Identity> {
    Ok(Status::of(fd)?.identity)
}

pub(crate) fn is_view_of(_: u64, _: &Path) -> bool {
    false
}
