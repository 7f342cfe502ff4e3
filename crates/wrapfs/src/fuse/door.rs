//! Whether a mount takes requests at all. Those that store what programs have written already do not ask.

use std::io::Result;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::io::Errno;

const LOCKED: u8 = 1;
const ENDING: u8 = 2;

#[derive(Default)]
pub(super) struct Door {
    shut: AtomicU8,
    inside: AtomicUsize,
}

/// A request that is under way.
pub(super) struct Inside<'a>(&'a Door);

impl Door {
    /// With `to_the_end`, only a lock refuses.
    pub(super) fn enter(&self, to_the_end: bool) -> Result<Inside<'_>> {
        let check = || match self.shut.load(SeqCst) {
            shut if shut & LOCKED != 0 => Err(Errno::NOKEY),
            ENDING if !to_the_end => Err(Errno::NOTCONN),
            _ => Ok(()),
        };
        // First too, so that a stream of refused requests does not keep `lock` waiting.
        check()?;
        self.inside.fetch_add(1, SeqCst);
        let inside = Inside(self);
        check()?;
        Ok(inside)
    }

    /// Returns once the requests that got in have ended.
    pub(super) fn lock(&self) {
        self.shut.fetch_or(LOCKED, SeqCst);
        while self.inside.load(SeqCst) > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn unlock(&self) {
        self.shut.fetch_and(!LOCKED, SeqCst);
    }

    pub(super) fn end(&self) {
        self.shut.fetch_or(ENDING, SeqCst);
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.inside.fetch_sub(1, SeqCst);
    }
}
