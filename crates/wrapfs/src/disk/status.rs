//! What the lower file system says about an inode.

use std::os::fd::BorrowedFd;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{FileType, Timespec};
use rustix::io::Result;

use super::{owner_access, retry};
use crate::StoredName;
use crate::sys::status::{self, file_handle};
use crate::sys::storage::is_smb;

/// Tells inodes apart for as long as they exist. A deleted one's number is given out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

/// Whether two descriptors with one [`Identity`] lead to one inode, or `None` if the kernel cannot say.
///
/// Network and FUSE storage can repeat numbers. A file handle holds what the kernel knows the inode by.
pub fn is_one_inode(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> Option<bool> {
    match (file_handle(one), file_handle(other)) {
        (Ok(one), Ok(other)) => Some(one == other),
        // The SMB client gives no handles on Linux 6.1. It knows an inode by its number and birth time.
        _ if is_smb(one) == Ok(true) => Some(Status::of(one).ok()?.birth == Status::of(other).ok()?.birth),
        _ => None,
    }
}

/// Changes when a file's contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    size: u64,
    modified: u64,
}

impl Stamp {
    /// Whether the next change is sure to move it. Some storage keeps times in whole seconds.
    pub(crate) fn is_settled(self) -> bool {
        /// How far the storage's clock is taken to be from ours, at most.
        const CLOCK_ERROR: Duration = Duration::from_secs(60);
        let time = Duration::from_nanos(self.modified);
        time.subsec_nanos() != 0 || (UNIX_EPOCH + time).elapsed().is_ok_and(|age| age > CLOCK_ERROR)
    }

    /// Whether `status` shows the contents that this was taken of. vfat and exFAT set a file's mtime when they
    /// unlink it, so only the size counts for a file without links.
    pub(crate) fn holds_for(self, status: &Status) -> bool {
        self == status.stamp() || (status.links == 0 && self.has_size_of(status.stamp()))
    }

    pub(crate) fn has_size_of(self, other: Self) -> bool {
        self.size == other.size
    }
}

/// As `statx` gives it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Status {
    pub identity: Identity,
    /// Tells an inode from an earlier one with its number. Zero where no birth time is kept.
    pub birth: u64,
    pub kind: FileType,
    /// Without the bits for the kind.
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub special_device: u64,
    pub size: u64,
    pub blocks: u64,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
}

impl Status {
    pub(crate) fn of(fd: BorrowedFd<'_>) -> Result<Self> {
        let _true_modes = owner_access::true_modes();
        Self::unguarded(fd)
    }

    pub(crate) fn at(folder: BorrowedFd<'_>, name: &StoredName) -> Result<Self> {
        Self::at_with(folder, name, false)
    }

    /// As [`fresh`](Self::fresh).
    pub(crate) fn fresh_at(folder: BorrowedFd<'_>, name: &StoredName) -> Result<Self> {
        Self::at_with(folder, name, true)
    }

    fn at_with(folder: BorrowedFd<'_>, name: &StoredName, is_fresh: bool) -> Result<Self> {
        let _true_modes = owner_access::true_modes();
        retry(|| status::at(folder, name.as_os_str(), is_fresh))
    }

    /// Not from the kernel's cache, where the storage is on a network.
    pub(crate) fn fresh(fd: BorrowedFd<'_>) -> Result<Self> {
        let _true_modes = owner_access::true_modes();
        retry(|| status::of(fd, true))
    }

    pub(super) fn unguarded(fd: BorrowedFd<'_>) -> Result<Self> {
        retry(|| status::of(fd, false))
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp { size: self.size, modified: nanoseconds(self.modified) }
    }
}

/// Wraps, so it serves only to compare for equality.
pub(crate) fn nanoseconds(time: Timespec) -> u64 {
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}
