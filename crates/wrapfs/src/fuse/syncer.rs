//! Syncs the lower file system soon after a change, where the kernel does not pass `syncfs` on.
//!
//! The kernel passes that call on only to privileged daemons, and only in its newest releases. Nothing else shows
//! that it was made: it waits for no request unless an inode is dirty, which takes the writeback cache. So a
//! program is told that its data is on the disk, and all that can be done is to make that true soon.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// With the time that the sync takes, this makes about five seconds.
const DELAY: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Syncer {
    is_due: AtomicBool,
    is_stopped: Mutex<bool>,
    wake: Condvar,
}

impl Syncer {
    /// Must follow each change.
    pub(super) fn note_change(&self) {
        if !self.is_due.swap(true, SeqCst) {
            let _not_about_to_wait = self.is_stopped.lock();
            self.wake.notify_one();
        }
    }

    pub(super) fn stop(&self) {
        *self.is_stopped.lock() = true;
        self.wake.notify_one();
    }

    /// Waits until it is time to sync, and has no timer while nothing has changed. Returns false once stopped.
    pub(super) fn await_due(&self) -> bool {
        let mut is_stopped = self.is_stopped.lock();
        self.wake.wait_while(&mut is_stopped, |is_stopped| !*is_stopped && !self.is_due.load(SeqCst));
        self.wake.wait_while_for(&mut is_stopped, |is_stopped| !*is_stopped, DELAY);
        self.is_due.store(false, SeqCst);
        !*is_stopped
    }
}
