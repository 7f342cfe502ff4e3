//! Stands between the rounds of a mirror and its observer, and learns from their errors what may follow.

use std::collections::HashSet;
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::io::Errno;

use crate::copy::report::{CopyObserver, Workload};
use crate::paths::Paths;
use crate::read::EntryError;

pub(super) struct RoundObserver<'a> {
    inner: &'a dyn CopyObserver,
    state: Mutex<RoundState>,
}

#[derive(Default)]
struct RoundState {
    is_last: bool,
    is_copying: bool,
    needs_another: bool,
    has_read_error: bool,
    has_missed_change: bool,
    /// Several steps and rounds can meet the same fault.
    reported: HashSet<(PathBuf, String)>,
}

impl<'a> RoundObserver<'a> {
    pub(super) fn new(inner: &'a dyn CopyObserver) -> Self {
        Self { inner, state: Mutex::default() }
    }

    pub(super) fn begin_round(&self, is_last: bool) {
        let state = &mut *self.state.lock();
        (state.is_last, state.is_copying, state.needs_another) = (is_last, false, false);
        state.has_missed_change = false;
    }

    /// Whether this round has left out an entry that changed meanwhile, or whose name was still taken.
    pub(super) fn needs_another(&self) -> bool {
        self.state.lock().needs_another
    }

    /// Whether an entry has changed under this round, and was left out. It may be the new name of what seems gone.
    pub(super) fn has_missed_change(&self) -> bool {
        self.state.lock().has_missed_change
    }

    /// Whether some deletions must wait for another run, since a read has failed or a change was missed.
    pub(super) fn withholds_deletions(&self) -> bool {
        self.has_read_error() || self.has_missed_change()
    }

    /// After any such error nothing may be deleted: what seems gone may have moved to where it cannot be read.
    pub(super) fn has_read_error(&self) -> bool {
        self.state.lock().has_read_error
    }
}

impl CopyObserver for RoundObserver<'_> {
    fn counting(&self, entries: u64) {
        self.inner.counting(entries);
    }

    fn begin(&self, total: Workload) {
        self.state.lock().is_copying = true;
        self.inner.begin(total);
    }

    fn advance(&self, done: Workload) {
        self.inner.advance(done);
    }

    fn copied(&self, new: Workload, present: u64) {
        self.inner.copied(new, present);
    }

    fn entry_error(&self, paths: &Paths, error: &EntryError) {
        let mut state = self.state.lock();
        state.has_missed_change |= matches!(error, EntryError::Changed);
        match error {
            EntryError::Changed | EntryError::Exists if !state.is_last => return state.needs_another = true,
            // Storage that has no links or devices refuses them in every run, and the mirror would never delete.
            EntryError::Failed(error) => {
                let is_lacking =
                    matches!(Errno::from_io_error(error), Some(Errno::PERM | Errno::NOTSUP | Errno::NOSYS));
                state.has_read_error |= !(state.is_copying && is_lacking);
            }
            EntryError::Unplugged => state.has_read_error = true,
            _ => {}
        }
        // Storage can lose the metadata of every file, which would fill the memory.
        let is_new = matches!(error, EntryError::Lost(..))
            || state
                .reported
                .insert((paths.clear.as_ref().unwrap_or(&paths.stored).clone(), error.to_string()));
        drop(state);
        if is_new {
            self.inner.entry_error(paths, error);
        }
    }
}
