//! Passes programs' locks down, so that they hold across machines wherever the storage's do.
//!
//! Programs here are judged by the [table](LockTable). Below, one description holds all that they do.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use lowerfs::locks::LockKind;
use lowerfs::{Widening, inode, locks, remote};
use parking_lot::{Condvar, Mutex};
use rustix::fs::OFlags;

use super::layout::{EXCLUSIVE, WHOLE_FILE};
use super::lock_table::{Lock, LockTable, Span};
use super::{Opening, SharedFile};
use crate::tree::{Access, Handle, NodeId, Tree};
use crate::{Layer, descriptors};

#[derive(Default)]
pub(super) struct Locks {
    held: Mutex<Held>,
    released: Condvar,
}

#[derive(Default)]
struct Held {
    table: LockTable,
    /// There is one while the table has anything in it.
    carrier: Option<(Arc<OwnedFd>, Access)>,
    /// The description that has a lock on [`EXCLUSIVE`].
    exclusive: Option<Arc<OwnedFd>>,
}

impl Held {
    fn try_lock(&mut self, opening: &Opening, lock: Lock) -> Result<bool> {
        if self.table.conflict(&lock).is_some() {
            return Ok(false);
        }
        let (fd, access) = self.carrier_for(opening, lock.kind)?;
        // `flock` takes no account of the access, so the file may be one that cannot be written.
        let kind = if access == Access::Write { lock.kind } else { LockKind::Read };
        if !locks::try_lock(fd.as_fd(), lock.span.stored(), kind)? {
            return Ok(false);
        }
        // SMB tests a lock by taking it, and so would find this description's own in the way.
        if lock.span == Span::WHOLE_FILE && kind == LockKind::Read && !opening.is_smb {
            let is_first = !self.table.all().iter().any(|held| held.span == Span::WHOLE_FILE);
            let is_free = self.confirm_flock(&fd, lock.kind, is_first);
            if !matches!(is_free, Ok(true)) {
                self.end_exclusive();
                let _ = locks::unlock(fd.as_fd(), WHOLE_FILE);
                return is_free;
            }
        }
        self.table.insert(lock);
        self.carrier = Some((fd, access));
        Ok(true)
    }

    /// Read locks below do not exclude each other, so each side takes its own and then looks for the other's.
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
    fn carrier_for(&mut self, opening: &Opening, kind: LockKind) -> Result<(Arc<OwnedFd>, Access)> {
        let current = self.carrier.clone().unwrap_or_else(|| (opening.below.shared_fd(), opening.access));
        if kind == LockKind::Read || current.1 == Access::Write {
            return Ok(current);
        }
        let writable = match opening.access {
            Access::Write => opening.below.shared_fd(),
            Access::Read => match inode::reopen(opening.below.as_fd(), OFlags::RDWR, Widening::Always) {
                Ok(fd) if !descriptors::is_reserved(&fd) => Arc::new(fd),
                _ => return Ok(current),
            },
        };
        if self.carrier.is_some() {
            let spans = || self.table.all().iter().map(|held| held.span.stored());
            let release = |fd: &OwnedFd| spans().for_each(|span| drop(locks::unlock(fd.as_fd(), span)));
            spans()
                .try_for_each(|span| locks::try_lock(writable.as_fd(), span, LockKind::Read).map(drop))
                .inspect_err(|_| release(&writable))?;
            release(&current.0);
            self.carrier = Some((Arc::clone(&writable), Access::Write));
        }
        Ok((writable, Access::Write))
    }

    /// The lock is gone here even if the server cannot be told.
    fn unlock(&mut self, owner: u64, span: Span) -> Result<()> {
        let Some((fd, _)) = self.carrier.clone() else { return Ok(()) };
        self.table.remove(owner, span);
        if span == Span::WHOLE_FILE {
            self.end_exclusive();
        }
        if self.table.all().is_empty() {
            self.carrier = None;
        }
        let results =
            self.table.free_parts(span).into_iter().map(|free| locks::unlock(fd.as_fd(), free.stored()));
        results.fold(Ok(()), Result::and)
    }
}

impl<L: Layer> SharedFile<L> {
    fn unlock(&self, owner: u64, span: Span) -> Result<()> {
        if self.locks.held.lock().table.of(owner, span).next().is_none() {
            return Ok(());
        }
        // The next holder must find what this one wrote.
        self.end_turn();
        let result = self.locks.held.lock().unlock(owner, span);
        self.locks.released.notify_all();
        result
    }

    /// A process loses its locks when it closes any descriptor, so these are the description's own.
    pub(super) fn release_locks_of(&self, handle: Handle) {
        let held = self.locks.held.lock().table.all().to_vec();
        for lock in held.into_iter().filter(|lock| lock.handle == handle) {
            // Nobody is left to tell, and a server that cannot be reached frees the lock by itself.
            let _ = self.unlock(lock.owner, lock.span);
        }
    }
}

impl<L: Layer> Tree<L> {
    /// Returns whether the lock was free. Reads then show all that its earlier holders wrote.
    pub(crate) fn try_lock(&self, id: NodeId, lock: Lock) -> Result<bool> {
        let file = self.shared_file(id)?;
        let opening = file.opening(Some(lock.handle))?;
        // A program that locks expects other writers, so its first write must wait for the guard.
        *file.claimed.lock() = None;
        let own: Vec<_> =
            file.locks.held.lock().table.of(lock.owner, lock.span).map(|held| held.kind).collect();
        if lock.kind == LockKind::Read && own.contains(&LockKind::Write) {
            file.end_turn();
        } else if lock.span == Span::WHOLE_FILE && lock.kind == LockKind::Write && own == [LockKind::Read] {
            // As in the kernel. Otherwise two readers that both want to write would wait for ever.
            file.unlock(lock.owner, lock.span)?;
        }
        if !file.locks.held.lock().try_lock(&opening, lock)? {
            return Ok(false);
        }
        file.locks.released.notify_all();
        // During a turn, no other machine has written since the caches were last emptied.
        if file.turn.read().is_none()
            && let Err(error) = remote::refresh(opening.below.as_fd())
        {
            let _ = own.is_empty().then(|| file.unlock(lock.owner, lock.span));
            return Err(error);
        }
        Ok(true)
    }

    pub(crate) fn unlock(&self, id: NodeId, owner: u64, span: Span) -> Result<()> {
        self.shared_file(id)?.unlock(owner, span)
    }

    pub(crate) fn holds_lock(&self, id: NodeId, owner: u64, span: Span) -> bool {
        self.shared_file(id).is_ok_and(|file| file.locks.held.lock().table.of(owner, span).next().is_some())
    }

    /// A lock that stands in the way of `wanted`.
    pub(crate) fn conflict(&self, id: NodeId, wanted: Lock) -> Result<Option<Lock>> {
        let file = self.shared_file(id)?;
        let opening = file.opening(Some(wanted.handle))?;
        let held = file.locks.held.lock();
        if let Some(here) = held.table.conflict(&wanted) {
            return Ok(Some(here));
        }
        let fd = held.carrier.as_ref().map_or(opening.below.as_fd(), |(fd, _)| fd.as_fd());
        let found = locks::conflict(fd, wanted.span.stored(), wanted.kind)?;
        Ok(found.map(|(stored, kind)| Lock { pid: 0, span: Span::from_stored(stored), kind, ..wanted }))
    }

    /// Returns when a program here has let go of a lock, or after `time`: other machines give no notice.
    pub(crate) fn await_unlock(&self, id: NodeId, time: Duration) -> Result<()> {
        let file = self.shared_file(id)?;
        file.locks.released.wait_for(&mut file.locks.held.lock(), time);
        Ok(())
    }
}
