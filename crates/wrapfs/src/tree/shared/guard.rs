//! The lower lock that keeps two machines from changing one file at once.

use std::io::{Error, Result};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;
use lowerfs::{File, Widening, inode, locks};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::errno_or_io;
use super::layout::GUARD;

/// Longer than servers take to free the locks of a machine that has died.
const PATIENCE: Duration = Duration::from_secs(120);
/// While the view is being locked or unmounted. Longer than the turn of a machine that works.
const PATIENCE_IN_HASTE: Duration = Duration::from_secs(6);

pub(super) enum Guard {
    Held(Arc<OwnedFd>),
    /// On its way. The thread gives `None` if it was refused.
    Asked(Option<JoinHandle<Option<Guard>>>),
    /// The storage has no locks.
    Absent,
}

impl Guard {
    pub(super) fn take(file: &File, kind: LockKind, is_in_haste: &AtomicBool) -> Result<Self> {
        Self::try_take(file.shared_fd(), kind)?.map_or_else(|| Self::wait(file, kind, is_in_haste), Ok)
    }

    /// Asks for it, and does not wait for the answer.
    pub(super) fn ask(file: &File) -> Result<Self> {
        let fd = file.shared_fd();
        let take = || Self::try_take(fd, LockKind::Write).ok().flatten();
        Ok(Self::Asked(Some(thread::Builder::new().name("wrapfs-guard".into()).spawn(take)?)))
    }

    /// Whether the answer has come, and is no.
    pub(super) fn was_refused(&mut self) -> bool {
        let Self::Asked(asked) = self else { return false };
        if let Some(answer) = asked.take_if(|thread| thread.is_finished()) {
            *self = answer.join().ok().flatten().unwrap_or(Self::Asked(None));
        }
        matches!(self, Self::Asked(None))
    }

    fn try_take(fd: Arc<OwnedFd>, kind: LockKind) -> Result<Option<Self>> {
        match locks::try_lock(fd.as_fd(), GUARD, kind).map_err(|error| errno_or_io(&error)) {
            Ok(is_granted) => Ok(is_granted.then(|| Self::Held(fd))),
            Err(Errno::NOLCK | Errno::NOSYS | Errno::NOTSUP | Errno::INVAL | Errno::OVERFLOW) => {
                Ok(Some(Self::Absent))
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// Waiting in the server's queue is fair, but cannot be called off. So a thread does it, on a
    /// description of its own, and lets go at once of a lock that comes too late.
    fn wait(file: &File, kind: LockKind, is_in_haste: &AtomicBool) -> Result<Self> {
        let flags = if kind == LockKind::Write { OFlags::RDWR } else { OFlags::RDONLY };
        let own = Arc::new(inode::reopen(file.as_fd(), flags, Widening::Always)?);
        let (sender, granted) = mpsc::channel();
        thread::Builder::new().name("wrapfs-guard".into()).spawn(move || {
            let _ = sender.send(locks::wait_for_lock(own.as_fd(), GUARD, kind).map(|()| Self::Held(own)));
        })?;
        let began = Instant::now();
        while began.elapsed() < if is_in_haste.load(Ordering::Relaxed) { PATIENCE_IN_HASTE } else { PATIENCE }
        {
            if let Ok(result) = granted.recv_timeout(Duration::from_millis(200)) {
                return result;
            }
        }
        Err(Error::other("another machine or program keeps the stored file locked"))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        match self {
            // A server that cannot be reached frees the lock by itself.
            Self::Held(fd) => drop(locks::unlock(fd.as_fd(), GUARD)),
            Self::Asked(asked) => drop(asked.take().map(JoinHandle::join)),
            Self::Absent => {}
        }
    }
}
