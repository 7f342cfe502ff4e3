//! Runs jobs on every core, and hands back their results in the order in which they were given.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};

/// How many jobs may be unfinished or unclaimed. Each can hold a descriptor.
const WINDOW: usize = 256;

type PoolJob<'scope> = Box<dyn FnOnce() + Send + 'scope>;

pub(super) struct OrderedPool<'scope, T> {
    jobs: Sender<PoolJob<'scope>>,
    results: VecDeque<Receiver<T>>,
}

impl<'scope, T: Send + 'scope> OrderedPool<'scope, T> {
    /// The threads end when the pool is dropped.
    pub(super) fn new(scope: &'scope Scope<'scope, '_>) -> Self {
        let (jobs, queue) = mpsc::channel::<PoolJob<'scope>>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(WINDOW) {
            let queue = queue.clone();
            let next = move || queue.lock().ok()?.recv().ok();
            // Under `RLIMIT_NPROC` a spawn can fail. With no thread at all, `submit` runs the job itself.
            let _ = thread::Builder::new()
                .spawn_scoped(scope, move || std::iter::from_fn(next).for_each(|job| job()));
        }
        Self { jobs, results: VecDeque::new() }
    }

    pub(super) fn submit(&mut self, job: impl FnOnce() -> T + Send + 'scope) {
        let (result, receiver) = mpsc::sync_channel(1);
        self.results.push_back(receiver);
        if let Err(unsent) = self.jobs.send(Box::new(move || drop(result.send(job())))) {
            (unsent.0)();
        }
    }

    /// Gives a result that needs no work its place in the order.
    pub(super) fn submit_result(&mut self, value: T) {
        let (result, receiver) = mpsc::sync_channel(1);
        self.results.push_back(receiver);
        drop(result.send(value));
    }

    /// The oldest result, if it is ready or must be waited for before more is submitted.
    pub(super) fn next_due(&mut self) -> Option<T> {
        if self.results.len() >= WINDOW {
            return self.wait_for_next();
        }
        let result = self.results.front()?.try_recv().ok()?;
        self.results.pop_front();
        Some(result)
    }

    /// The oldest result, if any is left.
    pub(super) fn wait_for_next(&mut self) -> Option<T> {
        Some(self.results.pop_front()?.recv().expect("a job panicked"))
    }
}
