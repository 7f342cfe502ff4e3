//! Takes the results of jobs in order, and reports, counts and remembers them.

use std::fs::File;
use std::io::{ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;

use super::place::Place;
use super::rules::{Rules, Scanned, Verdict};
use super::{Fault, Finding, Observer, Paths, Totals};
use crate::disk::{self, Stamp};

/// On a mounted volume, a file that was changed this recently may be in the middle of a write.
const FRESH: Duration = Duration::from_secs(2);
/// Far longer than a write takes, unless the storage stalls.
const PAUSE: Duration = Duration::from_millis(200);

/// What a job has found out.
pub(super) enum Done<F: Rules> {
    Entry(Box<Entry<F>>),
    /// The next pages of a large file.
    Part(Result<F::Scan>),
    /// The large file whose parts came last.
    Large {
        entry: Box<Entry<F>>,
        file: Arc<File>,
        opening: F::Opening,
        mounted: bool,
    },
}

/// An entry that has faults, as a repair needs it.
pub(crate) struct Faulty<F: Rules> {
    pub(crate) place: Arc<Place>,
    /// How many of them a repair can mend.
    pub(crate) mendable: u64,
    pub(crate) name: bool,
    pub(crate) link: bool,
    pub(crate) attributes: bool,
    /// Only if they can be mended.
    pub(crate) contents: Option<Box<F::Contents>>,
}

/// What has been found out about one entry.
pub(super) struct Entry<F: Rules> {
    pub(super) faulty: Faulty<F>,
    findings: Vec<Finding>,
    bytes_read: u64,
    zero_pages: u64,
}

impl<F: Rules> Entry<F> {
    pub(super) fn new(place: Arc<Place>) -> Box<Self> {
        let faulty =
            Faulty { place, mendable: 0, name: false, link: false, attributes: false, contents: None };
        Box::new(Self { faulty, findings: Vec::new(), bytes_read: 0, zero_pages: 0 })
    }

    pub(super) fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    pub(super) fn add_note(&mut self, note: Finding) {
        self.findings.push(note);
    }

    pub(super) fn add_fault(&mut self, fault: Fault) {
        self.faulty.mendable += u64::from(fault.remedy.mends());
        self.findings.push(Finding::Fault(fault));
    }

    /// Notes a failure to check. An entry that has been removed meanwhile needs no check.
    pub(super) fn attempt<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            result => result.map_err(|error| self.findings.push(error.into())).ok(),
        }
    }

    pub(super) fn add_attributes(&mut self, judge: &F, file: &File) {
        let faults = judge.attribute_faults(file, &self.faulty.place);
        for fault in self.attempt(faults).unwrap_or_default() {
            self.faulty.attributes = true;
            self.add_fault(fault);
        }
    }

    pub(super) fn add_contents(&mut self, judge: &F, file: &File, first: Judged<F>, mounted: bool) {
        let Some(verdict) = self.attempt(confirmed(judge, file, first, mounted)) else { return };
        (self.bytes_read, self.zero_pages) = (verdict.bytes_read, verdict.zero_pages);
        let is_mendable = verdict.faults.iter().any(|fault| fault.remedy.mends());
        if verdict.allocated_zeros > 0 && verdict.faults.is_empty() {
            self.findings.push(Finding::AllocatedZeros(verdict.allocated_zeros));
        }
        verdict.faults.into_iter().for_each(|fault| self.add_fault(fault));
        self.faulty.contents = is_mendable.then(|| verdict.contents.into());
    }
}

type Judged<F> = Result<Verdict<<F as Rules>::Contents>>;

/// If a daemon may be in the middle of changing this file or folder, gives it the time to finish.
pub(super) fn waited_for(file: &File, mounted: bool) -> Result<bool> {
    let age = file.metadata()?.modified()?.elapsed().unwrap_or_else(|ahead| ahead.duration());
    let waits = mounted && age < FRESH;
    if waits {
        std::thread::sleep(PAUSE);
    }
    Ok(waits)
}

/// A write under way looks like an interrupted one, and a page that is being replaced like a damaged
/// one. So a fault counts only in a file that has kept still.
fn confirmed<F: Rules>(judge: &F, file: &File, first: Judged<F>, mounted: bool) -> Judged<F> {
    let first = first?;
    if first.faults.is_empty() || (!waited_for(file, mounted)? && Stamp::of(&file.metadata()?) == first.stamp)
    {
        return Ok(first);
    }
    let second = judge.whole(file)?;
    let is_still = Stamp::of(&file.metadata()?) == first.stamp && second.faults == first.faults;
    if second.faults.is_empty() || is_still { Ok(second) } else { Err(disk::changed()) }
}

pub(super) struct Gatherer<'a, F: Rules> {
    judge: &'a F,
    observer: &'a mut dyn Observer,
    pub(super) totals: Totals,
    pub(super) faulty: Option<Vec<Faulty<F>>>,
    /// The parts of the large file that is being read.
    parts: Result<F::Scan>,
}

impl<'a, F: Rules> Gatherer<'a, F> {
    pub(super) fn new(judge: &'a F, observer: &'a mut dyn Observer, remember: bool) -> Self {
        let (totals, faulty) = (Totals::default(), remember.then(Vec::new));
        Self { judge, observer, totals, faulty, parts: Ok(F::Scan::default()) }
    }

    pub(super) fn report(&mut self, paths: &Paths, finding: &Finding) {
        self.totals.unencrypted += u64::from(matches!(finding, Finding::Unencrypted));
        self.totals.retired += u64::from(matches!(finding, Finding::RetiredKey));
        match finding {
            Finding::Fault(_) => self.totals.faults += 1,
            Finding::Unchecked(_)
            | Finding::Changing
            | Finding::NothingOpens
            | Finding::Unencrypted
            | Finding::RetiredKey => self.totals.unchecked += 1,
            Finding::InTheWay
            | Finding::ConflictCopy
            | Finding::HeaderConflict
            | Finding::HeaderBackup
            | Finding::OtherHeader
            | Finding::AllocatedZeros(_) => {}
        }
        self.observer.found(paths, finding);
    }

    pub(super) fn take(&mut self, done: Done<F>) {
        match done {
            Done::Entry(entry) => self.finish(*entry),
            Done::Part(Ok(part)) => {
                self.totals.bytes += part.bytes_read();
                if let Ok(parts) = &mut self.parts {
                    parts.append(part);
                }
            }
            Done::Part(failed) => self.parts = failed,
            Done::Large { mut entry, file, opening, mounted } => {
                let scan = std::mem::replace(&mut self.parts, Ok(F::Scan::default()));
                let contents = scan.and_then(|scan| self.judge.end(&file, opening, scan));
                entry.add_contents(self.judge, &file, contents, mounted);
                // Its parts have been counted.
                entry.bytes_read = 0;
                self.finish(*entry);
            }
        }
        self.observer.progress(&self.totals);
    }

    fn finish(&mut self, entry: Entry<F>) {
        self.totals.bytes += entry.bytes_read;
        self.totals.zero_pages += entry.zero_pages;
        if entry.has_findings() {
            let paths = entry.faulty.place.paths();
            entry.findings.iter().for_each(|finding| self.report(&paths, finding));
        }
        if let Some(faulty) = self.faulty.as_mut().filter(|_| entry.faulty.mendable > 0) {
            faulty.push(entry.faulty);
        }
    }
}
