//! A handle's own lower descriptor, and what is known through it.

use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;
use lowerfs::page_cache::settle;
use lowerfs::{File, remote, retry};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::guard::Guard;
use crate::Settle;
use crate::tree::losses::LossReporter;
use crate::tree::{Access, Handle};

/// For this long, the opening itself has made the storage's client look.
const FRESH: Duration = Duration::from_millis(100);

pub(in crate::tree) struct Opening {
    pub(super) handle: Handle,
    /// That of `below`, which may be more than the handle's.
    pub(super) access: Access,
    pub(in crate::tree) below: Arc<File>,
    opened: Instant,
    /// The stored size at the opening, or as this machine last left it.
    pub(super) size: Mutex<Option<u64>>,
    losses: LossReporter,
    /// The cause of a loss that no write has failed with yet.
    write_error: Mutex<Option<Errno>>,
    /// Whether it has changed the file since its last `fsync`.
    pub(super) is_unsynced: AtomicBool,
    pub(super) is_smb: bool,
    is_in_haste: Arc<AtomicBool>,
}

impl Opening {
    pub(in crate::tree) fn new(
        handle: Handle,
        access: Access,
        below: Arc<File>,
        size: u64,
        is_smb: bool,
        is_in_haste: Arc<AtomicBool>,
        losses: LossReporter,
    ) -> Self {
        let (opened, size) = (Instant::now(), Mutex::new(Some(size)));
        Self {
            handle,
            access,
            below,
            opened,
            size,
            losses,
            write_error: Mutex::default(),
            is_unsynced: false.into(),
            is_smb,
            is_in_haste,
        }
    }

    pub(super) fn guard(&self, kind: LockKind) -> Result<Guard> {
        Guard::take(&self.below, kind, &self.is_in_haste)
    }

    /// The stored size, with nothing older left in any cache. For one who holds the guard and will write.
    pub(super) fn catch_up(&self) -> Result<u64> {
        let fd = self.below.as_fd();
        if remote::nudge(fd) {
            return remote::refresh(fd);
        }
        let is_old = self.opened.elapsed() > FRESH;
        if is_old {
            remote::revalidate(fd);
        }
        let size = remote::refresh(fd)?;
        // sshfs and its like give the size of whatever has the file's name now. Writing by that would
        // destroy a log that another machine has rotated.
        let known = *self.size.lock();
        let is_own = if !self.below.is_remote() {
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
        let fd = self.below.as_fd();
        // On SMB, closing any descriptor of a handle frees its locks on the server. An empty range means all.
        if self.is_smb { Ok(retry(|| settle(fd, 0..0, Settle::Flush))?) } else { remote::publish(fd) }
    }

    pub(super) fn note_loss(&self, errno: Errno) {
        self.losses.note(errno);
        *self.write_error.lock() = Some(errno);
    }

    /// The storage's client would have given the error to the next write, had the end of a turn not taken it.
    pub(super) fn take_write_error(&self) -> Result<()> {
        self.write_error.lock().take().map_or(Ok(()), |errno| Err(errno.into()))
    }

    /// To be called at `fsync`, which reports any loss.
    pub(in crate::tree) fn synced(&self) {
        self.is_unsynced.store(false, Ordering::Relaxed);
        *self.write_error.lock() = None;
    }
}
