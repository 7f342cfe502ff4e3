//! A readers-writer lock on ranges of pages or blocks, granted in the order asked.

use std::io::Result;
use std::ops::Range;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
}

#[derive(Default)]
pub(crate) struct RangeLock<Index> {
    queue: Mutex<Queue<Index>>,
    released: Condvar,
}

#[derive(Default)]
struct Queue<Index> {
    /// Held and waiting alike, oldest first. There is at most one for each thread.
    claims: Vec<Claim<Index>>,
    tickets: u64,
}

struct Claim<Index> {
    ticket: u64,
    range: Range<Index>,
    mode: Mode,
}

pub(crate) struct Held<'a, Index> {
    lock: &'a RangeLock<Index>,
    ticket: u64,
}

impl<Index: Copy + Ord> RangeLock<Index> {
    pub(crate) fn lock(&self, range: Range<Index>, mode: Mode) -> Held<'_, Index> {
        let mut queue = self.queue.lock();
        queue.tickets += 1;
        let ticket = queue.tickets;
        queue.claims.push(Claim { ticket, range: range.clone(), mode });
        let blocks = |earlier: &Claim<Index>| {
            earlier.ticket < ticket
                && earlier.range.start < range.end
                && range.start < earlier.range.end
                && (mode, earlier.mode) != (Mode::Shared, Mode::Shared)
        };
        while queue.claims.iter().any(blocks) {
            self.released.wait(&mut queue);
        }
        Held { lock: self, ticket }
    }

    /// Locks what `range` gives for the file's size, which may change while this waits. Returns
    /// the size under the lock.
    pub(crate) fn lock_by_size(
        &self,
        mode: Mode,
        size: impl Fn() -> Result<u64>,
        range: impl Fn(u64) -> Range<Index>,
    ) -> Result<(Held<'_, Index>, u64)> {
        loop {
            let wanted = range(size()?);
            let held = self.lock(wanted.clone(), mode);
            let size = size()?;
            let needed = range(size);
            if wanted.start <= needed.start && needed.end <= wanted.end {
                return Ok((held, size));
            }
        }
    }
}

impl<Index> Drop for Held<'_, Index> {
    fn drop(&mut self) {
        self.lock.queue.lock().claims.retain(|claim| claim.ticket != self.ticket);
        self.lock.released.notify_all();
    }
}
