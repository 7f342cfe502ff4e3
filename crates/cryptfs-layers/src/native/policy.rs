//! Decides how strictly a file's ending and zero pages are verified, from the mount's options and the intent logs.

use std::collections::HashSet;
use std::io::Result;

use cryptfs_format::intent::{ChangeScope, Intents};
use cryptfs_format::page::{FileId, Origin};
use cryptfs_format::size::Stored;
use parking_lot::RwLock;

/// Where a mount records the files that it changes, so that the next one can mend what a crash has left.
pub trait IntentLog: Send + Sync {
    /// Goes into the ID of every new file.
    fn origin(&self) -> Origin;

    /// Precedes every change to a file, and returns once the log on the disk covers it. A log that cannot
    /// be written holds up no change. `size` is the file's stored size.
    ///
    /// A file gets no entry unless `has_valid_eof` says so, or a crash would pass off its damage as its own.
    fn log_intent(&self, file: FileId, size: Stored, scope: ChangeScope, has_valid_eof: &dyn Fn() -> bool);

    /// Says that a change has failed halfway, so that the log must outlast the mount.
    fn keep(&self);
}

/// What reads refuse, besides pages that do not authenticate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strictness {
    /// Nothing, since a crash or a failed change has left the file as it is.
    Crashed,
    /// Only an ending that no crash can leave, which shows that the file was cut. Release 0.1.0 wrote the file, and kept no log of its crashes.
    Unmarked,
    /// Any wrong ending, and zero pages that are no hole.
    Marked,
    /// Any wrong ending, and all zero pages.
    Strict,
}

impl Strictness {
    /// Whether some wrong endings are accepted.
    pub(super) fn is_lenient(self) -> bool {
        matches!(self, Self::Crashed | Self::Unmarked)
    }
}

#[derive(Default)]
pub(super) struct IntegrityPolicy {
    pub(super) strict: bool,
    /// Whether a wrong ending is only recorded, so that every authentic byte can be read.
    pub(super) salvages: bool,
    /// Whether the volume's ID has the mark. It decides for a file with no authentic page.
    pub(super) volume_is_marked: bool,
    /// The logs of mounts that have crashed, and whose files have not been mended.
    pub(super) dead_logs: Vec<Intents>,
    pub(super) log: Option<Box<dyn IntentLog>>,
    /// The files that a failed change has left half done. `None` stands for those that it left without a page.
    half_done: RwLock<HashSet<Option<FileId>>>,
}

impl IntegrityPolicy {
    pub(super) fn strictness(&self, id: Option<FileId>) -> Strictness {
        if self.strict {
            Strictness::Strict
        } else if self.dead_logs.iter().any(|log| id.is_none_or(|id| log.scope(id).is_some()))
            || self.half_done.read().contains(&id)
        {
            Strictness::Crashed
        } else if id.map_or(self.volume_is_marked, FileId::is_marked)
            && !self.dead_logs.iter().any(|log| log.has_overflowed)
        {
            Strictness::Marked
        } else {
            Strictness::Unmarked
        }
    }

    /// Whether zeros or a wrong mark at the file's end are what a crash has kept from the disk.
    pub(super) fn may_lack_its_end(&self, id: Option<FileId>) -> bool {
        let scope_in = |log: &Intents| id.map_or(Some(ChangeScope::WRITE), |id| log.scope(id));
        let scope = self.dead_logs.iter().filter_map(scope_in).reduce(ChangeScope::union);
        !self.strict && scope.is_some_and(|scope| !scope.shrinks)
    }

    /// The ID for a file of `size` bytes that has no authentic page.
    pub(super) fn new_id(&self, size: u64) -> FileId {
        if size > 0 && self.strictness(None).is_lenient() {
            // Under a marked ID, the zeros that it has would no longer read.
            return FileId::unmarked();
        }
        FileId::marked(self.log.as_ref().map_or_else(Origin::generate, |log| log.origin()))
    }

    pub(super) fn log_intent(
        &self,
        id: FileId,
        size: u64,
        scope: ChangeScope,
        has_valid_eof: &dyn Fn() -> bool,
    ) {
        self.log.iter().for_each(|log| log.log_intent(id, Stored::size_for(size), scope, has_valid_eof));
    }

    /// Runs the part of a change that leaves the file as a crash would if it fails. The file then stays
    /// usable, and the next mount mends it. `size` is the size that it is to have.
    pub(super) fn or_mark_half_done(
        &self,
        id: FileId,
        size: u64,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        work().inspect_err(|_| {
            self.half_done.write().extend([Some(id), (size > 0).then_some(id)]);
            self.log_intent(id, size, ChangeScope::ANY, &|| true);
            self.log.iter().for_each(|log| log.keep());
        })
    }
}
