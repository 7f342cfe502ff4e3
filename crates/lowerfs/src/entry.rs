//! One system call each on an entry of a folder, with no regard for modes or for what the storage lacks.
//!
//! A mount calls these, since the kernel has judged the request and the program sees the storage's own answer.
//! Everything else uses [`Dir`](crate::Dir), which is built on them.

use std::os::fd::{AsFd, OwnedFd};

pub use rustix::fs::RenameFlags;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Result;

use crate::StoredName;
use crate::errno::retry;
use crate::inode::open_with;
use crate::paths::proc_path;

/// Opens an entry, or with `O_CREAT` makes a file of this mode.
pub fn open(folder: impl AsFd, name: &StoredName, flags: OFlags, mode: u32) -> Result<OwnedFd> {
    // The entry may have been swapped since it was examined. Without these flags a FIFO in its place would
    // hang the call, and a terminal could become this process's own.
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    open_with(flags, |flags| {
        retry(|| fs::openat(&folder, name.as_os_str(), flags, Mode::from_raw_mode(mode)))
    })
}

/// Makes a file without a name, as `O_TMPFILE` does.
pub fn create_unnamed(folder: impl AsFd, flags: OFlags, mode: u32) -> Result<OwnedFd> {
    open_with(flags | OFlags::TMPFILE, |flags| {
        retry(|| fs::openat(&folder, c".", flags, Mode::from_raw_mode(mode)))
    })
}

/// As `mkdirat`.
pub fn mkdir(folder: impl AsFd, name: &StoredName, mode: u32) -> Result<()> {
    retry(|| fs::mkdirat(&folder, name.as_os_str(), Mode::from_raw_mode(mode)))
}

/// As `mknodat`.
pub fn mknod(folder: impl AsFd, name: &StoredName, kind: FileType, mode: u32, device: u64) -> Result<()> {
    retry(|| fs::mknodat(&folder, name.as_os_str(), kind, Mode::from_raw_mode(mode), device))
}

/// As `symlinkat`.
pub fn symlink(folder: impl AsFd, name: &StoredName, target: &[u8]) -> Result<()> {
    retry(|| fs::symlinkat(target, &folder, name.as_os_str()))
}

/// Gives the inode behind `fd` a further name.
pub fn link(folder: impl AsFd, name: &StoredName, fd: impl AsFd) -> Result<()> {
    retry(|| fs::linkat(CWD, proc_path(fd.as_fd()), &folder, name.as_os_str(), AtFlags::SYMLINK_FOLLOW))
}

/// As `renameat2`. Storage that lacks a flag fails, with no common error.
pub fn rename(
    from: (impl AsFd, &StoredName),
    to: (impl AsFd, &StoredName),
    flags: RenameFlags,
) -> Result<()> {
    retry(|| fs::renameat_with(&from.0, from.1.as_os_str(), &to.0, to.1.as_os_str(), flags))
}

/// Removes an entry that is no folder.
pub fn unlink(folder: impl AsFd, name: &StoredName) -> Result<()> {
    retry(|| fs::unlinkat(&folder, name.as_os_str(), AtFlags::empty()))
}

/// Removes an empty folder.
pub fn rmdir(folder: impl AsFd, name: &StoredName) -> Result<()> {
    retry(|| fs::unlinkat(&folder, name.as_os_str(), AtFlags::REMOVEDIR))
}
