//! What the scheduler's mutex guards, and parking a thread under it.

use std::sync::{Arc, Condvar, MutexGuard};
use std::time::{Duration, Instant};

use super::pinning::Pinning;

pub(super) const NO_PANIC: &str = "nothing panics under the scheduler's mutex";

pub(super) type State<'a> = MutexGuard<'a, SchedulerState>;

#[derive(Default)]
pub(super) struct SchedulerState {
    /// Threads that have never had a request.
    pub(super) unstarted: usize,
    /// The other threads that are reading from the device, or are about to.
    pub(super) listeners: usize,
    /// What wakes each parked thread. The last to park is woken first, since its buffers are still cached.
    pub(super) parked: Vec<Arc<Condvar>>,
    pub(super) requests_begun: u64,
    /// The latest thread that made a request, and what `requests_begun` was at the first of its run.
    pub(super) caller: u32,
    pub(super) caller_since: u64,
    /// How many requests in a row had another waiting behind them.
    pub(super) backlog: u32,
    /// When the listener began to wait, if it has given up polling.
    pub(super) asleep_since: Option<Instant>,
    /// Whether the last pause between requests was short enough to poll through.
    pub(super) is_dense: bool,
    /// Whether threads were waiting for a core at the latest review. Polling and pinning then only do harm.
    pub(super) is_machine_busy: bool,
    pub(super) pinning: Pinning,
    pub(super) is_pinned_thread_waiting: bool,
    pub(super) wants_listener: bool,
    pub(super) has_standby: bool,
    pub(super) is_closed: bool,
}

thread_local! {
    static WAKE: Arc<Condvar> = Arc::default();
}

impl SchedulerState {
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.parked.iter().for_each(|thread| thread.notify_one());
    }
}

/// The mutex is released first, since the woken thread can push a pinned one off its core.
pub(super) fn wake_one(mut state: State<'_>) {
    let thread = state.parked.pop();
    drop(state);
    thread.inspect(|thread| thread.notify_one());
}

/// Parks this thread until it is woken or the scheduler is closed. Also returns whether `timeout` passed first.
pub(super) fn sleep(mut state: State<'_>, timeout: Duration) -> (State<'_>, bool) {
    WAKE.with(|wake| {
        let is_own = |other: &Arc<Condvar>| Arc::ptr_eq(other, wake);
        state.parked.push(Arc::clone(wake));
        let stays = |state: &mut SchedulerState| !state.is_closed && state.parked.iter().any(is_own);
        let (mut state, waited) = wake.wait_timeout_while(state, timeout, stays).expect(NO_PANIC);
        state.parked.retain(|other| !is_own(other));
        (state, waited.timed_out())
    })
}
