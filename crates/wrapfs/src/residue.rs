//! Ciphers leave copies of their keys on the stack and in vector registers, where no `Drop` reaches.

use crate::sys;

/// Several times what the layers of Cryptfs use.
const DEPTH: usize = if cfg!(debug_assertions) { 192 << 10 } else { 48 << 10 };

/// Wipes what the calls that have returned to here left behind in this thread.
pub(crate) fn wipe() {
    zeroize::zeroize_stack::<DEPTH>();
    sys::process::clear_vector_registers();
}

/// Keeps what `work` leaves out of the caller's frame, and so within reach of [`wipe`].
#[inline(never)]
pub(crate) fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Runs `work`, and wipes what it left on this thread's stack and in its registers. A thread that
/// `work` starts inherits the registers.
pub fn without_residue<T>(work: impl FnOnce() -> T) -> T {
    let result = apart(work);
    wipe();
    result
}
