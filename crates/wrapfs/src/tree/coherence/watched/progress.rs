//! Lets a request that has noticed a change wait for the event that explains it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// How long a request waits for such an event. Some changes have none.
pub(super) const EVENT_TIMEOUT: Duration = Duration::from_millis(500);

/// Counts the changes from outside that have been handled.
#[derive(Default)]
pub(super) struct WatchProgress {
    count: AtomicU64,
    /// A leaf lock.
    waiting: Mutex<()>,
    advanced: Condvar,
}

impl WatchProgress {
    /// A waiter must read this before it looks at what it is waiting for.
    pub(super) fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub(super) fn advance(&self) {
        self.count.fetch_add(1, SeqCst);
        let _waiting = self.waiting.lock();
        self.advanced.notify_all();
    }

    pub(super) fn wait_past(&self, count: u64, deadline: Instant) {
        self.advanced.wait_while_until(&mut self.waiting.lock(), |()| self.count() == count, deadline);
    }
}
