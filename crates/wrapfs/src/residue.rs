//! Wipes the *residue* of keys: ciphers leave copies of them on the stack and in vector registers, where no `Drop` reaches.

use std::time::Duration;

use parking_lot::RwLock;

use crate::sys;

/// How much of the stack is wiped. The layers of Cryptfs use a fraction of this.
const DEPTH: usize = if cfg!(debug_assertions) { 192 << 10 } else { 48 << 10 };
/// Under a flood of requests some thread always has residue, but each has wiped many times after this long.
const WIPE_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs `work`, and wipes what it left on this thread's stack and in its registers. A thread that
/// `work` starts inherits the registers.
pub fn without_residue<T>(work: impl FnOnce() -> T) -> T {
    let result = in_own_frame(work);
    wipe();
    result
}

/// Keeps the locals of `work` out of the caller's frame, and so within reach of [`wipe`].
#[inline(never)]
fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Wipes the stack below the caller's frame, and the registers.
fn wipe() {
    zeroize::zeroize_stack::<DEPTH>();
    sys::process::clear_vector_registers();
}

/// Wipes after each request, since nothing can make a thread do that while it sleeps in a read of the device.
#[derive(Default)]
pub(crate) struct ResidueTracker(RwLock<()>);

impl ResidueTracker {
    /// As [`without_residue`].
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        // This does not wait behind `await_wiped`, since a request under way may need a later one to be answered.
        let _has_residue = self.0.read_recursive();
        without_residue(work)
    }

    /// Returns once every thread has wiped what it had when this was called.
    pub(crate) fn await_wiped(&self) {
        drop(self.0.try_write_for(WIPE_TIMEOUT));
    }
}
