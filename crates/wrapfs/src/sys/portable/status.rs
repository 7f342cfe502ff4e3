//! `stat`, which has no birth time and may answer from a cache. Only a view needs a fresh answer.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Stat, Timespec};
use rustix::io::{Errno, Result};

use crate::disk::{Identity, Status};

pub(crate) fn of(fd: BorrowedFd<'_>, _is_fresh: bool) -> Result<Status> {
    fs::fstat(fd).map(convert)
}

pub(crate) fn at(folder: BorrowedFd<'_>, name: &OsStr, _is_fresh: bool) -> Result<Status> {
    fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map(convert)
}

/// `stat` would wait for a view that nobody serves yet.
pub fn device_of(_: &Path) -> Result<(u32, u32)> {
    Err(Errno::NOTSUP)
}

pub(crate) fn file_handle(_: BorrowedFd<'_>) -> Result<Vec<u8>> {
    Err(Errno::NOTSUP)
}

/// Each system has its own types for the fields.
fn convert(raw: Stat) -> Status {
    Status {
        identity: Identity { device: raw.st_dev as _, inode: raw.st_ino as _ },
        birth: 0,
        kind: FileType::from_raw_mode(raw.st_mode),
        mode: (raw.st_mode & 0o7777) as _,
        links: raw.st_nlink as _,
        uid: raw.st_uid,
        gid: raw.st_gid,
        special_device: raw.st_rdev as _,
        size: raw.st_size as _,
        blocks: raw.st_blocks as _,
        accessed: Timespec { tv_sec: raw.st_atime as _, tv_nsec: raw.st_atime_nsec as _ },
        modified: Timespec { tv_sec: raw.st_mtime as _, tv_nsec: raw.st_mtime_nsec as _ },
        changed: Timespec { tv_sec: raw.st_ctime as _, tv_nsec: raw.st_ctime_nsec as _ },
    }
}
