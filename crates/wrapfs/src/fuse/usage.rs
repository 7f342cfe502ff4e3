//! How long a mount has gone unused, counting the time that the machine was asleep.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::clock_gettime;

/// The times without a request and without an open file, whose cached pages are read unseen.
#[derive(Clone, Copy, Debug)]
pub struct Pauses {
    /// The one that is going on, or zero.
    pub present: Duration,
    /// The longest so far. After a suspend, a program can wake before a timer's thread does.
    pub longest: Duration,
}

/// In milliseconds.
#[derive(Default)]
pub(super) struct Usage {
    last: AtomicU64,
    longest_pause: AtomicU64,
    open_files: AtomicUsize,
}

fn now() -> u64 {
    let time = clock_gettime(rustix::time::ClockId::Boottime);
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

impl Usage {
    pub(super) fn restart(&self) {
        self.last.store(now(), SeqCst);
        self.longest_pause.store(0, SeqCst);
    }

    pub(super) fn note(&self) {
        let now = now();
        if self.last.load(SeqCst) < now {
            self.longest_pause.fetch_max(self.pause_until(now), SeqCst);
            self.last.fetch_max(now, SeqCst);
        }
    }

    pub(super) fn opened(&self) {
        self.open_files.fetch_add(1, SeqCst);
    }

    pub(super) fn closed(&self) {
        self.note();
        self.open_files.fetch_sub(1, SeqCst);
    }

    pub(super) fn pauses(&self) -> Pauses {
        let present = self.pause_until(now());
        let longest = present.max(self.longest_pause.load(SeqCst));
        Pauses { present: Duration::from_millis(present), longest: Duration::from_millis(longest) }
    }

    fn pause_until(&self, now: u64) -> u64 {
        if self.open_files.load(SeqCst) > 0 { 0 } else { now.saturating_sub(self.last.load(SeqCst)) }
    }
}
