//! Passes programs' locks down, so that they hold across machines wherever the storage's do.
//!
//! The [table](LockTable) decides between this machine's programs. On the lower file, one open file description holds the
//! locks of them all.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use lowerfs::locks::LockKind;
use lowerfs::{Widening, inode, locks, remote};
use parking_lot::{Condvar, Mutex};
use rustix::fs::OFlags;

use super::SharedFile;
use super::handle::SharedHandle;
use super::lock_layout::{EXCLUSIVE, WHOLE_FILE};
use super::lock_table::{FileLock, LockRange, LockTable};
use crate::tree::{AccessMode, HandleId};
use crate::{Layer, descriptors};

#[derive(Default)]
pub(super) struct FileLocks {
    /// A leaf lock. It is held across the calls that lock and unlock the lower file.
    held: Mutex<HeldLocks>,
    released: Condvar,
}

#[derive(Default)]
struct HeldLocks {
    table: LockTable,
    /// The description that holds the lower locks, while the table has any.
    holder: Option<(Arc<OwnedFd>, AccessMode)>,
    /// The description that has a lock on [`EXCLUSIVE`].
    exclusive: Option<Arc<OwnedFd>>,
}

impl HeldLocks {
    fn try_lock(&mut self, handle: &SharedHandle, lock: FileLock) -> Result<bool> {
        if self.table.conflict(&lock).is_some() {
            return Ok(false);
        }
        let (fd, access) = self.holder_for(handle, lock.kind)?;
        // `flock` takes no account of the access, so the file may be one that cannot be written.
        let kind = if access == AccessMode::Write { lock.kind } else { LockKind::Read };
        if !locks::try_lock(fd.as_fd(), lock.range.stored(), kind)? {
            return Ok(false);
        }
        // SMB tests a lock by taking it, and so would find this description's own in the way.
        if lock.range == LockRange::WHOLE_FILE && kind == LockKind::Read && !handle.context.is_smb {
            let is_first = !self.table.all().iter().any(|held| held.range == LockRange::WHOLE_FILE);
            let is_free = self.confirm_flock(&fd, lock.kind, is_first);
            if !matches!(is_free, Ok(true)) {
                self.end_exclusive();
                let _ = locks::unlock(fd.as_fd(), WHOLE_FILE);
                return is_free;
            }
        }
        self.table.insert(lock);
        self.holder = Some((fd, access));
        Ok(true)
    }

    /// Read locks on the lower file do not exclude each other, so each machine takes its own and then looks for another's.
    fn confirm_flock(&mut self, fd: &Arc<OwnedFd>, kind: LockKind, is_first: bool) -> Result<bool> {
        let is_alone = |fd: BorrowedFd<'_>, byte| Ok(locks::conflict(fd, byte, LockKind::Write)?.is_none());
        match (kind, is_first) {
            (LockKind::Read, true) => is_alone(fd.as_fd(), EXCLUSIVE),
            (LockKind::Write, true) => {
                self.exclusive = Some(Arc::clone(fd));
                Ok(locks::try_lock(fd.as_fd(), EXCLUSIVE, LockKind::Read)?
                    && is_alone(fd.as_fd(), WHOLE_FILE)?)
            }
            (LockKind::Read, false) => {
                self.end_exclusive();
                Ok(true)
            }
            (LockKind::Write, false) => Ok(true),
        }
    }

    fn end_exclusive(&mut self) {
        // A server that cannot be reached frees the lock by itself.
        let _ = self.exclusive.take().map(|fd| locks::unlock(fd.as_fd(), EXCLUSIVE));
    }

    /// A write lock needs a description that may write, and the locks so far must move to it.
    fn holder_for(&mut self, handle: &SharedHandle, kind: LockKind) -> Result<(Arc<OwnedFd>, AccessMode)> {
        let current = self.holder.clone().unwrap_or_else(|| (handle.backing.file.shared_fd(), handle.access));
        if kind == LockKind::Read || current.1 == AccessMode::Write {
            return Ok(current);
        }
        let writable = match handle.access {
            AccessMode::Write => handle.backing.file.shared_fd(),
            AccessMode::Read => match inode::reopen(&*handle.backing, OFlags::RDWR, Widening::Always) {
                Ok(fd) if !descriptors::is_reserved(&fd) => Arc::new(fd),
                _ => return Ok(current),
            },
        };
        if self.holder.is_some() {
            let ranges = || self.table.all().iter().map(|held| held.range.stored());
            let release = |fd: &OwnedFd| ranges().for_each(|range| drop(locks::unlock(fd.as_fd(), range)));
            ranges()
                .try_for_each(|range| locks::try_lock(writable.as_fd(), range, LockKind::Read).map(drop))
                .inspect_err(|_| release(&writable))?;
            release(&current.0);
            self.holder = Some((Arc::clone(&writable), AccessMode::Write));
        }
        Ok((writable, AccessMode::Write))
    }

    /// The lock is gone here even if the server cannot be told.
    fn unlock(&mut self, owner: u64, range: LockRange) -> Result<()> {
        let Some((fd, _)) = self.holder.clone() else { return Ok(()) };
        self.table.remove(owner, range);
        if range == LockRange::WHOLE_FILE {
            self.end_exclusive();
        }
        if self.table.all().is_empty() {
            self.holder = None;
        }
        let results =
            self.table.free_parts(range).into_iter().map(|free| locks::unlock(fd.as_fd(), free.stored()));
        results.fold(Ok(()), Result::and)
    }
}

impl<L: Layer> SharedFile<L> {
    /// Returns whether the lock was free. Reads then show all that its earlier holders wrote.
    pub(crate) fn try_lock(&self, lock: FileLock) -> Result<bool> {
        let handle = self.handle(Some(lock.handle))?;
        // A program that locks expects other writers, so its first write must wait for the lease lock.
        *self.untouched_until.lock() = None;
        let own: Vec<_> =
            self.locks.held.lock().table.of(lock.owner, lock.range).map(|held| held.kind).collect();
        if lock.kind == LockKind::Read && own.contains(&LockKind::Write) {
            self.end_lease();
        } else if lock.range == LockRange::WHOLE_FILE
            && lock.kind == LockKind::Write
            && own == [LockKind::Read]
        {
            // The kernel's `flock` unlocks first too. Otherwise two readers that both want to write would wait for ever.
            self.unlock(lock.owner, lock.range)?;
        }
        if !self.locks.held.lock().try_lock(&handle, lock)? {
            return Ok(false);
        }
        self.locks.released.notify_all();
        // During a lease, no other machine has written since the caches were last emptied.
        if self.lease.read().is_none()
            && let Err(error) = remote::refresh(handle.backing.as_fd())
        {
            let _ = own.is_empty().then(|| self.unlock(lock.owner, lock.range));
            return Err(error);
        }
        Ok(true)
    }

    pub(crate) fn unlock(&self, owner: u64, range: LockRange) -> Result<()> {
        if !self.holds_lock(owner, range) {
            return Ok(());
        }
        // The next holder must find what this one wrote.
        self.end_lease();
        let result = self.locks.held.lock().unlock(owner, range);
        self.locks.released.notify_all();
        result
    }

    pub(crate) fn holds_lock(&self, owner: u64, range: LockRange) -> bool {
        self.locks.held.lock().table.of(owner, range).next().is_some()
    }

    /// A lock that stands in the way of `wanted`.
    pub(crate) fn conflict(&self, wanted: FileLock) -> Result<Option<FileLock>> {
        let handle = self.handle(Some(wanted.handle))?;
        let held = self.locks.held.lock();
        if let Some(here) = held.table.conflict(&wanted) {
            return Ok(Some(here));
        }
        let fd = held.holder.as_ref().map_or(handle.backing.as_fd(), |(fd, _)| fd.as_fd());
        let found = locks::conflict(fd, wanted.range.stored(), wanted.kind)?;
        let found = found.map(|(stored, kind)| (LockRange::from_stored(stored), kind));
        Ok(found.map(|(range, kind)| FileLock { pid: 0, range, kind, ..wanted }))
    }

    /// Returns when a program on this machine has unlocked, or after `time`, since other machines give no notice.
    pub(crate) fn await_unlock(&self, time: Duration) {
        self.locks.released.wait_for(&mut self.locks.held.lock(), time);
    }

    /// A process loses its record locks when it closes any descriptor, so those that are left are the description's own.
    pub(super) fn release_locks_of(&self, handle: HandleId) {
        let held = self.locks.held.lock().table.all().to_vec();
        for lock in held.into_iter().filter(|lock| lock.handle == handle) {
            // Nobody is left to tell, and a server that cannot be reached frees the lock by itself.
            let _ = self.unlock(lock.owner, lock.range);
        }
    }
}
