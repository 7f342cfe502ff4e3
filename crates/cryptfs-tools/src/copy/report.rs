//! Passes a copy's progress and errors on to the caller, and counts them.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use lowerfs::errno::is_full;
use parking_lot::Mutex;

use super::error::EntryError;
use crate::paths::Paths;

/// Is told of a copy as it goes, from several threads.
pub trait CopyObserver: Sync {
    /// The inventory has counted this many entries so far.
    fn counting(&self, entries: u64);
    /// The copying begins, or begins again with what is left.
    fn begin(&self, total: Workload);
    /// This much more is done.
    fn advance(&self, done: Workload);
    /// Something is wrong with the entry that has these paths in the source.
    fn entry_error(&self, paths: &Paths, error: &EntryError);
}

/// An amount of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    /// Entries of any kind.
    pub entries: u64,
    /// Clear bytes outside holes.
    pub bytes: u64,
}

/// The counts at the end of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyTotals {
    /// The entries that were created, without the folders.
    pub copied: Workload,
    /// Entries that were there already, with the same contents.
    pub present: u64,
    /// Errors that are damage.
    pub damaged: u64,
    /// Entries that were left out for any other reason.
    pub failed: u64,
    /// Hard links that became files of their own.
    pub split: u64,
    /// Entries that were left out because they are unencrypted.
    pub unencrypted: u64,
}

impl CopyTotals {
    /// Adds the counts of another copy.
    pub fn add(&mut self, other: Self) {
        self.copied.entries += other.copied.entries;
        self.copied.bytes += other.copied.bytes;
        self.present += other.present;
        self.damaged += other.damaged;
        self.failed += other.failed;
        self.split += other.split;
        self.unencrypted += other.unencrypted;
    }

    /// Counts one error.
    pub fn count(&mut self, error: &EntryError) {
        match error {
            EntryError::Damaged(_) => self.damaged += 1,
            EntryError::Lost(..) | EntryError::Renamed(_) => {}
            EntryError::SplitLink => self.split += 1,
            EntryError::Unencrypted => self.unencrypted += 1,
            _ => self.failed += 1,
        }
    }
}

/// The paths of the top of a tree, which are both empty.
pub(crate) fn top_paths() -> Paths {
    Paths { clear: Some(PathBuf::new()), stored: PathBuf::new() }
}

/// Reports each error once, also if the inventory and the copy, or several rounds of a move, meet the same entry.
pub(crate) struct Reporter<'a> {
    observer: &'a dyn CopyObserver,
    /// The paths of the source's top, as the observer knows them.
    top: Paths,
    state: Mutex<ReporterState>,
}

#[derive(Default)]
struct ReporterState {
    totals: CopyTotals,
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
        Self::beneath(top_paths(), observer)
    }

    /// For a source that is only a part of what the observer follows.
    pub(super) fn beneath(top: Paths, observer: &'a dyn CopyObserver) -> Self {
        Self { observer, top, state: Mutex::default() }
    }

    pub(super) fn observer(&self) -> &dyn CopyObserver {
        self.observer
    }

    pub(crate) fn totals(&self) -> CopyTotals {
        self.state.lock().totals
    }

    /// Begins one of several moves of the same source.
    pub(crate) fn begin_round(&self, is_last: bool) {
        let mut state = self.state.lock();
        state.will_retry = !is_last;
        state.kept.get_or_insert_default();
    }

    pub(super) fn count_copy(&self, copied: Workload, present: u64) {
        self.state.lock().totals.add(CopyTotals { copied, present, ..CopyTotals::default() });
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
        self.state.lock().totals.count(error);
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
