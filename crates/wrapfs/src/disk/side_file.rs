//! The small files that a layer keeps beside its entries.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{DiskFile, Status, as_owner, is_remote, open_at, reopen, retry, set_mode};
use crate::sys::names::NO_ATIME;
use crate::sys::storage::has_one_journal;
use crate::{Durability, LowerFile, Settle, StoredName};

/// Whoever may list the folder must be able to read them, whatever their creator's umask.
const MODE: u32 = 0o644;

pub(crate) fn read(folder: BorrowedFd<'_>, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
    Ok(open(folder, name, limit)?.map(|(_, contents)| contents))
}

pub(crate) fn write(
    folder: BorrowedFd<'_>,
    name: &StoredName,
    contents: &[u8],
    durability: Durability,
) -> Result<()> {
    let file = match open(folder, name, contents.len())? {
        // An entry may depend on it, so it is never rewritten while it is right.
        Some((file, old)) if old == contents => file,
        _ => {
            remove(folder, name)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let file = DiskFile::new(as_owner(folder, Mode::RWXU, || open_at(folder, name, flags, MODE))?);
            // Storage without modes refuses this, and does not need it.
            let _ = set_mode(file.as_fd(), MODE);
            file.write_at(contents, 0)?;
            file
        }
    };
    match durability {
        Durability::Synced => file.sync(false).and_then(|()| sync_folder(folder)),
        // The next commit of the journal then covers the file. A server's disk is beyond our reach.
        Durability::Ordered if has_one_journal(folder)? => {
            file.settle(0..contents.len() as u64, Settle::Flush)
        }
        Durability::Ordered if is_remote(folder)? => Ok(()),
        Durability::Ordered => file.sync(false),
        Durability::Unsynced => Ok(()),
    }
}

pub(crate) fn remove(folder: BorrowedFd<'_>, name: &StoredName) -> Result<()> {
    match as_owner(folder, Mode::RWXU, || fs::unlinkat(folder, name.as_os_str(), AtFlags::empty())) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn sync_folder(folder: BorrowedFd<'_>) -> Result<()> {
    let folder = reopen(folder, OFlags::RDONLY | OFlags::DIRECTORY)?;
    match retry(|| fs::fsync(&folder)) {
        // Some storage has no such thing as syncing a folder.
        Ok(()) | Err(Errno::INVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn open(folder: BorrowedFd<'_>, name: &StoredName, limit: usize) -> Result<Option<(DiskFile, Vec<u8>)>> {
    let path: OwnedFd = match as_owner(folder, Mode::XUSR, || open_at(folder, name, OFlags::PATH, 0)) {
        Err(Errno::NOENT) => return Ok(None),
        result => result?,
    };
    let status = Status::of(path.as_fd())?;
    if status.kind != FileType::RegularFile || status.size > limit as u64 {
        return Ok(None);
    }
    let file = DiskFile::new(reopen(path.as_fd(), OFlags::RDONLY | NO_ATIME)?);
    let mut contents = vec![0; status.size as usize];
    let len = file.read_at(&mut contents, 0)?;
    contents.truncate(len);
    Ok(Some((file, contents)))
}
