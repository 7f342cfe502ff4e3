//! Lists the source's folders again, gives each its counterpart, and groups their entries into batches.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::name::is_made_up_for;
use lowerfs::{Dir, limits, storage};

use super::dir_pair::DirPair;
use super::error::{DamagedPart, EntryError};
use super::hard_links::link_jobs;
use super::inventory::{DirIndex, ROOT, SourceEntry, SourceName};
use super::report::Workload;
use super::resources::{raise_descriptor_limit, space_needed};
use super::transfer::{CopyJob, Transfer};

/// A batch takes more space than this only if it is a single file.
const MAX_BATCH_BYTES: u64 = 256 << 20;
/// The batches of a copy have a quarter of this, since three are under way at once.
const MAX_BATCH_FILES: usize = 4096;

/// Gives `sink` all entries that are not folders. It fails only for what ends the whole copy.
pub(super) fn for_each_batch(
    transfer: &Transfer<'_>,
    sink: &dyn Fn(Vec<CopyJob>) -> io::Result<()>,
) -> io::Result<()> {
    let Transfer { source, inventory, pairs, mode, reporter } = transfer;
    reporter.observer.begin(inventory.workload);
    let mut batcher = Batcher { transfer, sink, next: NextBatch::default() };
    for index in ROOT..inventory.dir_count() {
        if pairs.has_counterpart(inventory.dir(index).parent) {
            batcher.add_dir(index)?;
            reporter.check_not_full()?;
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
        reporter.observer.advance(Workload { entries: (index != ROOT).into(), bytes: 0 });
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
