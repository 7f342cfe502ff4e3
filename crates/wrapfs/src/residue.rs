//! Wipes the *residue* of keys: ciphers leave copies of them on the stack and in vector registers, where no `Drop` reaches.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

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

/// Lets the threads that serve one mount put off wiping, which would cost more than most requests do.
#[derive(Default)]
pub(crate) struct ResidueTracker {
    /// How many threads have [`NEEDS_WIPE`] set.
    unwiped: AtomicUsize,
    is_awaited: AtomicBool,
    waiting: Mutex<()>,
    wiped: Condvar,
}

thread_local! {
    static NEEDS_WIPE: Cell<bool> = const { Cell::new(false) };
}

impl ResidueTracker {
    /// Runs `work`, and leaves its residue for [`wipe_thread`](Self::wipe_thread).
    pub(crate) fn run(&self, work: impl FnOnce()) {
        if !NEEDS_WIPE.replace(true) {
            self.unwiped.fetch_add(1, SeqCst);
        }
        in_own_frame(work);
    }

    pub(crate) fn wipe_thread(&self) {
        if NEEDS_WIPE.replace(false) {
            wipe();
            if self.unwiped.fetch_sub(1, SeqCst) == 1 && self.is_awaited.load(SeqCst) {
                let _waiting = self.waiting.lock();
                self.wiped.notify_all();
            }
        }
    }

    pub(crate) fn wipe_thread_if_awaited(&self) {
        if self.is_awaited.load(SeqCst) {
            self.wipe_thread();
        }
    }

    /// Returns once every thread has wiped what it had when this was called.
    pub(crate) fn await_wiped(&self) {
        self.is_awaited.store(true, SeqCst);
        self.wiped.wait_while_for(&mut self.waiting.lock(), |()| self.unwiped.load(SeqCst) > 0, WIPE_TIMEOUT);
        self.is_awaited.store(false, SeqCst);
    }
}
