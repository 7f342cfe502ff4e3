//! System calls on the lower file system. All of them start from a descriptor, and none follows
//! a symbolic link.

pub(crate) mod attributes;
mod file;
mod inspect;
mod owner_access;
mod reader;
pub(crate) mod remote;
mod scout;
pub(crate) mod side_file;
pub(crate) mod status;
mod stream;

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Mode, OFlags, RawMode, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::{Errno, Result};

pub(crate) use self::file::DiskFile;
pub(crate) use self::inspect::open_entry;
pub(crate) use self::owner_access::{as_owner, keeping_modes, set_mode};
pub(crate) use self::reader::{FolderReader, RawEntry};
pub(crate) use self::scout::Scout;
pub(crate) use self::status::Stamp;
pub use self::status::{Identity, Status, is_one_inode};
use crate::StoredName;
use crate::sys::inode;
use crate::sys::names::open_with;
pub(crate) use crate::sys::storage::{is_fat, is_fuse, is_gluster, is_rclone, is_remote, is_smb, is_stacked};

/// Network and FUSE file systems can answer any call with `EINTR`, which programs do not expect
/// from a disk. One that never stops must not hang the request.
pub(crate) fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    const ATTEMPTS: usize = 100;
    (0..ATTEMPTS).map(|_| call()).find(|result| !matches!(result, Err(Errno::INTR))).unwrap_or(Err(Errno::IO))
}

pub(crate) fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as RawMode)
}

pub(crate) fn open_at(
    folder: BorrowedFd<'_>,
    name: &StoredName,
    flags: OFlags,
    mode: u32,
) -> Result<OwnedFd> {
    // Without NONBLOCK, a FIFO put in a file's place would hang the request.
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    open_with(flags, |flags| retry(|| rustix::fs::openat(folder, name.as_os_str(), flags, self::mode(mode))))
}

/// Opens the inode behind `fd` again, even if its mode keeps its owner out.
pub(crate) fn reopen(fd: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd> {
    let needed = if flags.contains(OFlags::RDWR) { Mode::RUSR | Mode::WUSR } else { Mode::RUSR };
    open_with(flags | OFlags::CLOEXEC, |flags| as_owner(fd, needed, || inode::open(fd, flags)))
}

/// A time that is `None` stays as it is.
pub(crate) fn set_times(
    fd: BorrowedFd<'_>,
    accessed: Option<Timespec>,
    modified: Option<Timespec>,
) -> Result<()> {
    let omit = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times =
        Timestamps { last_access: accessed.unwrap_or(omit), last_modification: modified.unwrap_or(omit) };
    retry(|| match rustix::fs::utimensat(fd, c"", &times, AtFlags::EMPTY_PATH) {
        // The empty path needs Linux 5.8.
        Err(Errno::INVAL) => inode::set_times(fd, &times),
        result => result,
    })
}
