//! Opening, renaming and listing entries, with what POSIX has.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, Dir, Mode, OFlags};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};

use crate::disk::RawEntry;

/// Reading moves access times.
pub const NO_ATIME: OFlags = OFlags::empty();

pub fn open_with(flags: OFlags, open: impl FnOnce(OFlags) -> Result<OwnedFd>) -> Result<OwnedFd> {
    open(flags)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RenameFlags(u32);

impl RenameFlags {
    pub const NOREPLACE: Self = Self(1);
    pub(crate) const EXCHANGE: Self = Self(2);

    pub(crate) fn empty() -> Self {
        Self(0)
    }

    pub(crate) fn from_bits_retain(bits: u32) -> Self {
        Self(bits)
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

pub(crate) fn create_unnamed(_: BorrowedFd<'_>, _: OFlags, _: Mode) -> Result<OwnedFd> {
    Err(Errno::NOTSUP)
}

/// With any flag it fails, as on storage that lacks them.
pub fn rename(
    from: (BorrowedFd<'_>, &OsStr),
    to: (BorrowedFd<'_>, &OsStr),
    flags: RenameFlags,
) -> Result<()> {
    if flags == RenameFlags::empty() { fs::renameat(from.0, from.1, to.0, to.1) } else { Err(Errno::NOTSUP) }
}

/// Reads the whole folder, since a position means nothing to another stream. Only a view would use `next`.
pub(crate) fn read_into(batch: &mut VecDeque<RawEntry>, folder: &OwnedFd) -> Result<bool> {
    let mut entries = Dir::new(fcntl_dupfd_cloexec(folder, 0)?)?;
    // An attempt that failed has moved the position, and added nothing.
    entries.rewind();
    let raw = |entry: fs::DirEntry| RawEntry {
        name: entry.file_name().to_bytes().to_vec(),
        inode: entry.ino(),
        kind: entry.file_type(),
        next: u64::MAX,
    };
    batch.extend(entries.map(|entry| entry.map(raw)).collect::<Result<Vec<_>>>()?);
    Ok(false)
}
