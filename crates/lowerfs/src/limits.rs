//! How many files a file system can still hold, and how large they may be.

use std::os::fd::BorrowedFd;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::storage::space;

/// How many more inodes this user can create, if the storage has a limit and says so.
pub fn free_inodes(fd: BorrowedFd<'_>) -> Option<u64> {
    space(fd).ok().filter(|space| space.f_files > 0).map(|space| space.f_favail)
}

/// Whether a file like this one can be `size` bytes long. It only moves the file's position, which `lseek` refuses to
/// put beyond that limit.
pub fn allows_size(file: BorrowedFd<'_>, size: u64) -> bool {
    seek(file, SeekFrom::Start(size)) != Err(Errno::INVAL)
}

/// How many descriptors this process may have open, unless there is no limit.
pub(crate) fn descriptor_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current
}
