//! A handle's own lower descriptor, and what is known through it.

use std::io::{Error, Result};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;
use lowerfs::page_cache::settle;
use lowerfs::{remote, retry};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::context::SharedContext;
use super::lease_lock::LeaseLock;
use crate::Settle;
use crate::tree::open_file::backing::BackingFile;
use crate::tree::write_errors::errno_or_io;
use crate::tree::{AccessMode, HandleId};

/// `open` makes the storage's client revalidate its caches. That is trusted for this long.
const OPEN_TTL: Duration = Duration::from_millis(100);

pub(super) struct SharedHandle {
    pub(super) id: HandleId,
    pub(super) backing: Arc<BackingFile>,
    /// That of `backing`, which may allow more than the handle does.
    pub(super) access: AccessMode,
    pub(super) opened: Instant,
    /// The stored size at the opening, or as this machine last left it. A leaf lock.
    pub(super) known_size: Mutex<Option<u64>>,
    /// Whether it has changed the file since its last `fsync`.
    pub(super) is_unsynced: AtomicBool,
    pub(super) context: Arc<SharedContext>,
}

impl SharedHandle {
    /// Whether the lower descriptor is open for writing.
    pub(super) fn may_write(&self) -> bool {
        self.access == AccessMode::Write
    }

    pub(super) fn lock(&self, kind: LockKind) -> Result<LeaseLock> {
        LeaseLock::acquire(&self.backing.file, kind, &self.context.waits)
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
        let is_own = if !self.backing.file.is_remote() {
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
        self.backing.errors.record_for_next_write(self.id, errno_or_io(error));
    }

    pub(super) fn take_write_error(&self) -> Result<()> {
        self.backing.errors.take_for_write(self.id)
    }
}
