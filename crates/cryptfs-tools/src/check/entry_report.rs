//! The findings about one entry, as a job gathers them.

use std::io::{ErrorKind, Result};
use std::time::{Duration, SystemTime};

use lowerfs::{File, Status};

use super::entry_path::EntryPath;
use super::finding::{Fault, FaultKind, Finding};
use super::format::{ContentsReport, FormatChecker};
use super::scan::{PageCounts, changed};

/// On a mounted volume, a file whose mtime is this recent may be in the middle of a write.
const RECENT: Duration = Duration::from_secs(2);
/// Far longer than a write takes, unless the storage stalls.
const WRITE_TIME: Duration = Duration::from_millis(200);

pub(super) struct EntryReport<C: FormatChecker> {
    pub(super) path: EntryPath,
    pub(super) findings: Vec<Finding>,
    pub(super) counts: PageCounts,
    /// Only if the contents have a fault that can be mended.
    analysis: Option<Box<C::Analysis>>,
}

/// An entry that a repair can mend.
pub(crate) struct FaultyEntry<Analysis> {
    pub(crate) path: EntryPath,
    /// The faults that have a remedy.
    pub(crate) faults: Vec<FaultKind>,
    /// Set if some of them are in the contents.
    pub(crate) analysis: Option<Box<Analysis>>,
}

impl<C: FormatChecker> EntryReport<C> {
    pub(super) fn new(path: EntryPath) -> Self {
        Self { path, findings: Vec::new(), counts: PageCounts::default(), analysis: None }
    }

    pub(super) fn add_faults(&mut self, faults: impl IntoIterator<Item = Fault>) {
        self.findings.extend(faults.into_iter().map(Finding::Fault));
    }

    /// Records an error as a failure to check. An entry that has been removed meanwhile needs no check.
    pub(super) fn or_record<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            result => result.map_err(|error| self.findings.push(error.into())).ok(),
        }
    }

    pub(super) fn check_xattrs(&mut self, checker: &C, file: &File) {
        let faults = self.or_record(checker.check_xattrs(file, self.path.is_root()));
        self.add_faults(faults.unwrap_or_default());
    }

    /// Adds what the `first` reading of `file` has found, once that is confirmed.
    pub(super) fn add_contents(
        &mut self,
        checker: &C,
        file: &File,
        first: Result<ContentsReport<C::Analysis>>,
        mounted: bool,
    ) {
        let confirmed = first.and_then(|first| confirm(checker, file, first, mounted));
        let Some(ContentsReport { counts, faults, analysis, .. }) = self.or_record(confirmed) else { return };
        self.counts = counts;
        if counts.allocated_zeros > 0 && faults.is_empty() {
            self.findings.push(Finding::AllocatedZeros(counts.allocated_zeros));
        }
        self.analysis = faults.iter().any(|fault| fault.remedy.mends()).then(|| analysis.into());
        self.add_faults(faults);
    }

    pub(super) fn into_faulty(self) -> Option<FaultyEntry<C::Analysis>> {
        let faults = Vec::from_iter(self.findings.into_iter().filter_map(|finding| match finding {
            Finding::Fault(fault) if fault.remedy.mends() => Some(fault.kind),
            _ => None,
        }));
        (!faults.is_empty()).then_some(FaultyEntry { path: self.path, faults, analysis: self.analysis })
    }
}

/// How far an inode's mtime lies in the past, or as an error how far in the future.
pub(super) fn age_of(status: &Status) -> std::result::Result<Duration, Duration> {
    let since_epoch = Duration::try_from(status.modified).unwrap_or_default();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.checked_sub(since_epoch).ok_or_else(|| since_epoch - now)
}

/// If a daemon may be in the middle of changing this file or folder, gives it the time to finish. Says whether it did.
pub(super) fn wait_for_writer(file: &File, mounted: bool) -> Result<bool> {
    let waits = mounted && age_of(&Status::of(file)?).unwrap_or_else(|ahead| ahead) < RECENT;
    if waits {
        std::thread::sleep(WRITE_TIME);
    }
    Ok(waits)
}

/// A write under way looks like an interrupted one, and a page that is being replaced like a damaged
/// one. So a fault counts only if the file's size and mtime have not changed.
fn confirm<C: FormatChecker>(
    checker: &C,
    file: &File,
    first: ContentsReport<C::Analysis>,
    mounted: bool,
) -> Result<ContentsReport<C::Analysis>> {
    let is_unchanged = || Status::of(file).map(|status| status.stamp() == first.stamp);
    if first.faults.is_empty() || (!wait_for_writer(file, mounted)? && is_unchanged()?) {
        return Ok(first);
    }
    let second = checker.check_contents(file)?;
    let is_confirmed = is_unchanged()? && second.faults == first.faults;
    if second.faults.is_empty() || is_confirmed { Ok(second) } else { Err(changed()) }
}
