//! Measures how long a mount has been idle, including the time that the machine was suspended.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A mount is idle while it gets no request and has no open file. Reads of cached pages cause no request.
#[derive(Clone, Copy, Debug)]
pub struct IdleTimes {
    /// How long it has been idle now, or zero.
    pub current: Duration,
    /// The longest idle time so far. After a suspend, a program can send a request before a timer's thread wakes.
    pub longest: Duration,
}

/// Its times are milliseconds since boot.
pub(super) struct IdleTracker {
    last_use: AtomicU64,
    longest: AtomicU64,
    open_files: AtomicUsize,
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

impl IdleTracker {
    pub(super) fn new() -> Self {
        Self { last_use: now().into(), longest: 0.into(), open_files: 0.into() }
    }

    pub(super) fn restart(&self) {
        self.last_use.store(now(), SeqCst);
        self.longest.store(0, SeqCst);
    }

    pub(super) fn note_use(&self) {
        let now = now();
        if self.last_use.load(SeqCst) < now {
            self.longest.fetch_max(self.idle_time_at(now), SeqCst);
            self.last_use.fetch_max(now, SeqCst);
        }
    }

    pub(super) fn opened(&self) {
        self.open_files.fetch_add(1, SeqCst);
    }

    pub(super) fn closed(&self) {
        self.note_use();
        self.open_files.fetch_sub(1, SeqCst);
    }

    pub(super) fn times(&self) -> IdleTimes {
        let current = self.idle_time_at(now());
        let longest = current.max(self.longest.load(SeqCst));
        IdleTimes { current: Duration::from_millis(current), longest: Duration::from_millis(longest) }
    }

    fn idle_time_at(&self, now: u64) -> u64 {
        if self.open_files.load(SeqCst) > 0 { 0 } else { now.saturating_sub(self.last_use.load(SeqCst)) }
    }
}
