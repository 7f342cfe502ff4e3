//! Converts between paths and descriptors, without waiting for a server or a daemon.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Result;

use crate::StoredName;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The path by which the kernel knows the folder, or knew it until its dentry was dropped.
pub fn path_of(folder: BorrowedFd<'_>) -> Option<PathBuf> {
    let link = fs::readlink(proc_path(folder), Vec::new()).ok()?.into_bytes();
    Some(OsStr::from_bytes(link.strip_suffix(b" (deleted)").unwrap_or(&link)).into())
}

/// Opens a folder with `O_PATH`. Fails with `EAGAIN` unless the dentry cache has the whole answer. Needs Linux 5.12.
pub fn open_cached(path: &Path) -> Result<OwnedFd> {
    fs::openat2(CWD, path, FOLDER, Mode::empty(), ResolveFlags::CACHED)
}

/// Opens one component of a path, following a symbolic link. A file system that is mounted on `name` gets no request.
pub fn open_step(folder: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd> {
    fs::openat(folder, name, FOLDER, Mode::empty())
}

/// The path of a descriptor in `/proc`, for calls that take only a path or refuse an `O_PATH` descriptor. Following it leads
/// to the inode, and no further.
pub fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// The same for an entry of that folder, for calls that have no form with a descriptor and a name.
pub(crate) fn proc_entry_path(folder: BorrowedFd<'_>, name: &StoredName) -> Vec<u8> {
    [proc_path(folder).as_os_str().as_bytes(), b"/", name.as_bytes()].concat()
}
