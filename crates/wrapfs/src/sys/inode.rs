//! Reaches the inode behind any descriptor through `/proc/self/fd`, for calls that refuse `O_PATH`.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, Access, AtFlags, CWD, Mode, OFlags, Timestamps};
use rustix::io::Result;

use crate::sys::check;

/// Following it leads to the inode, and no further.
pub(super) fn path(fd: BorrowedFd<'_>) -> CString {
    CString::new(format!("/proc/self/fd/{}", fd.as_raw_fd())).expect("digits hold no NUL")
}

pub(crate) fn open(fd: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd> {
    fs::open(path(fd), flags, Mode::empty())
}

pub(crate) fn access(fd: BorrowedFd<'_>, wanted: Access) -> Result<()> {
    fs::accessat(CWD, path(fd), wanted, AtFlags::EACCESS)
}

pub fn set_mode(fd: BorrowedFd<'_>, mode: Mode) -> Result<()> {
    fs::chmod(path(fd), mode)
}

pub(crate) fn set_times(fd: BorrowedFd<'_>, times: &Timestamps) -> Result<()> {
    fs::utimensat(CWD, path(fd), times, AtFlags::empty())
}

pub(crate) fn link(fd: BorrowedFd<'_>, folder: BorrowedFd<'_>, name: &OsStr) -> Result<()> {
    fs::linkat(CWD, path(fd), folder, name, AtFlags::SYMLINK_FOLLOW)
}

/// Makes `fd` lead to the open file of `to`, for every thread at once.
pub(crate) fn redirect(fd: BorrowedFd<'_>, to: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the call takes integers only, and `fd` stays open for its owner.
    check(unsafe { libc::dup3(to.as_raw_fd(), fd.as_raw_fd(), libc::O_CLOEXEC) }).map(drop)
}
