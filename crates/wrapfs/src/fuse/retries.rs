//! Recognises the lookups with which the kernel follows a path again.
//!
//! When a call on a path gets `ESTALE`, the kernel repeats it once in the same thread, with a LOOKUP for every component.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A retry comes within this time, even on a machine that is overloaded.
const RETRY_WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct StaleRetries {
    /// When each thread was last answered with `ESTALE`, and the latest of those times. All threads in other PID
    /// namespaces count as thread 0.
    threads: Mutex<(HashMap<u32, Instant>, Option<Instant>)>,
    /// Spares the lookups that lock while there are none.
    has_any: AtomicBool,
}

impl StaleRetries {
    /// Must precede the reply.
    pub(super) fn note_stale(&self, thread: u32) {
        let (threads, latest) = &mut *self.threads.lock();
        if threads.len() == threads.capacity() {
            threads.retain(|_, stale_at| stale_at.elapsed() < RETRY_WINDOW);
            threads.reserve(threads.len());
        }
        threads.insert(thread, *latest.insert(Instant::now()));
        self.has_any.store(true, SeqCst);
    }

    /// When the thread got `ESTALE`, if its lookup may be part of a retry.
    pub(super) fn stale_at(&self, thread: u32) -> Option<Instant> {
        let (threads, latest) = &mut *self.has_any.load(SeqCst).then(|| self.threads.lock())?;
        if latest.is_none_or(|latest| latest.elapsed() >= RETRY_WINDOW) {
            *threads = HashMap::new();
            self.has_any.store(false, SeqCst);
        }
        threads.get(&thread).copied()
    }
}
