//! Decides which of the session's threads reads the next request.
//!
//! Waking a sleeping thread costs more than most requests do. So one thread, the *listener*, reads from the device and
//! handles what it gets, and polls briefly while requests are dense. The others are parked here, where the kernel does not
//! wake them. One is released when requests queue up or a slow one starts. One, the *standby*, has a timer, and takes over
//! when requests make no progress. An idle mount has no timer and no polling.
//!
//! One thread is [set aside](set_aside). It is the listener during [`pinning`], and at no other time.
//!
//! fuser starts every thread in a read. So until each has had a request, those that have had one stay parked. From then
//! on only one thread reads at a time.

mod cost;
mod pinning;
mod set_aside;
mod state;

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub(super) use self::cost::RequestCost;
use self::state::{SchedulerState, State, sleep, wake_one};
use super::device::FuseDevice;
use super::metrics::{OPCODE_NAMES, Opcode};
use crate::sys::sched::PinnableThread;

/// How long the listener polls before it sleeps.
const POLL_TIME: Duration = Duration::from_micros(60);
/// How often the standby checks whether all other threads are stuck, while requests are coming.
const STANDBY_TICK: Duration = Duration::from_millis(2);
/// How often parked threads poll for the connection's end while only unstarted threads read. fuser does not report it.
const STARTUP_TICK: Duration = Duration::from_millis(20);
/// After a request that took this long, the next of its kind counts as [heavy](RequestCost::Heavy).
const SLOW_REQUEST: Duration = Duration::from_micros(500);
/// A caller that has made this many requests in a row is taken to be the only one.
const ALONE_AFTER: u64 = 16;
/// With fewer threads, none can be set aside.
const FEWEST_FOR_PINNING: usize = 4;

pub(super) struct Scheduler {
    device: Arc<FuseDevice>,
    may_poll: bool,
    may_pin: bool,
    /// Whether any request may wait for a network, so that another thread must listen meanwhile.
    all_are_slow: bool,
    /// For each opcode, whether its latest request was slow.
    was_slow: [AtomicBool; OPCODE_NAMES.len()],
    set_aside: OnceLock<PinnableThread>,
    /// This is not parking_lot's, which hands a mutex to a waiting thread whether or not that gets to run.
    state: Mutex<SchedulerState>,
    wake_set_aside: Condvar,
}

/// Once the mount is gone, fuser ends the listener without a callback. Its exit releases the parked threads.
struct Worker {
    scheduler: Arc<Scheduler>,
    is_set_aside: bool,
}

thread_local! {
    static WORKER: OnceCell<Worker> = const { OnceCell::new() };
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.scheduler.close();
    }
}

impl Scheduler {
    pub(super) fn new(
        device: Arc<FuseDevice>,
        threads: usize,
        cores: usize,
        may_pin: bool,
        all_are_slow: bool,
    ) -> Self {
        Self {
            device,
            may_poll: cores > 1 && !all_are_slow,
            may_pin: may_pin && cores > 1 && threads >= FEWEST_FOR_PINNING,
            all_are_slow,
            was_slow: [const { AtomicBool::new(false) }; _],
            set_aside: OnceLock::new(),
            state: Mutex::new(SchedulerState { unstarted: threads, ..SchedulerState::default() }),
            wake_set_aside: Condvar::new(),
        }
    }

    pub(super) fn requests_begun(&self) -> u64 {
        self.lock().requests_begun
    }

    /// Releases the parked threads for good.
    pub(super) fn close(&self) {
        self.lock().close();
        self.wake_set_aside.notify_one();
    }

    /// Notes that this thread has read a request, and wakes another one if that should listen meanwhile. `caller` is zero
    /// for a request that the kernel makes by itself.
    pub(super) fn begin(self: &Arc<Self>, opcode: Opcode, cost: RequestCost, caller: u32) {
        let is_first = self.enrol_thread();
        let mut state = self.lock();
        *if is_first { &mut state.unstarted } else { &mut state.listeners } -= 1;
        state.requests_begun += 1;
        if let Some(since) = state.asleep_since.take() {
            state.is_dense = since.elapsed() < POLL_TIME;
        }
        let is_new_caller = caller != 0 && caller != state.caller;
        if is_new_caller {
            (state.caller, state.caller_since) = (caller, state.requests_begun);
        }
        let mut cost = if self.was_slow[opcode as usize].load(Relaxed) { RequestCost::Heavy } else { cost };
        // A lone caller sleeps until it has its answer, unless the kernel is reading ahead for it.
        if caller != 0
            && state.requests_begun - state.caller_since >= ALONE_AFTER
            && !matches!(opcode, Opcode::Read)
        {
            cost = cost.min(RequestCost::Blocking);
        }
        // One thread that waits for its light requests causes no queue, so the device need not be asked.
        if is_new_caller || cost != RequestCost::Light || state.backlog > 0 {
            drop(state);
            let has_request = self.device.has_request();
            state = self.lock();
            state.backlog = if has_request { state.backlog.saturating_add(1) } else { 0 };
        }
        let needs_second_thread = self.all_are_slow || state.backlog >= cost.tolerated_backlog();
        state.pinning.count(needs_second_thread);
        state.wants_listener = needs_second_thread && state.listeners == 0;
        if state.wants_listener || !state.has_standby {
            wake_one(state);
        }
    }

    /// Notes that this thread has answered its request, and returns when it should read the next.
    pub(super) fn finish(&self, opcode: Opcode, took: Duration) {
        self.was_slow[opcode as usize].store(took > SLOW_REQUEST, Relaxed);
        let mut state = self.lock();
        while state.unstarted > 0 && !state.is_closed {
            state = sleep(state, STARTUP_TICK).0;
            state.is_closed |= self.device.has_ended();
        }
        state = self.review(state);
        // A thread that was parked does not poll: the busy one has a core already, and polling would take another.
        let mut poll_time = None;
        if WORKER.with(|worker| worker.get().is_some_and(|it| it.is_set_aside)) {
            state = self.await_request_while_pinned(state);
        } else if state.listeners > 0 {
            state = self.park(state);
        } else if state.pinning.is_on && !state.wants_listener {
            self.wake_set_aside.notify_one();
            state = self.park(state);
        } else {
            let is_of_use = self.may_poll && state.is_dense && !state.is_machine_busy;
            poll_time = Some(if is_of_use { POLL_TIME } else { Duration::ZERO });
        }
        state.listeners += 1;
        state.wants_listener = false;
        drop(state);
        poll_time.inspect(|&time| self.poll_for_request(time));
    }

    fn lock(&self) -> State<'_> {
        self.state.lock().expect(state::NO_PANIC)
    }

    /// Returns whether this is the thread's first request. The first thread to have one is set aside.
    fn enrol_thread(self: &Arc<Self>) -> bool {
        let worker = || {
            let is_set_aside = self.may_pin && self.set_aside.set(PinnableThread::current()).is_ok();
            Worker { scheduler: Arc::clone(self), is_set_aside }
        };
        WORKER.with(|it| it.get().is_none() && it.set(worker()).is_ok())
    }

    /// This does not yield, since a busy neighbour would keep the core for milliseconds.
    fn poll_for_request(&self, poll_time: Duration) {
        let start = Instant::now();
        while start.elapsed() < poll_time {
            if self.device.has_request() {
                return;
            }
        }
        self.lock().asleep_since = Some(start);
    }

    /// Returns once this thread is needed as the listener.
    fn park<'a>(&self, mut state: State<'a>) -> State<'a> {
        while !(state.is_closed || state.listeners == 0 && state.wants_listener) {
            let is_idle = state.listeners > 0 && state.asleep_since.is_some();
            if state.has_standby || is_idle {
                state = sleep(state, Duration::MAX).0;
                continue;
            }
            let (begun, timed_out);
            (begun, state.has_standby) = (state.requests_begun, true);
            (state, timed_out) = sleep(state, STANDBY_TICK);
            state.has_standby = false;
            if timed_out && state.requests_begun == begun {
                self.stop_pinning_after_silence(&mut state);
                if state.listeners == 0 {
                    break;
                }
                state = sleep(state, Duration::MAX).0;
            }
        }
        state
    }
}

#[cfg(test)]
mod tests;
