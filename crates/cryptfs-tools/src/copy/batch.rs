//! Takes all files of a batch through one step at a time, on several threads. A file that fails a step drops out.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use super::file_copy::FileCopy;
use super::inventory::DirIndex;
use super::report::Workload;
use super::resources::{in_parallel, thread_count};
use super::transfer::{CopyJob, Transfer};
use crate::read::{DamagedPart, EntryError};

/// A thread takes this many jobs in a row. They mostly share a folder, so threads then rarely wait for its inode lock.
const JOBS_PER_CHUNK: usize = 32;

type StepResult = Result<(), EntryError>;
/// What is done with each piece of a file.
type PieceStep = fn(&FileCopy, Range<u64>) -> StepResult;

pub(super) struct Batch<'a> {
    transfer: &'a Transfer<'a>,
    threads: usize,
    /// A job has its copy for as long as all goes well.
    files: Vec<(CopyJob, Option<FileCopy>)>,
}

impl<'a> Batch<'a> {
    /// Writes the copy of each job under a temporary name.
    pub(super) fn write(transfer: &'a Transfer<'a>, jobs: Vec<CopyJob>) -> Self {
        let files = jobs.into_iter().map(|job| (job, None)).collect();
        let mut batch = Self { transfer, threads: thread_count(), files };
        batch.for_each_job(|job, slot| {
            let copy = slot.insert(FileCopy::begin(transfer, job)?);
            if copy.is_large() {
                return Ok(());
            }
            copy.pieces().try_for_each(|piece| run(transfer, FileCopy::write_piece, copy, piece))?;
            copy.apply_metadata(transfer, job)
        });
        batch.share_large_files(FileCopy::write_piece);
        batch.for_each(|job, copy| if copy.is_large() { copy.apply_metadata(transfer, job) } else { Ok(()) });
        batch
    }

    /// Reads each synced copy back from the storage, and compares it with its original.
    pub(super) fn verify(&mut self) {
        let transfer = self.transfer;
        self.for_each(|_, copy| {
            copy.begin_verifying()?;
            if copy.is_large() {
                return Ok(());
            }
            copy.pieces().try_for_each(|piece| run(transfer, FileCopy::verify_piece, copy, piece))
        });
        self.share_large_files(FileCopy::verify_piece);
    }

    /// Gives each synced copy its names, and syncs the folders that `syncfs` does not reach.
    pub(super) fn give_names(&mut self) -> io::Result<()> {
        let pairs = &self.transfer.pairs;
        self.for_each(|job, copy| copy.give_names(pairs, job));
        self.dirs().into_iter().try_for_each(|index| match pairs.get(index) {
            Ok(pair) => pair.sync_target(),
            Err(EntryError::Failed(error)) => Err(error),
            Err(_) => Ok(()),
        })
    }

    /// Runs `last_step` on each copy, and counts and closes it. Fails if the storage has filled up.
    pub(super) fn finish(
        mut self,
        last_step: fn(&Transfer<'_>, &CopyJob, &FileCopy) -> StepResult,
    ) -> io::Result<()> {
        let transfer = self.transfer;
        self.for_each_job(|job, slot| {
            transfer.reporter.observer.advance(Workload { entries: job.names.len() as u64, bytes: 0 });
            let Some(copy) = slot.take() else { return Ok(()) };
            last_step(transfer, job, &copy).map(|()| copy.report(transfer, job))
        });
        transfer.reporter.check_not_full()
    }

    /// The source folders that hold its files.
    pub(super) fn dirs(&self) -> BTreeSet<DirIndex> {
        self.files.iter().flat_map(|(job, _)| &job.names).map(|name| name.dir).collect()
    }

    pub(super) fn for_each(&mut self, step: impl Fn(&CopyJob, &mut FileCopy) -> StepResult + Sync) {
        self.for_each_job(|job, slot| slot.as_mut().map_or(Ok(()), |copy| step(job, copy)));
    }

    fn for_each_job(&mut self, step: impl Fn(&CopyJob, &mut Option<FileCopy>) -> StepResult + Sync) {
        let chunk_len = self.files.len().div_ceil(self.threads).clamp(1, JOBS_PER_CHUNK);
        in_parallel(self.threads, self.files.chunks_mut(chunk_len), |chunk| {
            for (job, slot) in chunk {
                step(job, slot).unwrap_or_else(|error| fail(self.transfer, job, slot.take(), error));
            }
        });
    }

    /// Has all threads work on the pieces of each large file in turn.
    fn share_large_files(&mut self, step: PieceStep) {
        for (job, slot) in &mut self.files {
            let Some(copy) = slot.as_ref().filter(|copy| copy.is_large()) else { continue };
            let failure = OnceLock::new();
            in_parallel(self.threads, copy.pieces().take_while(|_| failure.get().is_none()), |piece| {
                let _ = run(self.transfer, step, copy, piece).map_err(|error| failure.set(error));
            });
            if let Some(error) = failure.into_inner() {
                fail(self.transfer, job, slot.take(), error);
            }
        }
    }
}

fn run(transfer: &Transfer<'_>, step: PieceStep, copy: &FileCopy, piece: Range<u64>) -> StepResult {
    // A move goes through each piece twice, and each time counts for half.
    let bytes = (piece.end - piece.start) / if transfer.mode.is_move() { 2 } else { 1 };
    step(copy, piece).map(|()| transfer.reporter.observer.advance(Workload { entries: 0, bytes }))
}

/// If the original has changed, that is taken for the cause.
fn fail(transfer: &Transfer<'_>, job: &CopyJob, copy: Option<FileCopy>, error: EntryError) {
    let has_changed = copy.is_some_and(|copy| !copy.source.is_unchanged().unwrap_or(true));
    let paths = job.names.iter().map(|name| transfer.inventory.paths_of(name));
    if matches!(error, EntryError::Damaged(DamagedPart::Link)) {
        transfer.reporter.keep(paths.clone());
    }
    transfer.reporter.report(paths, if has_changed { EntryError::Changed } else { error });
}
