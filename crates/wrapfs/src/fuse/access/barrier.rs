//! Keeps requests out of a mount that is locked or is being unmounted, and waits for those in flight.
//!
//! Requests that only store what programs have already written do not pass through it.

use std::io::Result;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;

const LOCKED: u8 = 1;
const UNMOUNTING: u8 = 2;

#[derive(Default)]
pub(in crate::fuse) struct RequestBarrier {
    flags: AtomicU8,
    in_flight: AtomicUsize,
    /// Requests take this only to signal `drained`, while the mount is locked.
    waiting: Mutex<()>,
    drained: Condvar,
}

/// Counts a request as in flight until it is dropped.
pub(in crate::fuse) struct InFlight<'a>(&'a RequestBarrier);

impl RequestBarrier {
    /// Fails with `ENOKEY` while the mount is locked, and with `ENOTCONN` once it is being unmounted.
    pub(super) fn enter(&self) -> Result<InFlight<'_>> {
        self.enter_unless(LOCKED | UNMOUNTING)
    }

    /// Fails only while the mount is locked.
    pub(in crate::fuse) fn enter_unless_locked(&self) -> Result<InFlight<'_>> {
        self.enter_unless(LOCKED)
    }

    /// Refuses new requests, and returns once those in flight have ended.
    pub(in crate::fuse) fn lock(&self) {
        self.flags.fetch_or(LOCKED, SeqCst);
        self.drained.wait_while(&mut self.waiting.lock(), |()| self.in_flight.load(SeqCst) > 0);
    }

    pub(in crate::fuse) fn unlock(&self) {
        self.flags.fetch_and(!LOCKED, SeqCst);
    }

    pub(in crate::fuse) fn begin_unmount(&self) {
        self.flags.fetch_or(UNMOUNTING, SeqCst);
    }

    fn enter_unless(&self, refusing: u8) -> Result<InFlight<'_>> {
        let check = || match self.flags.load(SeqCst) & refusing {
            0 => Ok(()),
            UNMOUNTING => Err(Errno::NOTCONN),
            _ => Err(Errno::NOKEY),
        };
        // Without this first check, a stream of refused requests would keep `lock` waiting.
        check()?;
        self.in_flight.fetch_add(1, SeqCst);
        let in_flight = InFlight(self);
        check()?;
        Ok(in_flight)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if self.0.in_flight.fetch_sub(1, SeqCst) == 1 && self.0.flags.load(SeqCst) & LOCKED != 0 {
            let _waiting = self.0.waiting.lock();
            self.0.drained.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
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
