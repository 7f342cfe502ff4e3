//! What the lower file system says about an inode.

use std::os::fd::BorrowedFd;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, StatxTimestamp, Timespec, makedev, statx};
use rustix::io::{Errno, Result};

use crate::StoredName;
use crate::errno::retry;

const WANTED: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);
/// How long GlusterFS gets to release a descriptor.
const RELEASE_MILLISECONDS: u32 = 200;

/// Tells inodes apart for as long as they exist. A deleted one's number is given out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

/// Changes when a file's contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    size: u64,
    modified: u64,
}

impl Stamp {
    /// Whether the next change is sure to move it. Some storage keeps times in whole seconds.
    pub fn is_settled(self) -> bool {
        /// How far the storage's clock is taken to be from ours, at most.
        const CLOCK_ERROR: Duration = Duration::from_secs(60);
        let time = Duration::from_nanos(self.modified);
        time.subsec_nanos() != 0 || (UNIX_EPOCH + time).elapsed().is_ok_and(|age| age > CLOCK_ERROR)
    }

    /// Whether `status` shows the contents that this was taken of. vfat and exFAT set a file's mtime when they
    /// unlink it, so only the size counts for a file without links.
    pub fn holds_for(self, status: &Status) -> bool {
        self == status.stamp() || (status.links == 0 && self.has_size_of(status.stamp()))
    }

    /// The stored size.
    pub fn size(self) -> u64 {
        self.size
    }

    /// Whether the two differ at most in the mtime.
    pub fn has_size_of(self, other: Self) -> bool {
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
    /// What shows whether the contents have changed since.
    pub fn stamp(&self) -> Stamp {
        Stamp { size: self.size, modified: nanoseconds(self.modified) }
    }

    /// When the inode was made, if the storage keeps that. It is right for the years from 1678 to 2262.
    pub fn birth_time(&self) -> Option<Timespec> {
        let birth = Some(self.birth as i64).filter(|&birth| birth != 0)?;
        Some(Timespec {
            tv_sec: birth.div_euclid(1_000_000_000),
            tv_nsec: birth.rem_euclid(1_000_000_000) as _,
        })
    }
}

/// Wraps, so it serves only to compare for equality.
fn nanoseconds(time: Timespec) -> u64 {
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// `sync` says whether the kernel's cache may answer where the storage is on a network. The mode may be a widened one.
pub(crate) fn statx_of(fd: BorrowedFd<'_>, sync: AtFlags) -> Result<Status> {
    ask(|| statx(fd, c"", AtFlags::EMPTY_PATH | sync, WANTED))
}

pub(crate) fn statx_at(folder: BorrowedFd<'_>, name: &StoredName, sync: AtFlags) -> Result<Status> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | sync;
    ask(|| statx(folder, name.as_os_str(), flags, WANTED))
}

/// GlusterFS answers through any descriptor that it has for the file. After a failed opening of one that another machine
/// has deleted, that gives `EBADFD` until the descriptor's release has reached its client.
fn ask(call: impl Fn() -> Result<Statx>) -> Result<Status> {
    for _ in 0..RELEASE_MILLISECONDS {
        match retry(&call) {
            Err(Errno::BADFD) => std::thread::sleep(Duration::from_millis(1)),
            answer => return answer.map(convert),
        }
    }
    Err(Errno::STALE)
}

fn convert(raw: Statx) -> Status {
    let time = |time: StatxTimestamp| Timespec { tv_sec: time.tv_sec, tv_nsec: time.tv_nsec.into() };
    let has_birth = raw.stx_mask & StatxFlags::BTIME.bits() != 0;
    Status {
        identity: Identity { device: makedev(raw.stx_dev_major, raw.stx_dev_minor), inode: raw.stx_ino },
        birth: if has_birth { nanoseconds(time(raw.stx_btime)) } else { 0 },
        kind: FileType::from_raw_mode(raw.stx_mode.into()),
        mode: u32::from(raw.stx_mode) & 0o7777,
        links: raw.stx_nlink,
        uid: raw.stx_uid,
        gid: raw.stx_gid,
        special_device: makedev(raw.stx_rdev_major, raw.stx_rdev_minor),
        size: raw.stx_size,
        blocks: raw.stx_blocks,
        accessed: time(raw.stx_atime),
        modified: time(raw.stx_mtime),
        changed: time(raw.stx_ctime),
    }
}

/// Asked for nothing, `statx` answers from the inode in memory, even in another user's FUSE mount.
pub fn cached_identity(fd: BorrowedFd<'_>) -> Result<Identity> {
    let status = statx(fd, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok(Identity { device: makedev(status.stx_dev_major, status.stx_dev_minor), inode: status.stx_ino })
}
