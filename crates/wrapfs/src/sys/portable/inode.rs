//! Reaches the inode behind any descriptor with an empty path, as FreeBSD allows.

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, Access, AtFlags, Mode, OFlags, Timestamps};
use rustix::io::{Errno, Result};

pub(crate) fn open(fd: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd> {
    fs::openat(fd, c"", flags | OFlags::EMPTY_PATH, Mode::empty())
}

pub(crate) fn access(fd: BorrowedFd<'_>, wanted: Access) -> Result<()> {
    fs::accessat(fd, c"", wanted, AtFlags::EACCESS | AtFlags::EMPTY_PATH)
}

pub fn set_mode(fd: BorrowedFd<'_>, mode: Mode) -> Result<()> {
    fs::chmodat(fd, c"", mode, AtFlags::EMPTY_PATH)
}

pub(crate) fn set_times(fd: BorrowedFd<'_>, times: &Timestamps) -> Result<()> {
    fs::utimensat(fd, c"", times, AtFlags::EMPTY_PATH)
}

/// Only root may. To others this is storage without hard links.
pub(crate) fn link(fd: BorrowedFd<'_>, folder: BorrowedFd<'_>, name: &OsStr) -> Result<()> {
    fs::linkat(fd, c"", folder, name, AtFlags::EMPTY_PATH)
}

pub(crate) fn redirect(_: BorrowedFd<'_>, _: BorrowedFd<'_>) -> Result<()> {
    Err(Errno::NOTSUP)
}
