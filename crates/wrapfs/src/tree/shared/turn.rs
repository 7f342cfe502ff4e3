//! A stretch of time in which only one handle, on one machine, changes a file.
//!
//! Taking the guard, catching up, publishing and letting go cost a round trip each. So a turn outlasts
//! its first change, and those that follow closely cost no more than they would in the clear.

use std::io::Result;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;

use super::guard::Guard;
use super::memo::Memo;
use super::{Opening, errno_or_io};
use crate::{Layer, LowerFile};

/// A turn is over after this long without a change,
const PAUSE: Duration = Duration::from_millis(100);
/// and after this long in any case, so that other machines get theirs.
const LONGEST: Duration = Duration::from_secs(5);

pub(super) struct Turn<L: Layer> {
    opening: Arc<Opening>,
    state: L::File,
    below: Memo,
    began: Instant,
    last_change: Instant,
    is_published: bool,
    /// What the turn knows of the file may not be what arrived.
    has_lost_data: bool,
    /// Dropped last.
    guard: Guard,
}

impl<L: Layer> Turn<L> {
    pub(super) fn begin(opening: &Arc<Opening>) -> Result<Self> {
        let guard = opening.guard(LockKind::Write)?;
        Ok(Self::new(opening, opening.catch_up()?, guard))
    }

    /// For a file that a program has made with `O_EXCL` this instant, as `tar`, `cp` and `git` do. No
    /// other machine can have finished a write to it, so the first one here need not wait for the guard.
    pub(super) fn begin_new(opening: &Arc<Opening>) -> Result<Self> {
        Ok(Self::new(opening, 0, Guard::ask(&opening.below)?))
    }

    fn new(opening: &Arc<Opening>, size: u64, guard: Guard) -> Self {
        Self {
            opening: Arc::clone(opening),
            state: L::File::default(),
            below: Memo::new(Arc::clone(&opening.below), size),
            began: Instant::now(),
            last_change: Instant::now(),
            is_published: true,
            has_lost_data: false,
            guard,
        }
    }

    pub(super) fn goes_on_for(&mut self, opening: &Arc<Opening>) -> bool {
        self.is_of(opening) && !self.is_over() && !self.guard.was_refused()
    }

    pub(super) fn is_of(&self, opening: &Arc<Opening>) -> bool {
        Arc::ptr_eq(&self.opening, opening)
    }

    /// The stored size, unless a failure has left it unknown.
    pub(super) fn size(&self) -> Option<u64> {
        self.below.known_size()
    }

    pub(super) fn began(&self) -> Instant {
        self.began
    }

    pub(super) fn is_over(&self) -> bool {
        self.has_lost_data
            || self.below.has_lost_data()
            || self.last_change.elapsed() > PAUSE
            || self.began.elapsed() > LONGEST
    }

    pub(super) fn using<T>(&self, call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<T>) -> Result<T> {
        call(&self.state, &self.below)
    }

    pub(super) fn changing<T>(
        &mut self,
        may_gather: bool,
        call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        self.is_published = false;
        self.below.may_gather = may_gather;
        let result = self.using(call);
        self.last_change = Instant::now();
        result
    }

    /// Hands the storage's client what has been gathered. A failure is reported when the turn is published.
    pub(super) fn send(&self) {
        let _ = self.below.send();
    }

    /// A failure goes on the record of losses, which `close` and `fsync` report.
    pub(super) fn publish(&mut self) {
        if !std::mem::replace(&mut self.is_published, true)
            && let Err(error) = self.below.send().and_then(|()| self.opening.publish())
        {
            self.opening.note_loss(errno_or_io(&error));
            self.has_lost_data = true;
        }
    }
}

impl<L: Layer> Drop for Turn<L> {
    fn drop(&mut self) {
        self.publish();
    }
}
