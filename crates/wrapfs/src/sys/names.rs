//! Opening, renaming and listing entries.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

pub use rustix::fs::RenameFlags;
use rustix::fs::{self, Mode, OFlags, RawDir};
use rustix::io::{Errno, Result};

use crate::disk::RawEntry;

/// Leaves the access time alone. It must reach the kernel through [`open_with`] only.
pub const NO_ATIME: OFlags = OFlags::NOATIME;

/// Calls `open` with `flags`, of which [`NO_ATIME`] is set afterwards, and only if the kernel allows it.
///
/// Only a file's owner may ask for `O_NOATIME`, and `open` checks that after it has created the file. On
/// storage that gives new files to another user, it would fail and leave the file behind.
pub fn open_with(flags: OFlags, open: impl FnOnce(OFlags) -> Result<OwnedFd>) -> Result<OwnedFd> {
    let file = open(flags - NO_ATIME)?;
    if flags.contains(NO_ATIME) {
        // Reading another user's file then moves its access time, as it does for any program.
        let _ = fs::fcntl_setfl(&file, flags);
    }
    Ok(file)
}

pub(crate) fn create_unnamed(folder: BorrowedFd<'_>, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    open_with(flags, |flags| fs::openat(folder, c".", flags | OFlags::TMPFILE, mode))
}

/// Storage that lacks a flag fails, with no common error.
pub fn rename(
    from: (BorrowedFd<'_>, &OsStr),
    to: (BorrowedFd<'_>, &OsStr),
    flags: RenameFlags,
) -> Result<()> {
    fs::renameat_with(from.0, from.1, to.0, to.1, flags)
}

/// Returns whether there may be more.
pub(crate) fn read_into(batch: &mut VecDeque<RawEntry>, folder: &OwnedFd) -> Result<bool> {
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut entries = RawDir::new(folder, &mut buffer);
    loop {
        match entries.next() {
            // A folder that has been removed answers ENOENT.
            None | Some(Err(Errno::NOENT)) => return Ok(false),
            Some(entry) => batch.push_back(entry.map(|entry| RawEntry {
                name: entry.file_name().to_bytes().to_vec(),
                inode: entry.ino(),
                kind: entry.file_type(),
                next: entry.next_entry_cookie(),
            })?),
        }
        if entries.is_buffer_empty() {
            return Ok(true);
        }
    }
}
