//! Takes a batch through its steps. Their order is what keeps a crash from losing anything.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::sync::mpsc::sync_channel;
use std::thread;

use super::engine::{Engine, Job};
use super::resources::in_parallel;
use super::work::Work;
use super::{Amount, Damage, Trouble};

/// Neighbours in a batch share a folder, whose lock one thread had better take for them all.
const RUN: usize = 32;

/// A job, with its work while that goes well.
type Task = (Job, Option<Work>);
/// What is done with each piece of a file.
type Pass<'a> = &'a (dyn Fn(&Work, Range<u64>) -> Result<(), Trouble> + Sync);

impl Engine<'_> {
    /// A copy gathers one batch while it writes the one before, and syncs the one before that. A move takes them
    /// in turn, as it needs the room of its originals.
    pub(super) fn copy_entries(&self) -> io::Result<()> {
        if self.rules.moves() || self.threads == 1 {
            return self.gather(&|jobs| self.commit(&mut self.draft(jobs)));
        }
        let ((to_draft, gathered), (to_commit, drafted)) = (sync_channel(0), sync_channel(0));
        thread::scope(|scope| {
            let draft = move || gathered.iter().try_for_each(|jobs| to_commit.send(self.draft(jobs))).is_ok();
            let commit = move || drafted.iter().try_for_each(|mut tasks: Vec<Task>| self.commit(&mut tasks));
            thread::Builder::new().spawn_scoped(scope, draft)?;
            let committing = thread::Builder::new().spawn_scoped(scope, commit)?;
            // The stages hang up only after an error, which is the one to report.
            let gathering =
                self.gather(&move |jobs| to_draft.send(jobs).map_err(|_| io::ErrorKind::BrokenPipe.into()));
            committing.join().unwrap_or_else(|panic| resume_unwind(panic)).and(gathering)
        })
    }

    fn draft(&self, jobs: Vec<Job>) -> Vec<Task> {
        let mut tasks = Vec::from_iter(jobs.into_iter().map(|job| (job, None)));
        let copy = |work: &Work, piece| work.source.copy_piece(&work.copy, piece);
        self.each(&mut tasks, |job, slot| {
            let work = slot.insert(self.begin(job)?);
            if work.is_large() {
                Ok(())
            } else {
                self.alone(work, &copy).and_then(|()| self.dress(job, work))
            }
        });
        self.together(&mut tasks, &copy);
        self.step(&mut tasks, |job, work| if work.is_large() { self.dress(job, work) } else { Ok(()) });
        tasks
    }

    fn commit(&self, tasks: &mut [Task]) -> io::Result<()> {
        if tasks.is_empty() {
            return Ok(());
        }
        self.syncfs()?;
        if self.rules.moves() {
            let verify = |work: &Work, piece| match work.source.matches_piece(&work.copy, piece)? {
                true => Ok(()),
                false => Err(Trouble::BadCopy),
            };
            self.step(tasks, |_, work| {
                work.forget()?;
                if work.is_large() { Ok(()) } else { self.alone(work, &verify) }
            });
            self.together(tasks, &verify);
        }
        let folders =
            BTreeSet::from_iter(tasks.iter().flat_map(|(job, _)| &job.names).map(|name| name.folder));
        // Files that have left with their folder are no longer this move's to delete.
        let mut known = HashMap::new();
        let gone = BTreeSet::from_iter(
            folders.iter().filter(|&&it| self.rules.moves() && !self.is_in_place(it, &mut known)),
        );
        self.step(tasks, |job, work| match job.names.iter().any(|name| gone.contains(&name.folder)) {
            true => Err(Trouble::Changed),
            false => self.place(job, work),
        });
        for pair in folders.iter().map(|&index| self.pairs.get(index)) {
            match pair {
                Ok(pair) if pair.syncs_alone => pair.target.sync()?,
                Err(Trouble::Failed(error)) => return Err(error),
                _ => {}
            }
        }
        if self.rules.moves() {
            self.syncfs()?;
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

    /// Goes through the contents of a draft.
    fn alone(&self, work: &Work, pass: Pass<'_>) -> Result<(), Trouble> {
        work.pieces().try_for_each(|piece| self.counted(work, piece, pass))
    }

    /// Has all threads go through each large draft.
    fn together(&self, tasks: &mut [Task], pass: Pass<'_>) {
        for (job, slot) in tasks {
            let Some(work) = slot.as_ref().filter(|work| work.is_large()) else { continue };
            let failure = OnceLock::new();
            in_parallel(self.threads, work.pieces().take_while(|_| failure.get().is_none()), |piece| {
                let _ = self.counted(work, piece, pass).map_err(|trouble| failure.set(trouble));
            });
            if let Some(trouble) = failure.into_inner() {
                self.give_up(job, slot, trouble);
            }
        }
    }

    fn counted(&self, work: &Work, piece: Range<u64>, pass: Pass<'_>) -> Result<(), Trouble> {
        let bytes = (piece.end - piece.start) / (1 + u64::from(self.rules.moves()));
        pass(work, piece).map(|()| self.reporter.observer.advance(Amount { entries: 0, bytes }))
    }

    fn give_up(&self, job: &Job, work: &mut Option<Work>, trouble: Trouble) {
        let has_changed = work.take().is_some_and(|work| !work.is_as_seen().unwrap_or(true));
        if self.rules.moves() && matches!(trouble, Trouble::Damaged(Damage::Link)) {
            self.reporter.settle(job.names.iter().map(|name| self.paths_of(name)));
        }
        let paths = job.names.iter().map(|name| self.paths_of(name));
        self.reporter.tell(paths, if has_changed { Trouble::Changed } else { trouble });
    }
}
