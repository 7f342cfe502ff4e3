//! What all steps of one copy or move share.

use std::io;

use lowerfs::Status;

use super::dir_cache::DirPairCache;
use super::inventory::{DirIndex, Inventory, ROOT, SourceName};
use super::mode::CopyMode;
use super::plan::{DirWork, MirrorPlan};
use super::report::Reporter;
use crate::layered::{LayeredFile, LayeredTree};
use crate::read::EntryError;

/// It has no state of its own. `pairs` and `reporter` each guard theirs.
pub(super) struct Transfer<'a> {
    pub(super) source: &'a LayeredTree,
    pub(super) inventory: &'a Inventory,
    pub(super) pairs: DirPairCache<'a>,
    pub(super) mode: CopyMode,
    pub(super) reporter: &'a Reporter<'a>,
    /// Only a mirror has one.
    pub(super) plan: Option<&'a MirrorPlan>,
}

/// An inode that is not a folder, with all its names.
pub(super) struct CopyJob {
    pub(super) names: Vec<SourceName>,
    pub(super) status: Status,
}

impl Transfer<'_> {
    /// Opens the original of `job` by one of its names.
    pub(super) fn open(&self, job: &CopyJob, name: &SourceName) -> Result<LayeredFile, EntryError> {
        self.pairs.get(name.dir)?.source.open(&name.stored, job.status.kind).map_err(EntryError::in_source)
    }

    pub(super) fn work(&self, index: DirIndex) -> DirWork {
        self.plan.map_or(DirWork::Copy, |plan| plan.work(index))
    }

    pub(super) fn report(&self, name: &SourceName, error: EntryError) {
        self.reporter.report([self.inventory.paths_of(name)], error);
    }

    pub(super) fn report_dir(&self, index: DirIndex, error: EntryError) {
        self.reporter.report([self.inventory.paths(index)], error);
    }

    /// Gives the counterparts of the folders from `first` on their metadata, and syncs. Returns the folders whose
    /// originals are not needed any more.
    pub(super) fn finish_dirs(&self, first: DirIndex) -> io::Result<Vec<DirIndex>> {
        let finish = |&index: &DirIndex| {
            let (report, saved) = (|error| self.report_dir(index, error), self.inventory.dir(index).metadata);
            let apply = || {
                let pair = self.pairs.get(index)?;
                if let Some(plan) = self.plan {
                    plan.check.wait_out_tick(&Status::of(&pair.source.lower)?);
                }
                pair.apply_metadata(saved, index == ROOT)
            };
            let Ok(warnings) = apply().map_err(report) else { return false };
            let is_damaged = warnings.iter().any(EntryError::is_damage);
            warnings.into_iter().for_each(report);
            !is_damaged
        };
        // Children come first, since a parent's mode may deny access to them.
        let dirs =
            (first..self.inventory.dir_count()).rev().filter(|&index| self.work(index) == DirWork::Copy);
        let finished = dirs.filter(|&index| self.pairs.has_counterpart(index)).filter(finish).collect();
        self.pairs.syncfs()?;
        self.reporter.check_not_full().map(|()| finished)
    }
}
