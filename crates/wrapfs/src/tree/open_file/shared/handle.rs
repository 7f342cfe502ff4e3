//! A handle's own lower descriptor, and what is known through it.

use std::io::{Error, Result};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;
use lowerfs::page_cache::settle;
use lowerfs::{remote, retry, storage};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::buffering::BufferingPolicy;
use super::lease_lock::{LeaseLock, LeaseWaits};
use super::timer::LeaseTimer;
use crate::Settle;
use crate::tree::ids::{AccessMode, HandleId};
use crate::tree::open_file::backing::BackingFile;
use crate::tree::write_errors::errno_or_io;

/// `open` makes the storage's client revalidate its caches. That is trusted for this long.
const OPEN_TTL: Duration = Duration::from_millis(100);

/// What all handles of a tree have in common.
pub(crate) struct SharedContext {
    timer: LeaseTimer,
    buffering: BufferingPolicy,
    waits: Arc<LeaseWaits>,
    is_smb: bool,
}

impl SharedContext {
    pub(crate) fn start(root: BorrowedFd<'_>) -> Result<Self> {
        let (buffering, is_smb) = (BufferingPolicy::new(root)?, storage::is_smb(root)?);
        Ok(Self { timer: LeaseTimer::start()?, buffering, waits: Arc::default(), is_smb })
    }

    pub(crate) fn is_smb(&self) -> bool {
        self.is_smb
    }

    pub(crate) fn set_shutting_down(&self, is_shutting_down: bool) {
        self.waits.set_shutting_down(is_shutting_down);
    }

    /// As [`LeaseTimer::repeat`].
    pub(super) fn repeat(&self, task: impl Fn() -> bool + Send + 'static) {
        self.timer.repeat(task);
    }
}

pub(crate) struct SharedHandle {
    id: HandleId,
    backing: Arc<BackingFile>,
    /// That of `backing`, which may allow more than the handle does.
    access: AccessMode,
    opened: Instant,
    /// The stored size at the opening, or as this machine last left it. A leaf lock.
    known_size: Mutex<Option<u64>>,
    is_unsynced: AtomicBool,
    context: Arc<SharedContext>,
}

impl SharedHandle {
    pub(crate) fn new(
        id: HandleId,
        backing: Arc<BackingFile>,
        access: AccessMode,
        size: u64,
        context: Arc<SharedContext>,
    ) -> Self {
        let (opened, known_size) = (Instant::now(), Mutex::new(Some(size)));
        Self { id, backing, access, opened, known_size, is_unsynced: false.into(), context }
    }

    pub(super) fn id(&self) -> HandleId {
        self.id
    }

    pub(super) fn backing(&self) -> &Arc<BackingFile> {
        &self.backing
    }

    pub(super) fn context(&self) -> &SharedContext {
        &self.context
    }

    pub(super) fn access(&self) -> AccessMode {
        self.access
    }

    /// Whether the lower descriptor is open for writing.
    pub(super) fn may_write(&self) -> bool {
        self.access == AccessMode::Write
    }

    pub(super) fn may_buffer(&self) -> bool {
        self.context.buffering.allows(self.backing.file())
    }

    pub(super) fn lock(&self, kind: LockKind) -> Result<LeaseLock> {
        LeaseLock::acquire(self.backing.file(), kind, &self.context.waits)
    }

    /// Sets the known size, if `applies` to the one that is known now.
    pub(super) fn update_size(&self, applies: impl FnOnce(Option<u64>) -> bool, size: Option<u64>) {
        let mut known = self.known_size.lock();
        if applies(*known) {
            *known = size;
        }
    }

    /// Empties every cache of the file, and returns its stored size. The caller must hold the lease lock for writing.
    pub(super) fn revalidate(&self) -> Result<u64> {
        let fd = self.backing.as_fd();
        if remote::invalidate_by_fallocate(fd) {
            return remote::refresh(fd);
        }
        let is_old = self.opened.elapsed() > OPEN_TTL;
        if is_old {
            remote::revalidate(fd);
        }
        let size = remote::refresh(fd)?;
        // sshfs and its like give the size of whatever has the file's name now. Writing by that would
        // destroy a log that another machine has rotated.
        let known = *self.known_size.lock();
        let is_own = if !self.backing.file().is_remote() {
            true
        } else if known != Some(size) {
            remote::is_size_its_own(fd, size)?
        } else {
            // A replacement may have the same size. A file that was deleted here cannot be opened to compare.
            !is_old || size == 0 || remote::is_size_its_own(fd, size).unwrap_or(true)
        };
        if is_own { Ok(size) } else { Err(Errno::STALE.into()) }
    }

    /// Returns once the server has what was written, though maybe not on its disk.
    pub(super) fn publish(&self) -> Result<()> {
        let fd = self.backing.as_fd();
        // On SMB, closing any descriptor of a handle frees its locks on the server. An empty range means the whole file.
        if self.context.is_smb { Ok(retry(|| settle(fd, 0..0, Settle::Flush))?) } else { remote::publish(fd) }
    }

    pub(super) fn record_loss(&self, error: &Error) {
        self.backing.errors().record_for_next_write(self.id, errno_or_io(error));
    }

    pub(super) fn take_write_error(&self) -> Result<()> {
        self.backing.errors().take_for_write(self.id)
    }

    pub(super) fn is_unsynced(&self) -> bool {
        self.is_unsynced.load(Relaxed)
    }

    pub(super) fn note_change(&self) {
        self.is_unsynced.store(true, Relaxed);
    }

    /// `fsync` reports any loss, so the next write need not.
    pub(super) fn note_synced(&self) {
        self.is_unsynced.store(false, Relaxed);
        let _ = self.take_write_error();
    }
}
