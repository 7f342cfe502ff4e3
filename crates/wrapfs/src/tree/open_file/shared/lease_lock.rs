//! The record lock on a lower file that keeps two machines from changing it at once.

use std::io::{Error, Result};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;
use lowerfs::{File, Widening, inode, locks};
use parking_lot::{Condvar, Mutex};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::lock_layout::LEASE;
use crate::sys::thread::spawn;
use crate::tree::write_errors::errno_or_io;

/// Servers free the locks of a machine that has died in less than this.
const TIMEOUT: Duration = Duration::from_secs(120);
/// The timeout while the view is being locked or unmounted. The lease of a machine that works is shorter.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(6);

pub(super) enum LeaseLock {
    Held(Arc<OwnedFd>),
    /// A thread is asking for it, and gives `None` if it is refused.
    Requested(Option<JoinHandle<Option<LeaseLock>>>),
    /// The storage has no locks.
    Unsupported,
}

/// Wakes the requests that wait for a lease lock, when one is granted or their timeout changes.
#[derive(Default)]
pub(crate) struct LeaseWaits {
    /// A leaf lock.
    is_shutting_down: Mutex<bool>,
    wake: Condvar,
}

impl LeaseWaits {
    pub(crate) fn set_shutting_down(&self, is_shutting_down: bool) {
        *self.is_shutting_down.lock() = is_shutting_down;
        self.wake.notify_all();
    }
}

impl LeaseLock {
    pub(super) fn acquire(file: &File, kind: LockKind, waits: &Arc<LeaseWaits>) -> Result<Self> {
        Self::try_acquire(file.shared_fd(), kind)?.map_or_else(|| Self::wait(file, kind, waits), Ok)
    }

    /// Asks for a write lock, and does not wait for the answer.
    pub(super) fn request(file: &File) -> Result<Self> {
        let fd = file.shared_fd();
        Ok(Self::Requested(Some(spawn("lease", || Self::try_acquire(fd, LockKind::Write).ok().flatten())?)))
    }

    /// Whether the answer has come, and is no.
    pub(super) fn was_refused(&mut self) -> bool {
        let Self::Requested(thread) = self else { return false };
        if let Some(answer) = thread.take_if(|thread| thread.is_finished()) {
            *self = answer.join().ok().flatten().unwrap_or(Self::Requested(None));
        }
        matches!(self, Self::Requested(None))
    }

    fn try_acquire(fd: Arc<OwnedFd>, kind: LockKind) -> Result<Option<Self>> {
        match locks::try_lock(fd.as_fd(), LEASE, kind).map_err(|error| errno_or_io(&error)) {
            Ok(is_granted) => Ok(is_granted.then(|| Self::Held(fd))),
            Err(Errno::NOLCK | Errno::NOSYS | Errno::NOTSUP | Errno::INVAL | Errno::OVERFLOW) => {
                Ok(Some(Self::Unsupported))
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// Waiting in the server's queue is fair, but cannot be cancelled. So a thread does it, on an open file
    /// description of its own, and unlocks at once if the lock comes too late.
    fn wait(file: &File, kind: LockKind, waits: &Arc<LeaseWaits>) -> Result<Self> {
        let flags = if kind == LockKind::Write { OFlags::RDWR } else { OFlags::RDONLY };
        let own = Arc::new(inode::reopen(file.as_fd(), flags, Widening::Always)?);
        let ((sender, answer), to_wake) = (mpsc::channel(), Arc::clone(waits));
        spawn("lease", move || {
            let _ = sender.send(locks::wait_for_lock(own.as_fd(), LEASE, kind).map(|()| Self::Held(own)));
            let _not_about_to_wait = to_wake.is_shutting_down.lock();
            to_wake.wake.notify_all();
        })?;
        let (began, mut is_shutting_down) = (Instant::now(), waits.is_shutting_down.lock());
        loop {
            if let Ok(result) = answer.try_recv() {
                return result;
            }
            let deadline = began + if *is_shutting_down { SHUTDOWN_TIMEOUT } else { TIMEOUT };
            if Instant::now() >= deadline {
                return Err(Error::other("another machine or program keeps the stored file locked"));
            }
            waits.wake.wait_until(&mut is_shutting_down, deadline);
        }
    }
}

impl Drop for LeaseLock {
    fn drop(&mut self) {
        match self {
            // A server that cannot be reached frees the lock by itself.
            Self::Held(fd) => drop(locks::unlock(fd.as_fd(), LEASE)),
            Self::Requested(thread) => drop(thread.take().map(JoinHandle::join)),
            Self::Unsupported => {}
        }
    }
}
