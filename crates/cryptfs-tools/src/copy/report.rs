//! Passes a copy's progress and errors on to the caller.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use lowerfs::errno::is_full;
use parking_lot::Mutex;

use crate::paths::{Paths, top_paths};
use crate::read::EntryError;

/// Is told of a copy as it goes, from several threads.
pub trait CopyObserver: Sync {
    /// The inventory has counted this many entries so far.
    fn counting(&self, entries: u64);
    /// The copying begins, or begins again with what is left.
    fn begin(&self, total: Workload);
    /// This much more is done.
    fn advance(&self, done: Workload);
    /// An inode that is no folder has got `new` names, and had `present` ones in the target already.
    fn copied(&self, new: Workload, present: u64);
    /// Something is wrong with the entry that has these paths in the source.
    fn entry_error(&self, paths: &Paths, error: &EntryError);
}

/// An amount of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign)]
pub struct Workload {
    /// Entries of any kind.
    pub entries: u64,
    /// Clear bytes outside holes.
    pub bytes: u64,
}

/// Reports each error once, also if the inventory and the copy, or several rounds of a move, meet the same entry.
pub(crate) struct Reporter<'a> {
    pub(super) observer: &'a dyn CopyObserver,
    /// The paths of the source's top, as the observer knows them.
    pub(super) top: Paths,
    state: Mutex<ReporterState>,
}

#[derive(Default)]
struct ReporterState {
    has_failed: bool,
    /// Whether another round follows, so that an entry that has changed is no error yet.
    will_retry: bool,
    /// The stored paths of the damaged originals that later rounds skip. `None` if there is only one round.
    kept: Option<HashSet<PathBuf>>,
    /// The stored paths that an inventory could not read. The copy is likely to fail there too.
    unread: HashSet<PathBuf>,
    /// The `ENOSPC` or `EDQUOT` that will end the copy.
    full: Option<io::Error>,
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(observer: &'a dyn CopyObserver) -> Self {
        Self { observer, top: top_paths(), state: Mutex::default() }
    }

    /// Whether it has reported a [failure](EntryError::is_failure).
    pub(crate) fn has_failed(&self) -> bool {
        self.state.lock().has_failed
    }

    /// Begins one of several moves of the same source.
    pub(crate) fn begin_round(&self, is_last: bool) {
        let mut state = self.state.lock();
        state.will_retry = !is_last;
        state.kept.get_or_insert_default();
    }

    /// Reports one error for each of an inode's names.
    pub(crate) fn report(&self, names: impl IntoIterator<Item = Paths>, error: EntryError) {
        match error {
            // A full disk is not the entry's fault, and is reported once for the whole copy.
            EntryError::Failed(error) if is_full(&error) => return self.state.lock().full = Some(error),
            EntryError::Changed | EntryError::InUse if self.state.lock().will_retry => return,
            _ => {}
        }
        for paths in names {
            if !matches!(error, EntryError::Failed(_)) || !self.state.lock().unread.contains(&paths.stored) {
                self.emit(paths, &error);
            }
        }
    }

    /// Reports what an inventory could not read.
    pub(super) fn report_unread(&self, paths: Paths, error: io::Error) {
        if self.state.lock().unread.insert(paths.stored.clone()) {
            self.emit(paths, &error.into());
        }
    }

    fn emit(&self, Paths { clear, stored }: Paths, error: &EntryError) {
        self.state.lock().has_failed |= error.is_failure();
        let clear = self.top.clear.as_ref().zip(clear).map(|(top, clear)| top.join(clear));
        self.observer.entry_error(&Paths { clear, stored: self.top.stored.join(stored) }, error);
    }

    /// Makes later rounds skip a damaged original, which stays where it is.
    pub(super) fn keep(&self, names: impl IntoIterator<Item = Paths>) {
        if let Some(kept) = &mut self.state.lock().kept {
            kept.extend(names.into_iter().map(|paths| paths.stored));
        }
    }

    pub(super) fn is_kept(&self, paths: impl FnOnce() -> Paths) -> bool {
        self.state.lock().kept.as_ref().is_some_and(|kept| !kept.is_empty() && kept.contains(&paths().stored))
    }

    /// Fails if an entry has found the storage full.
    pub(super) fn check_not_full(&self) -> io::Result<()> {
        self.state.lock().full.take().map_or(Ok(()), Err)
    }
}
