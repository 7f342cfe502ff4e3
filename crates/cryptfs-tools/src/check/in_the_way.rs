//! Decides which hidden entries get a note for keeping their folder from being removed.

use std::cell::OnceCell;
use std::time::Duration;

use cryptfs_volume::names::NameKind;
use lowerfs::{Dir, StoredName};

use super::entry_path::EntryPath;
use super::entry_report::age_of;
use super::format::{FormatChecker, NameReport};

/// A transfer whose mtime is this old has been given up.
const ABANDONED: Duration = Duration::from_secs(24 * 60 * 60);

/// A folder that the walk is in.
pub(super) struct VisitedDir<C: FormatChecker> {
    pub(super) path: EntryPath,
    pub(super) state: C::Folder,
    looks_empty: OnceCell<bool>,
}

impl<C: FormatChecker> VisitedDir<C> {
    pub(super) fn new(path: EntryPath, state: C::Folder) -> Self {
        Self { path, state, looks_empty: OnceCell::new() }
    }

    /// Whether its hidden entry `stored` gets the note. A tool can be expected to clear its recent entries away, so those
    /// count only where nothing else explains why the folder stays.
    pub(super) fn is_blocked_by(&self, checker: &C, dir: &Dir, stored: &StoredName, is_litter: bool) -> bool {
        if self.path.is_root() {
            return false;
        }
        let Ok(Some(status)) = dir.status_of(stored) else { return false };
        // A view deletes no folder as litter, whatever its name.
        if is_litter && !status.kind.is_dir() {
            return false;
        }
        let is_in_use = matches!(NameKind::of(stored), NameKind::InTransit | NameKind::Housekeeping)
            && !age_of(&status).is_ok_and(|age| age > ABANDONED);
        !is_in_use || self.looks_empty(checker, dir)
    }

    fn looks_empty(&self, checker: &C, dir: &Dir) -> bool {
        let is_shown =
            |name| matches!(checker.check_name(dir, &self.state, &name), Ok(NameReport::Entry { .. }));
        *self
            .looks_empty
            .get_or_init(|| !dir.names().into_iter().flatten().map_while(Result::ok).any(is_shown))
    }
}
