//! Keeps requests out of a mount that is locked or is being unmounted, and waits for those in flight.
//!
//! Requests that only store what programs have already written do not pass through it.

use std::io::Result;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{RwLock, RwLockReadGuard};
use rustix::io::Errno;

#[derive(Default)]
pub(super) struct RequestBarrier {
    /// Each request in flight holds this for reading. None ever waits for it.
    is_locked: RwLock<bool>,
    is_unmounting: AtomicBool,
}

/// A request is in flight until it drops this.
pub(super) type InFlight<'a> = RwLockReadGuard<'a, bool>;

impl RequestBarrier {
    /// Fails with `ENOKEY` while the mount is locked, and with `ENOTCONN` once it is being unmounted.
    pub(super) fn enter(&self) -> Result<InFlight<'_>> {
        let in_flight = self.enter_unless_locked()?;
        if self.is_unmounting.load(SeqCst) { Err(Errno::NOTCONN.into()) } else { Ok(in_flight) }
    }

    pub(super) fn enter_unless_locked(&self) -> Result<InFlight<'_>> {
        // `try_read` fails as soon as a writer waits, so a stream of requests cannot keep `lock` waiting.
        Ok(self.is_locked.try_read().filter(|is_locked| !**is_locked).ok_or(Errno::NOKEY)?)
    }

    /// Refuses new requests, and returns once those in flight have ended.
    pub(super) fn lock(&self) {
        *self.is_locked.write() = true;
    }

    /// The mount must be locked, or this would refuse requests for a moment.
    pub(super) fn unlock(&self) {
        *self.is_locked.write() = false;
    }

    pub(super) fn begin_unmount(&self) {
        self.is_unmounting.store(true, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn locking_refuses_new_requests_and_waits_for_the_one_in_flight() {
        let (barrier, has_ended) = (RequestBarrier::default(), AtomicBool::new(false));
        let in_flight = barrier.enter().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                barrier.lock();
                assert!(has_ended.load(SeqCst));
            });
            while barrier.enter_unless_locked().is_ok() {
                thread::yield_now();
            }
            has_ended.store(true, SeqCst);
            drop(in_flight);
        });
        barrier.unlock();
        barrier.begin_unmount();
        assert!(barrier.enter().is_err() && barrier.enter_unless_locked().is_ok());
    }
}
