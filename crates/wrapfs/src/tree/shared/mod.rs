//! Files that other machines may use at the same time.
//!
//! Each handle has a lower descriptor of its own, since opening is what makes network storage look
//! for changes, and an older descriptor may have died with its connection.
//!
//! Changes are made in a [turn](turn::Turn), during which no other machine makes any.

mod calls;
mod closed;
mod gathering;
mod guard;
mod layout;
mod lock_table;
mod locks;
mod memo;
mod opening;
mod timer;
mod turn;

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;
use lowerfs::{remote, storage};
use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;

use self::closed::ClosedFiles;
use self::gathering::Gathering;

#[cfg(feature = "internal")]
pub(crate) use self::layout::GUARD;
pub(crate) use self::lock_table::{Lock, Span};
use self::locks::Locks;
pub(super) use self::opening::Opening;
use self::timer::Timer;
use self::turn::Turn;
use super::{Access, Handle, errno};
use crate::{Layer, LowerFile};

/// The longest that a [claim](SharedFile::claim) lasts.
const INSTANT: Duration = Duration::from_millis(2);

/// What a tree needs only in shared mode.
pub(super) struct SharedMode<L: Layer> {
    /// Ends the turns.
    timer: Timer,
    gathering: Gathering,
    /// Only on FUSE storage.
    closed: Option<ClosedFiles<L>>,
}

impl<L: Layer> SharedMode<L> {
    pub(super) fn start(root: BorrowedFd<'_>) -> Result<Self> {
        let closed = storage::is_fuse(root)?.then(ClosedFiles::default);
        Ok(Self { timer: Timer::start()?, gathering: Gathering::new(root)?, closed })
    }
}

/// Longer than the rest of another machine's write takes to arrive.
const GROWTH_PAUSE: Duration = Duration::from_millis(50);
/// How long a read goes on trying while the file grows.
const GROWTH_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct SharedFile<L: Layer> {
    /// Oldest first.
    openings: Mutex<Vec<Arc<Opening>>>,
    /// Held for reading by each call into the layer, and for writing by each change.
    turn: RwLock<Option<Turn<L>>>,
    locks: Locks,
    /// When the [claim](Self::claim) runs out. The first change or lock ends it.
    claimed: Mutex<Option<Instant>>,
}

impl<L: Layer> Default for SharedFile<L> {
    fn default() -> Self {
        Self {
            openings: Mutex::default(),
            turn: RwLock::default(),
            locks: Locks::default(),
            claimed: Mutex::default(),
        }
    }
}

impl<L: Layer> SharedFile<L> {
    pub(super) fn add(&self, opening: Opening) {
        self.openings.lock().push(Arc::new(opening));
    }

    /// Says that the file has just been made, by a program that wants no other to have made it.
    ///
    /// Making it `took` a round trip or two, and another machine needs three before it can write. So for half that time,
    /// a first write need not wait for the guard.
    pub(super) fn claim(&self, took: Duration) {
        *self.claimed.lock() = Some(Instant::now() + INSTANT.min(took / 2));
    }

    /// Without a handle, the newest of those that may do the most.
    pub(super) fn opening(&self, handle: Option<Handle>) -> Result<Arc<Opening>> {
        let openings = self.openings.lock();
        let fitting = openings.iter().filter(|it| handle.is_none_or(|handle| it.handle == handle));
        Ok(fitting.max_by_key(|it| it.access).cloned().ok_or(Errno::BADF)?)
    }

    /// Ends a handle, with its turn and its locks.
    fn remove(&self, handle: Handle) {
        let Ok(opening) = self.opening(Some(handle)) else { return };
        if opening.access == Access::Write {
            self.turn.write().take_if(|turn| turn.is_of(&opening));
        }
        self.release_locks_of(handle);
        self.openings.lock().retain(|it| !Arc::ptr_eq(it, &opening));
    }

    /// Outside a turn, nothing that the layer has learned is trusted in the next call.
    pub(super) fn using<T>(
        &self,
        opening: &Arc<Opening>,
        call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        match &*self.turn.read() {
            Some(turn) if turn.is_of(opening) => turn.using(call),
            other => {
                other.iter().for_each(Turn::send);
                call(&L::File::default(), &*opening.below)
            }
        }
    }

    /// For a read that has failed. It may have met half of another machine's change, or a cache that
    /// was half out of date. The guard and a refresh rule out both. Where locks do not cross machines, the
    /// read is tried again for as long as the file's size keeps changing.
    pub(super) fn using_undisturbed<T>(
        &self,
        opening: &Opening,
        mut call: impl FnMut(&L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        self.between_turns(|| {
            let _guard = opening.guard(LockKind::Read)?;
            let fresh_size = || {
                remote::revalidate(opening.below.as_fd());
                remote::refresh(opening.below.as_fd())
            };
            let (mut size, began) = (fresh_size()?, Instant::now());
            loop {
                let result = call(&L::File::default(), &*opening.below);
                if result.is_ok() || !opening.below.is_remote() || began.elapsed() > GROWTH_PATIENCE {
                    return result;
                }
                std::thread::sleep(GROWTH_PAUSE);
                if std::mem::replace(&mut size, fresh_size()?) == size {
                    return result;
                }
            }
        })
    }

    pub(super) fn changing<T>(
        self: &Arc<Self>,
        opening: &Arc<Opening>,
        mode: &SharedMode<L>,
        call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        let mut slot = self.turn.write();
        slot.take_if(|turn| !turn.goes_on_for(opening));
        opening.take_write_error()?;
        let is_untouched = self.claimed.lock().take().is_some_and(|until| Instant::now() < until);
        // Out of the slot, it ends at an error or a panic, after which what it knows may be wrong.
        let (mut turn, is_new) = match slot.take() {
            Some(turn) => (turn, false),
            None if is_untouched => (Turn::begin_new(opening)?, true),
            None => (Turn::begin(opening)?, true),
        };
        let before = turn.size();
        opening.is_unsynced.store(true, Ordering::Relaxed);
        let result = turn.changing(mode.gathering.is_allowed(&opening.below), call);
        // Openings that agreed on the size are taken to be of one file.
        for other in self.openings.lock().iter() {
            let mut size = other.size.lock();
            if Arc::ptr_eq(other, opening) || *size == before {
                *size = turn.size();
            }
        }
        let result = result?;
        if is_new {
            let (file, began) = (Arc::downgrade(self), turn.began());
            mode.timer.repeat(move || file.upgrade().is_some_and(|file| file.lasts(began)));
        }
        *slot = Some(turn);
        Ok(result)
    }

    /// Ends the turn that began then if it is over, and else sends its writes. Returns whether it may still be going on.
    fn lasts(&self, began: Instant) -> bool {
        /// Whoever has the file may be waiting for another machine, whose timer must not wait for ours.
        const PATIENCE: Duration = Duration::from_millis(500);
        let Some(slot) = self.turn.try_read() else { return true };
        match slot.as_ref().filter(|turn| turn.began() == began) {
            Some(turn) if turn.is_over() => drop(slot),
            turn => return turn.inspect(|turn| turn.send()).is_some(),
        }
        if let Some(mut slot) = self.turn.try_write_for(PATIENCE) {
            slot.take_if(|turn| turn.is_over());
        }
        true
    }

    /// Sends the server what was written through this opening.
    pub(super) fn publish(&self, opening: &Arc<Opening>) {
        if opening.access == Access::Write
            && let Some(turn) = self.turn.write().as_mut().filter(|turn| turn.is_of(opening))
        {
            turn.publish();
        }
    }

    /// Makes all that was written through open handles durable, or notes its loss.
    fn sync_writers(&self) {
        self.end_turn();
        let openings = self.openings.lock().clone();
        for opening in openings.iter().filter(|opening| opening.access == Access::Write) {
            if let Err(error) = opening.below.sync(false) {
                opening.note_loss(opening.below.take_failure().unwrap_or(errno_or_io(&error)));
            }
        }
    }

    pub(super) fn end_turn(&self) {
        self.between_turns(|| ());
    }

    pub(super) fn between_turns<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut turn = self.turn.write();
        *turn = None;
        work()
    }
}

fn errno_or_io(error: &std::io::Error) -> Errno {
    errno(error).unwrap_or(Errno::IO)
}
