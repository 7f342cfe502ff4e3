//! Tells the first lookup after an `ESTALE` that the kernel is following a path again.

use std::time::Instant;

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct StaleRetries(Mutex<Option<Instant>>);

impl StaleRetries {
    /// Must precede the reply.
    pub(super) fn note_stale(&self, _thread: u32) {
        *self.0.lock() = Some(Instant::now());
    }

    pub(super) fn stale_at(&self, _thread: u32) -> Option<Instant> {
        self.0.lock().take()
    }
}
