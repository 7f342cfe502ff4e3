//! Takes a batch through its steps. Their order is what keeps a crash from losing anything.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use super::contents::{PIECE, pieces};
use super::engine::{Engine, Job};
use super::room::in_parallel;
use super::work::Work;
use super::{Amount, Damage, Trouble};

/// Neighbours in a batch share a folder, whose lock one thread had better take for them all.
const RUN: usize = 32;

/// A job, with its work while that goes well.
type Task = (Job, Option<Work>);

impl Engine<'_> {
    pub(super) fn carry_out(&self, jobs: Vec<Job>) -> io::Result<()> {
        let tasks = &mut Vec::from_iter(jobs.into_iter().map(|job| (job, None)))[..];
        self.each(tasks, |job, work| self.begin(job).map(|begun| *work = Some(begun)));
        self.each_piece(tasks, |work, piece| work.source.copy_piece(&work.copy, piece));
        self.step(tasks, |job, work| self.dress(job, work));
        self.sync_storage()?;
        if self.rules.moves {
            self.step(tasks, |_, work| work.forget());
            self.each_piece(tasks, |work, piece| match work.source.matches_piece(&work.copy, piece)? {
                true => Ok(()),
                false => Err(Trouble::BadCopy),
            });
        }
        self.step(tasks, |job, work| self.place(job, work));
        let folders = tasks.iter().flat_map(|(job, _)| &job.names).map(|name| name.folder);
        for pair in BTreeSet::from_iter(folders).into_iter().map(|index| self.pairs.get(index)) {
            match pair {
                Ok(pair) if pair.syncs_alone => pair.target.sync()?,
                Err(Trouble::Failed(error)) => return Err(error),
                _ => {}
            }
        }
        if self.rules.moves {
            self.sync_storage()?;
        }
        self.each(tasks, |job, work| {
            self.reporter.observer.advance(Amount { entries: job.names.len() as u64, bytes: 0 });
            work.take().map_or(Ok(()), |work| self.conclude(job, work))
        });
        self.reporter.check_room()
    }

    fn each(&self, tasks: &mut [Task], step: impl Fn(&Job, &mut Option<Work>) -> Result<(), Trouble> + Sync) {
        let run = tasks.len().div_ceil(self.threads).clamp(1, RUN);
        in_parallel(self.threads, tasks.chunks_mut(run), |tasks| {
            for (job, work) in tasks {
                if let Err(trouble) = step(job, work) {
                    self.give_up(job, work, trouble);
                }
            }
        });
    }

    fn step(&self, tasks: &mut [Task], step: impl Fn(&Job, &mut Work) -> Result<(), Trouble> + Sync) {
        self.each(tasks, |job, work| work.as_mut().map_or(Ok(()), |work| step(job, work)));
    }

    /// Goes through the contents of every draft. Threads share small files out, and work on a large one together.
    fn each_piece(&self, tasks: &mut [Task], step: impl Fn(&Work, Range<u64>) -> Result<(), Trouble> + Sync) {
        let passes = 1 + u64::from(self.rules.moves);
        let step = |work: &Work, piece: Range<u64>| {
            let bytes = (piece.end - piece.start) / passes;
            step(work, piece).map(|()| self.reporter.observer.advance(Amount { entries: 0, bytes }))
        };
        let is_large = |work: &Work| work.source.size > 4 * PIECE;
        self.step(tasks, |_, work| {
            let size = if work.draft.is_some() && !is_large(work) { work.source.size } else { 0 };
            pieces([&work.source.entry], size).try_for_each(|piece| step(work, piece))
        });
        for (job, slot) in tasks {
            let Some(work) = slot.as_ref().filter(|work| work.draft.is_some() && is_large(work)) else {
                continue;
            };
            let failure = OnceLock::new();
            let pieces =
                pieces([&work.source.entry], work.source.size).take_while(|_| failure.get().is_none());
            in_parallel(self.threads, pieces, |piece| {
                let _ = step(work, piece).map_err(|trouble| failure.set(trouble));
            });
            if let Some(trouble) = failure.into_inner() {
                self.give_up(job, slot, trouble);
            }
        }
    }

    fn give_up(&self, job: &Job, work: &mut Option<Work>, trouble: Trouble) {
        let has_changed = work.take().is_some_and(|work| !work.is_as_seen().unwrap_or(true));
        if self.rules.moves && matches!(trouble, Trouble::Damaged(Damage::Link)) {
            self.reporter.settled.lock().insert(job.status.identity);
        }
        let paths = job.names.iter().map(|name| self.paths_of(name));
        self.reporter.tell(paths, if has_changed { Trouble::Changed } else { trouble });
    }
}
