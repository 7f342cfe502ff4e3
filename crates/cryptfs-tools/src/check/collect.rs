//! Takes the jobs' results in order, and reports and counts them.

use std::io::Result;
use std::sync::Arc;

use lowerfs::File;

use super::entry_report::{EntryReport, FaultyEntry};
use super::finding::{CheckObserver, CheckTotals, Finding, Level};
use super::format::FormatChecker;
use super::scan::{FileLayout, PageScan};
use crate::Paths;

pub(super) enum JobResult<C: FormatChecker> {
    Entry(EntryReport<C>),
    /// The next pages of a large file.
    Part(Result<PageScan>),
    /// The large file whose parts came last.
    LargeFile(EntryReport<C>, Arc<File>, Box<FileLayout<C::FileId>>),
}

pub(super) struct ResultCollector<'a, C: FormatChecker> {
    pub(super) checker: &'a C,
    pub(super) mounted: bool,
    pub(super) totals: CheckTotals,
    observer: &'a mut dyn CheckObserver,
    remember: &'a mut dyn FnMut(FaultyEntry<C::Analysis>),
    /// The parts of the large file that is being read.
    parts: Result<PageScan>,
}

impl<'a, C: FormatChecker> ResultCollector<'a, C> {
    pub(super) fn new(
        checker: &'a C,
        mounted: bool,
        observer: &'a mut dyn CheckObserver,
        remember: &'a mut dyn FnMut(FaultyEntry<C::Analysis>),
    ) -> Self {
        Self {
            checker,
            mounted,
            totals: CheckTotals::default(),
            observer,
            remember,
            parts: Ok(PageScan::default()),
        }
    }

    pub(super) fn report(&mut self, paths: &Paths, finding: &Finding) {
        self.totals.faults += u64::from(finding.level() == Level::Fault);
        self.totals.unchecked += u64::from(finding.level() == Level::Unchecked);
        self.totals.unencrypted += u64::from(matches!(finding, Finding::Unencrypted));
        self.totals.retired += u64::from(matches!(finding, Finding::RetiredKey));
        self.observer.found(paths, finding);
    }

    pub(super) fn take(&mut self, result: JobResult<C>) {
        match result {
            JobResult::Entry(entry) => {
                self.totals.bytes += entry.counts.bytes;
                self.finish(entry);
            }
            JobResult::Part(Ok(part)) => {
                self.totals.bytes += part.counts.bytes;
                if let Ok(parts) = &mut self.parts {
                    parts.append(part);
                }
            }
            JobResult::Part(failed) => self.parts = failed,
            JobResult::LargeFile(mut entry, file, layout) => {
                let scan = std::mem::replace(&mut self.parts, Ok(PageScan::default()));
                let contents = scan.and_then(|scan| self.checker.conclude(&file, *layout, scan));
                entry.add_contents(self.checker, &file, contents, self.mounted);
                self.finish(entry);
            }
        }
        self.observer.progress(&self.totals);
    }

    fn finish(&mut self, entry: EntryReport<C>) {
        self.totals.zero_pages += entry.counts.zero_pages;
        if !entry.findings.is_empty() {
            let paths = entry.path.paths();
            entry.findings.iter().for_each(|finding| self.report(&paths, finding));
            entry.into_faulty().map(&mut self.remember);
        }
    }
}
