//! Lists the source's folders again, gives each its counterpart, and groups their entries into batches.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::name::is_made_up_for;
use lowerfs::{Dir, Status, limits, storage, xattr};

use super::dir_pair::DirPair;
use super::inventory::{DirIndex, ROOT, SourceEntry, SourceName, inode_fields};
use super::plan::{DirWork, MirrorPlan};
use super::report::Workload;
use super::resources::{raise_descriptor_limit, space_needed};
use super::transfer::{CopyJob, Transfer};
use crate::layered::LayeredFile;
use crate::read::{DamagedPart, EntryError, SourceFile};

/// A batch takes more space than this only if it is a single file.
const MAX_BATCH_BYTES: u64 = 256 << 20;
/// The batches of a copy have a quarter of this, since three are under way at once.
const MAX_BATCH_FILES: usize = 4096;

/// Gives `sink` all entries that are not folders. It fails only for what ends the whole copy.
pub(super) fn for_each_batch(
    transfer: &Transfer<'_>,
    sink: &dyn Fn(Vec<CopyJob>) -> io::Result<()>,
) -> io::Result<()> {
    let Transfer { source, inventory, pairs, mode, reporter, plan } = transfer;
    reporter.observer.begin(plan.map_or(inventory.workload, |plan| plan.workload));
    if plan.is_some_and(MirrorPlan::is_idle) {
        return Ok(());
    }
    let mut batcher = Batcher { transfer, sink, next: NextBatch::default() };
    for index in ROOT..inventory.dir_count() {
        match transfer.work(index) {
            _ if !pairs.has_counterpart(inventory.dir(index).parent) => {}
            DirWork::Skip => {}
            DirWork::Nothing => pairs.assume(index),
            DirWork::Copy => batcher.add_dir(index).and_then(|()| reporter.check_not_full())?,
        }
    }
    // On such storage each name of a file is a job of its own, and SMB renames none while the batch has another open.
    let needs_own_batch = mode.is_move() && storage::numbers_each_name(source.root.lower.as_fd())?;
    for job in link_jobs(transfer) {
        if needs_own_batch {
            batcher.flush()?;
        }
        batcher.add(job)?;
    }
    batcher.flush()
}

struct Batcher<'a> {
    transfer: &'a Transfer<'a>,
    sink: &'a dyn Fn(Vec<CopyJob>) -> io::Result<()>,
    next: NextBatch,
}

#[derive(Default)]
struct NextBatch {
    jobs: Vec<CopyJob>,
    dirs: HashSet<DirIndex>,
    max_files: usize,
    bytes_left: u64,
}

impl Batcher<'_> {
    /// Adds the entries of a folder, except hard links.
    fn add_dir(&mut self, index: DirIndex) -> io::Result<()> {
        let transfer @ Transfer { source, inventory, pairs, reporter, .. } = self.transfer;
        let report = |error| transfer.report_dir(index, error);
        let opened = pairs.create(index).and_then(|(pair, renamed)| {
            let names = inventory.list(index, &pair.source.lower)?;
            renamed.map(EntryError::Renamed).into_iter().for_each(report);
            Ok((names, pair))
        });
        let Ok((names, pair)) = opened.map_err(report) else { return Ok(()) };
        reporter
            .observer
            .advance(Workload { entries: (index != ROOT && transfer.plan.is_none()).into(), bytes: 0 });
        let mut subdirs = 0;
        for stored in names.map_while(|stored| stored.map_err(|error| report(error.into())).ok()) {
            let found = inventory.examine(source, index, &pair.source, stored, Dir::status_of, reporter);
            let found = found.map_err(|(paths, error)| reporter.report([paths], error.into()));
            let Ok(Some(SourceEntry { stored, clear, status })) = found else { continue };
            let Some(clear) = clear else {
                let paths = inventory.paths(index).join(&stored, None);
                reporter.keep([paths.clone()]);
                reporter.report([paths], EntryError::of_name(source.is_unencrypted(&pair.source, &stored)));
                continue;
            };
            let name = SourceName { dir: index, stored, clear };
            if is_made_up_for(name.clear.as_bytes(), name.stored.as_bytes()) {
                transfer.report(&name, EntryError::Damaged(DamagedPart::MadeUpName));
            }
            if status.kind.is_dir() {
                subdirs += 1;
            } else if !inventory.is_hard_link(&name) {
                self.add(CopyJob { names: vec![name], status })?;
            }
        }
        // A folder that has appeared since the inventory is not copied.
        if subdirs > inventory.dir(index).subdirs {
            report(EntryError::Changed);
        }
        Ok(())
    }

    fn add(&mut self, job: CopyJob) -> io::Result<()> {
        let (pairs, next) = (&self.transfer.pairs, &self.next);
        if let Some(plan) = self.transfer.plan {
            // An error is left for the copy to meet and report.
            let is_current = |name: &SourceName| {
                pairs
                    .get(name.dir)
                    .is_ok_and(|pair| plan.is_current(&pair, &name.clear, &job.status).unwrap_or(false))
            };
            if job.names.iter().all(is_current) {
                return Ok(());
            }
            // A hard link may be replaced in a folder that is up to date otherwise, which then needs its mtime back.
            job.names.iter().for_each(|name| plan.dirs.lock()[name.dir as usize] = DirWork::Copy);
        }
        let DirPair { source, target, .. } = &*pairs.root;
        let bytes = space_needed(&source.layer, &target.layer, &job.status);
        let is_full = next.jobs.len() >= next.max_files || next.dirs.len() >= pairs.dirs_per_batch();
        if is_full || bytes > next.bytes_left {
            self.flush()?;
        }
        let (next, storage) = (&mut self.next, target.lower.as_fd());
        if next.jobs.is_empty() {
            // A batch takes at most half of the space and the inodes that are free now.
            let inodes = limits::free_inodes(storage).map_or(usize::MAX, |free| (free / 2) as usize);
            let files = if self.transfer.mode.is_move() { MAX_BATCH_FILES } else { MAX_BATCH_FILES / 4 };
            next.max_files = files.min(raise_descriptor_limit() / 8).min(inodes);
            next.bytes_left =
                storage::free_bytes(storage)?.map_or(u64::MAX, |free| free / 2).min(MAX_BATCH_BYTES);
        }
        next.dirs.extend(job.names.iter().map(|name| name.dir));
        next.bytes_left = next.bytes_left.saturating_sub(bytes);
        next.jobs.push(job);
        Ok(())
    }

    /// Hands over the jobs so far.
    fn flush(&mut self) -> io::Result<()> {
        let NextBatch { jobs, .. } = std::mem::take(&mut self.next);
        if jobs.is_empty() { Ok(()) } else { (self.sink)(jobs) }
    }
}

/// Gives a job for each inode that has several names. A name that cannot be examined is reported.
///
/// On network and FUSE storage, different files can share an inode number, so those are told apart first.
fn link_jobs(transfer: &Transfer<'_>) -> impl Iterator<Item = CopyJob> {
    let numbers_can_repeat = storage::is_remote(transfer.source.root.lower.as_fd()) != Ok(false);
    // Only names that agree in all that `stat` says can be one file. They are neighbours once sorted by this.
    let key = move |status: &Status| (status.identity, numbers_can_repeat.then(|| inode_fields(status)));
    transfer.inventory.link_groups().flat_map(move |group| {
        let (count, mut names, mut jobs) = (group.len(), Vec::new(), Vec::<CopyJob>::new());
        for name in group.into_iter().filter(|name| transfer.pairs.has_counterpart(name.dir)) {
            match status_of(transfer, &name) {
                Ok(status) => names.push((name, status)),
                Err(error) => transfer.report(&name, error),
            }
        }
        names.sort_by_key(|(_, status)| key(status));
        for (name, status) in names {
            let mut alike = jobs.iter_mut().rev().take_while(|job| key(&job.status) == key(&status));
            let found = alike.find_map(|job| match numbers_can_repeat {
                true => is_name_of(transfer, &name, job).map(|is_name| is_name.then_some(job)).transpose(),
                false => Some(Ok(job)),
            });
            match found {
                Some(Ok(job)) => job.names.push(name),
                Some(Err(error)) => transfer.report(&name, error),
                None => jobs.push(CopyJob { names: vec![name], status }),
            }
        }
        // All names of an inode move together or not at all. Once one is gone, nothing would tell that they were one file.
        let is_complete = jobs.iter().map(|job| job.names.len()).sum::<usize>() == count;
        if is_complete || !transfer.mode.is_move() { jobs } else { Vec::new() }
    })
}

fn status_of(transfer: &Transfer<'_>, name: &SourceName) -> Result<Status, EntryError> {
    let status = transfer.pairs.get(name.dir)?.source.lower.fresh_status_of(&name.stored)?;
    status.filter(|status| !status.kind.is_dir()).ok_or(EntryError::Changed)
}

fn is_name_of(transfer: &Transfer<'_>, name: &SourceName, job: &CopyJob) -> Result<bool, EntryError> {
    if job.names.len() >= job.status.links as usize {
        return Ok(false);
    }
    let first = transfer.open(job, &job.names[0])?;
    // Storage that goes by paths gives the kernel an inode for each name, so only the contents can tell.
    Ok(transfer.pairs.get(name.dir)?.source.is_name_of(&name.stored, &first)?
        || are_alike(transfer.open(job, name)?, first)?)
}

/// Whether a copy of one would have all that the other holds. They are compared as they are stored, damaged or not.
fn are_alike(one: LayeredFile, other: LayeredFile) -> Result<bool, EntryError> {
    let xattrs = |file: &LayeredFile| -> io::Result<Vec<_>> {
        xattr::names(file)?.iter().map(|name| file.xattr(name)).collect()
    };
    Ok(xattrs(&one)? == xattrs(&other)?
        && SourceFile::new(one.without_layer(), false)?.matches(&other.without_layer())?)
}
