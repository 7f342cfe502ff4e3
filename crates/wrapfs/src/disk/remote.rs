//! Calls that matter where other machines change a file too: locks, and ways past the caches of the
//! storage's client.

use std::io::Result;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{Advice, AtFlags, OFlags, fadvise, linkat};
use rustix::io::{Errno, fcntl_dupfd_cloexec, pread};

use super::{Status, is_fuse, reopen, retry};
use crate::StoredName;
use crate::sys::{self, contents, locks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockKind {
    Read,
    Write,
}

impl LockKind {
    /// From the number that `fcntl` and FUSE use. `None` stands for no lock.
    pub(crate) fn from_raw(raw: i32) -> Option<Self> {
        [Self::Read, Self::Write].into_iter().find(|&kind| Self::to_raw(Some(kind)) == raw)
    }

    pub(crate) fn to_raw(kind: Option<Self>) -> i32 {
        match kind {
            Some(Self::Read) => libc::F_RDLCK as _,
            Some(Self::Write) => libc::F_WRLCK as _,
            None => libc::F_UNLCK as _,
        }
    }
}

/// Locks belong to the open file description. Network clients do not all release them when it closes.
pub(crate) fn try_lock(file: BorrowedFd<'_>, range: RangeInclusive<u64>, kind: LockKind) -> Result<bool> {
    match retry(|| locks::set(file, range.clone(), Some(kind))) {
        Ok(()) => Ok(true),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Nothing ends this wait but the lock.
pub(crate) fn wait_for_lock(file: BorrowedFd<'_>, range: RangeInclusive<u64>, kind: LockKind) -> Result<()> {
    Ok(retry(|| locks::wait_for(file, range.clone(), kind))?)
}

pub(crate) fn unlock(file: BorrowedFd<'_>, range: RangeInclusive<u64>) -> Result<()> {
    Ok(retry(|| locks::set(file, range.clone(), None))?)
}

/// A lock of another description's that stands in the way.
pub(crate) fn conflict(
    file: BorrowedFd<'_>,
    range: RangeInclusive<u64>,
    kind: LockKind,
) -> Result<Option<(RangeInclusive<u64>, LockKind)>> {
    Ok(retry(|| locks::conflict(file, range.clone(), kind))?)
}

/// Returns once the server has what was written, though maybe not on its disk.
pub(crate) fn publish(file: BorrowedFd<'_>) -> Result<()> {
    // GlusterFS answers a close before its writes have arrived, but not a request for the status. The
    // kernel makes one unless it has had an answer since the last write.
    let arrived = Status::of(file);
    // Clients send their writes, and report what failed, whenever any descriptor is closed.
    sys::close(fcntl_dupfd_cloexec(file, 0)?)?;
    match arrived {
        // Deleted from another machine, which the close may not mind.
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Has the kernel ask the storage's client for the size and the contents again.
pub(crate) fn refresh(file: BorrowedFd<'_>) -> Result<u64> {
    let size = Status::fresh(file)?.size;
    drop_pages(file);
    Ok(size)
}

pub(crate) fn drop_pages(file: BorrowedFd<'_>) {
    // Storage that refuses this has no cache in the kernel.
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}

/// Clients that keep caches of their own, as sshfs does, check them when a file is opened.
pub(crate) fn revalidate(file: BorrowedFd<'_>) {
    // If it cannot be opened, the descriptor is as good as it was.
    let _ = reopen(file, OFlags::RDONLY);
}

/// Has the kernel look `name` up again, however long FUSE storage has let it cache the dentry.
///
/// The kernel does that for the new name of a link. No folder can be linked, so nothing changes.
pub(crate) fn revalidate_name(folder: BorrowedFd<'_>, name: &StoredName) {
    let _ = retry(|| linkat(folder, c".", folder, name.as_os_str(), AtFlags::empty()));
}

/// Whether the size that the storage gives is sure to be this file's, and not that of a newer one under
/// its name. Only FUSE goes by names. Reads do not, so the two descriptors must have the same first bytes.
pub(crate) fn is_size_its_own(file: BorrowedFd<'_>, size: u64) -> Result<bool> {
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
    Ok(size > 0 && start(reopen(file, OFlags::RDONLY)?.as_fd())? == start(file)?)
}

/// Makes a change that changes nothing, to a file that is about to be written. GlusterFS empties its
/// caches for that, and for neither a lock nor an opening. Returns whether the storage has the call.
pub(crate) fn nudge(file: BorrowedFd<'_>) -> bool {
    contents::reserve(file, 0..1).is_ok()
}
