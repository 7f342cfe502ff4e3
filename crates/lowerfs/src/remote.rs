//! Gets past the caches of the storage's client, for files that other machines change too.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, fadvise, fallocate, linkat};
use rustix::io::{Errno, fcntl_dupfd_cloexec, pread};

use crate::errno::retry;
use crate::inode::{close, reopen};
use crate::storage::is_fuse;
use crate::{Status, StoredName, Widening};

/// Returns once the server has what was written, though maybe not on its disk.
pub fn publish(file: BorrowedFd<'_>) -> Result<()> {
    // GlusterFS answers a close before its writes have arrived, but not a request for the status. The
    // kernel makes one unless it has had an answer since the last write.
    let arrived = Status::of(file);
    // Clients send their writes, and report what failed, whenever any descriptor is closed.
    close(fcntl_dupfd_cloexec(file, 0)?)?;
    match arrived {
        // Deleted from another machine, which the close may not mind.
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Has the kernel ask the storage's client for the size and the contents again. Returns the size.
pub fn refresh(file: BorrowedFd<'_>) -> Result<u64> {
    let size = Status::fresh(file)?.size;
    drop_pages(file);
    Ok(size)
}

/// Drops a file's clean pages from the kernel's cache.
pub fn drop_pages(file: BorrowedFd<'_>) {
    // Storage that refuses this has no cache in the kernel.
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}

/// Opens the file again and closes it. Clients that keep caches of their own, as sshfs does, revalidate them then.
pub fn revalidate(file: BorrowedFd<'_>) {
    // If it cannot be opened, the descriptor is as good as it was.
    let _ = reopen(file, OFlags::RDONLY, Widening::Always);
}

/// Has the kernel look `name` up again, however long FUSE storage has let it cache the dentry.
///
/// The kernel does that for the new name of a link. No folder can be linked, so nothing changes.
pub fn revalidate_name(folder: BorrowedFd<'_>, name: &StoredName) {
    let _ = retry(|| linkat(folder, c".", folder, name.as_os_str(), AtFlags::empty()));
}

/// Whether the size that the storage gives is sure to be this file's, and not that of a newer one under
/// its name. Only FUSE storage answers `stat` by name. Reads go by the handle, so a new descriptor must
/// give the same first bytes as this one.
pub fn is_size_its_own(file: BorrowedFd<'_>, size: u64) -> Result<bool> {
    if !is_fuse(file)? {
        return Ok(true);
    }
    let start = |file: BorrowedFd<'_>| {
        let mut bytes = vec![0; size.min(4096) as usize];
        drop_pages(file);
        let len = retry(|| pread(file, &mut bytes, 0));
        drop_pages(file);
        len.map(|len| (len, bytes))
    };
    // The kernel reads nothing of a file that it takes to be empty.
    Ok(size > 0 && start(reopen(file, OFlags::RDONLY, Widening::Always)?.as_fd())? == start(file)?)
}

/// Reserves the first byte of a file that is about to be written, which changes nothing. GlusterFS empties its
/// caches for that, and for neither a lock nor an opening. Returns whether the storage has the call.
pub fn invalidate_by_fallocate(file: BorrowedFd<'_>) -> bool {
    fallocate(file, FallocateFlags::KEEP_SIZE, 0, 1).is_ok()
}
