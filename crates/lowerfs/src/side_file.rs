//! The small files that a layer keeps beside its entries.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::errno::unless_absent;
use crate::inode::{reopen, set_mode, sync_dir};
use crate::storage::{has_one_journal, is_remote};
use crate::{Durability, File, LowerFile, Settle, Status, StoredName, Widening, entry};

/// Whoever may list the folder must be able to read them, whatever their creator's umask.
pub const MODE: u32 = 0o644;

/// As [`LowerFolder::read_side_file`](crate::LowerFolder::read_side_file).
pub fn read(
    folder: BorrowedFd<'_>,
    name: &StoredName,
    limit: usize,
    widening: Widening,
) -> Result<Option<Vec<u8>>> {
    Ok(open(folder, name, limit, widening)?.map(|(_, contents)| contents))
}

/// As [`LowerFolder::write_side_file`](crate::LowerFolder::write_side_file).
pub fn write(
    folder: BorrowedFd<'_>,
    name: &StoredName,
    contents: &[u8],
    durability: Durability,
    widening: Widening,
) -> Result<()> {
    let file = match open(folder, name, contents.len(), widening)? {
        // An entry may depend on it, so it is never rewritten while it is right.
        Some((file, old)) if old == contents => file,
        _ => {
            remove(folder, name, widening)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let fd = widening.write(folder, Mode::RWXU, || entry::open(folder, name, flags, MODE))?;
            let file = File::new(fd, widening);
            // Storage without modes refuses this, and does not need it.
            let _ = set_mode(&file, MODE);
            file.write_at(contents, 0)?;
            file
        }
    };
    match durability {
        Durability::Synced => file.sync(false).and_then(|()| Ok(sync_dir(folder, widening)?)),
        // The next commit of the journal then covers the file. A server's disk is beyond our reach.
        Durability::Ordered if has_one_journal(folder)? => {
            file.settle(0..contents.len() as u64, Settle::Flush)
        }
        Durability::Ordered if is_remote(folder)? => Ok(()),
        Durability::Ordered => file.sync(false),
        Durability::Unsynced => Ok(()),
    }
}

/// Removes an entry that is no folder, if it is there.
pub fn remove(folder: BorrowedFd<'_>, name: &StoredName, widening: Widening) -> Result<()> {
    match widening.write(folder, Mode::RWXU, || entry::unlink(folder, name)) {
        Err(Errno::NOENT) => Ok(()),
        result => Ok(result?),
    }
}

fn open(
    folder: BorrowedFd<'_>,
    name: &StoredName,
    limit: usize,
    widening: Widening,
) -> Result<Option<(File, Vec<u8>)>> {
    let path = widening.read(folder, Mode::XUSR, || entry::open(folder, name, OFlags::PATH, 0));
    let Some(path) = unless_absent(path.map_err(Into::into))? else { return Ok(None) };
    let status = Status::of(path.as_fd())?;
    if status.kind != FileType::RegularFile || status.size > limit as u64 {
        return Ok(None);
    }
    let file = File::new(reopen(&path, OFlags::RDONLY | OFlags::NOATIME, widening)?, widening);
    let mut contents = vec![0; status.size as usize];
    let len = file.read_at(&mut contents, 0)?;
    contents.truncate(len);
    Ok(Some((file, contents)))
}
