//! Read locks that belong to an open folder (`F_OFD_SETLK`), and the search for other holders' locks.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd};

use lowerfs::locks::{self, LockKind};
use procfs_core::{FromBufRead, LockType, Locks};

/// A byte that nothing else locks.
const PROBE: ByteRange = ByteRange { start: i64::MAX as u64 - 1, length: 1 };
/// The kernel gives out `/proc/locks` a page at a time, and skips a line if an earlier lock goes in between. So the
/// table is read this often.
const TABLE_READS: usize = 3;

/// A file as `/proc/locks` names it: by the major and minor device number, and the inode number.
type TableFileId = (u32, u32, u64);

/// The bytes of a record lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ByteRange {
    pub start: u64,
    pub length: u64,
}

impl ByteRange {
    fn of(bytes: RangeInclusive<u64>) -> Self {
        Self { start: *bytes.start(), length: bytes.end() - bytes.start() + 1 }
    }

    fn bytes(self) -> RangeInclusive<u64> {
        self.start..=self.start + self.length - 1
    }

    /// Never waits, since read locks do not exclude each other.
    pub fn lock(self, dir: BorrowedFd<'_>) -> io::Result<()> {
        locks::try_lock(dir, self.bytes(), LockKind::Read)?
            .then_some(())
            .ok_or(rustix::io::Errno::AGAIN.into())
    }

    pub fn unlock(self, dir: BorrowedFd<'_>) -> io::Result<()> {
        locks::unlock(dir, self.bytes())
    }

    /// One lock of another holder's on any of these bytes. It can hide others.
    pub fn first_conflict(self, dir: BorrowedFd<'_>) -> io::Result<Option<Self>> {
        Ok(locks::conflict(dir, self.bytes(), LockKind::Write)?.map(|(bytes, _)| Self::of(bytes)))
    }

    /// A lock that `counts`, if others have any on these bytes. Where `/proc` does not list locks, any lock counts.
    pub fn find_conflict(
        self,
        dir: BorrowedFd<'_>,
        counts: impl Fn(Self) -> bool,
    ) -> io::Result<Option<Self>> {
        Ok(match self.first_conflict(dir)? {
            Some(first) if !counts(first) => {
                all(dir).map_or(Some(first), |all| all.into_iter().find(|&lock| counts(lock)))
            }
            first => first,
        })
    }
}

/// Every OFD read lock on the folder, whatever namespace its holder is in.
pub fn all(dir: BorrowedFd<'_>) -> io::Result<HashSet<ByteRange>> {
    let file = id_in_table(dir)?;
    let mut locks = HashSet::new();
    for _ in 0..TABLE_READS {
        for line in BufReader::new(File::open("/proc/locks")?).lines() {
            locks.extend(parse(&line?).filter(|&(id, _)| id == file).map(|(_, range)| range));
        }
    }
    Ok(locks)
}

/// The table has the kernel's own device and inode numbers, which `stat` does not give on btrfs or overlayfs. The
/// descriptor's `fdinfo` shows them for a lock of its own.
fn id_in_table(dir: BorrowedFd<'_>) -> io::Result<TableFileId> {
    PROBE.lock(dir)?;
    let fdinfo = fs::read_to_string(format!("/proc/self/fdinfo/{}", dir.as_raw_fd()));
    PROBE.unlock(dir)?;
    let own = fdinfo?.lines().find_map(|line| parse(line.strip_prefix("lock:")?));
    own.map(|(id, _)| id).ok_or(io::ErrorKind::Unsupported.into())
}

/// Takes one line at a time, so that memory does not grow with the machine's table.
fn parse(line: &str) -> Option<(TableFileId, ByteRange)> {
    let lock = Locks::from_buf_read(line.as_bytes()).ok()?.0.pop()?;
    let range = ByteRange::of(lock.offset_first..=lock.offset_last?);
    (lock.lock_type == LockType::ODF && matches!(lock.kind, procfs_core::LockKind::Read))
        .then_some(((lock.devmaj, lock.devmin, lock.inode), range))
}
