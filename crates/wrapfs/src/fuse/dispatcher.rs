//! Runs each request under the scheduler, and does the bookkeeping around it.

use std::sync::Arc;
use std::time::Instant;

use super::metrics::{Metrics, OpStats};
use super::opcode::Opcode;
use super::scheduler::{RequestCost, Scheduler};
use super::syncer::Syncer;
use crate::residue::ResidueTracker;

pub(super) struct Dispatcher {
    scheduler: Arc<Scheduler>,
    syncer: Arc<Syncer>,
    metrics: Metrics,
    residue: ResidueTracker,
}

impl Dispatcher {
    pub(super) fn new(scheduler: Arc<Scheduler>, syncer: Arc<Syncer>) -> Self {
        Self { scheduler, syncer, metrics: Metrics::default(), residue: ResidueTracker::default() }
    }

    /// `handle` must reply or pass the request to another thread, and must not panic. This returns when the calling
    /// thread should read the next request.
    pub(super) fn run(&self, opcode: Opcode, cost: RequestCost, handle: impl FnOnce()) {
        self.scheduler.begin(opcode, cost);
        let start = Instant::now();
        self.residue.run(handle);
        let took = start.elapsed();
        self.metrics.record(opcode, took.as_nanos() as u64);
        if opcode.is_change() {
            self.syncer.note_change();
        }
        // Nothing can make a thread wipe its stack while it sleeps.
        self.scheduler.finish(opcode, took, || self.residue.wipe_thread());
        self.residue.wipe_thread_if_awaited();
    }

    pub(super) fn stats(&self) -> Vec<OpStats> {
        self.metrics.stats()
    }

    /// Waits until no thread has residue of the requests so far.
    pub(super) fn await_wiped(&self) {
        self.residue.await_wiped();
    }
}
