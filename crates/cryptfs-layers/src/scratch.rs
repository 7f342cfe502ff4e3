//! A buffer for each thread, so that requests need not allocate.

use std::cell::Cell;

/// Lent bytes start at a multiple of this, so that the disk can fill them directly.
pub(crate) const ALIGNMENT: usize = 4096;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Lends out `len` bytes of arbitrary contents. A layer below this one, which finds them taken,
/// gets its own.
pub(crate) fn lend<T>(len: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut bytes = SCRATCH.take();
    let needed = len + ALIGNMENT;
    bytes.reserve_exact(needed.saturating_sub(bytes.len()));
    bytes.resize(bytes.len().max(needed), 0);
    let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    let result = work(&mut bytes[start..][..len]);
    SCRATCH.set(bytes);
    result
}
