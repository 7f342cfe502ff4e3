//! A readers-writer lock on ranges of pages or blocks, granted in the order asked.

use std::io::Result;
use std::ops::Range;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RangeMode {
    Shared,
    Exclusive,
}

#[derive(Default)]
pub(crate) struct RangeLock<Index> {
    queue: Mutex<RangeQueue<Index>>,
    released: Condvar,
}

#[derive(Default)]
struct RangeQueue<Index> {
    /// Granted and waiting alike, oldest first. There is at most one for each thread.
    requests: Vec<RangeRequest<Index>>,
    tickets: u64,
}

struct RangeRequest<Index> {
    ticket: u64,
    range: Range<Index>,
    mode: RangeMode,
}

pub(crate) struct RangeGuard<'a, Index> {
    lock: &'a RangeLock<Index>,
    ticket: u64,
}

impl<Index: Copy + Ord> RangeLock<Index> {
    pub(crate) fn lock(&self, range: Range<Index>, mode: RangeMode) -> RangeGuard<'_, Index> {
        let mut queue = self.queue.lock();
        queue.tickets += 1;
        let ticket = queue.tickets;
        queue.requests.push(RangeRequest { ticket, range: range.clone(), mode });
        let blocks = |earlier: &RangeRequest<Index>| {
            earlier.ticket < ticket
                && earlier.range.start < range.end
                && range.start < earlier.range.end
                && (mode, earlier.mode) != (RangeMode::Shared, RangeMode::Shared)
        };
        self.released.wait_while(&mut queue, |queue| queue.requests.iter().any(blocks));
        RangeGuard { lock: self, ticket }
    }

    /// Locks what `range` gives for the file's size, which may change while this waits. Returns
    /// the size under the lock.
    pub(crate) fn lock_by_size(
        &self,
        mode: RangeMode,
        size: impl Fn() -> Result<u64>,
        range: impl Fn(u64) -> Range<Index>,
    ) -> Result<(RangeGuard<'_, Index>, u64)> {
        loop {
            let wanted = range(size()?);
            let guard = self.lock(wanted.clone(), mode);
            let size = size()?;
            let needed = range(size);
            if wanted.start <= needed.start && needed.end <= wanted.end {
                return Ok((guard, size));
            }
        }
    }
}

impl<Index> Drop for RangeGuard<'_, Index> {
    fn drop(&mut self) {
        self.lock.queue.lock().requests.retain(|request| request.ticket != self.ticket);
        self.lock.released.notify_all();
    }
}
