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

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

pub(super) use self::cost::RequestCost;
use self::pinning::Pinning;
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
    state: Mutex<SchedulerState>,
    wake_pinned: Condvar,
}

struct SchedulerState {
    /// Threads that have never had a request.
    unstarted: usize,
    /// The other threads that are reading from the device, or are about to.
    listeners: usize,
    requests_begun: u64,
    /// The thread that made the latest request. Those that the kernel makes by itself have none.
    caller: u32,
    /// What `requests_begun` was when the caller last changed.
    caller_since: u64,
    /// How many requests in a row had another waiting behind them.
    backlog: u32,
    /// When the listener began to wait, if it has given up polling.
    asleep_since: Option<Instant>,
    /// Whether the last pause between requests was short enough to poll through.
    is_dense: bool,
    /// As the kernel said at the latest review. On a busy machine, polling and pinning only do harm.
    has_enough_cores: bool,
    pinning: Pinning,
    is_pinned_thread_waiting: bool,
    /// What wakes each parked thread. The last to park is woken first, since its buffers are still cached.
    parked: Vec<Arc<Condvar>>,
    wants_listener: bool,
    has_standby: bool,
    is_closed: bool,
}

/// Once the mount is gone, fuser ends the listener without a callback. Its exit releases the parked threads.
struct Worker {
    scheduler: Arc<Scheduler>,
    is_set_aside: bool,
}

thread_local! {
    static WORKER: OnceCell<Worker> = const { OnceCell::new() };
    static WAKE: Arc<Condvar> = Arc::default();
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.scheduler.close();
    }
}

type State<'a> = MutexGuard<'a, SchedulerState>;

impl SchedulerState {
    fn wake_one(&mut self) {
        self.parked.pop().inspect(|thread| _ = thread.notify_one());
    }
}

/// Returns false if this thread was woken, and true if `timeout` has passed.
fn sleep(state: &mut State<'_>, timeout: Option<Duration>) -> bool {
    WAKE.with(|wake| {
        state.parked.push(Arc::clone(wake));
        match timeout {
            Some(timeout) => drop(wake.wait_for(state, timeout)),
            None => wake.wait(state),
        }
        let own = state.parked.iter().rposition(|other| Arc::ptr_eq(other, wake));
        own.map(|at| state.parked.remove(at)).is_some()
    })
}

impl Scheduler {
    /// A thread that a request starts would inherit the idle priority, so `may_pin` must be false where requests do that.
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
            state: Mutex::new(SchedulerState {
                unstarted: threads,
                listeners: 0,
                asleep_since: None,
                is_dense: false,
                has_enough_cores: true,
                requests_begun: 0,
                caller: 0,
                caller_since: 0,
                backlog: 0,
                pinning: Pinning::new(Instant::now()),
                is_pinned_thread_waiting: false,
                parked: Vec::new(),
                wants_listener: false,
                has_standby: false,
                is_closed: false,
            }),
            wake_pinned: Condvar::new(),
        }
    }

    pub(super) fn requests_begun(&self) -> u64 {
        self.state.lock().requests_begun
    }

    /// Releases the parked threads for good.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.parked.iter().for_each(|thread| _ = thread.notify_one());
        self.wake_pinned.notify_all();
    }

    /// Notes that this thread has read a request, and wakes another one if that should listen meanwhile.
    pub(super) fn begin(self: &Arc<Self>, opcode: Opcode, cost: RequestCost, caller: u32) {
        let cost = if self.was_slow[opcode as usize].load(Relaxed) { RequestCost::Heavy } else { cost };
        let mut state = self.state.lock();
        WORKER.with(|worker| {
            *if worker.get().is_some() { &mut state.listeners } else { &mut state.unstarted } -= 1;
            let set_aside = || PinnableThread::current().is_ok_and(|it| self.set_aside.set(it).is_ok());
            worker.get_or_init(|| Worker {
                scheduler: Arc::clone(self),
                is_set_aside: self.may_pin && set_aside(),
            });
        });
        state.requests_begun += 1;
        if let Some(since) = state.asleep_since.take() {
            state.is_dense = since.elapsed() < POLL_TIME;
        }
        let is_new_caller = caller != 0 && std::mem::replace(&mut state.caller, caller) != caller;
        if is_new_caller {
            state.caller_since = state.requests_begun;
        }
        // A lone caller sleeps until it has its answer, unless the kernel is reading ahead for it.
        let is_alone = caller != 0 && state.requests_begun - state.caller_since >= ALONE_AFTER;
        let cost =
            if is_alone && !matches!(opcode, Opcode::Read) { cost.min(RequestCost::Blocking) } else { cost };
        // One thread that waits for its light requests causes no queue, so the device need not be asked.
        if is_new_caller || cost != RequestCost::Light || state.backlog > 0 {
            let has_request = MutexGuard::unlocked(&mut state, || self.device.has_request());
            state.backlog = if has_request { state.backlog.saturating_add(1) } else { 0 };
        }
        let needs_second_thread = self.all_are_slow || state.backlog >= cost.tolerated_backlog();
        state.pinning.count(needs_second_thread);
        state.wants_listener = needs_second_thread && state.listeners == 0;
        if state.wants_listener || !state.has_standby {
            state.wake_one();
        }
    }

    /// Notes that this thread has answered its request, and returns when it should read the next.
    /// `before_sleep` runs whenever the thread is about to sleep for an unknown time, here or in that read.
    pub(super) fn finish(&self, opcode: Opcode, took: Duration, before_sleep: impl Fn()) {
        self.was_slow[opcode as usize].store(took > SLOW_REQUEST, Relaxed);
        let is_set_aside = WORKER.with(|worker| worker.get().is_some_and(|it| it.is_set_aside));
        let mut state = self.state.lock();
        while state.unstarted > 0 && !state.is_closed {
            before_sleep();
            sleep(&mut state, Some(STARTUP_TICK));
            state.is_closed |= self.device.has_ended();
        }
        self.review(&mut state);
        let hands_over = state.listeners == 0 && state.pinning.is_on && !state.wants_listener;
        let must_park = !is_set_aside && (hands_over || state.listeners > 0);
        if is_set_aside {
            self.await_request_while_pinned(&mut state, &before_sleep);
        } else if must_park {
            if hands_over {
                self.wake_pinned.notify_one();
            }
            before_sleep();
            self.park(&mut state);
        }
        state.listeners += 1;
        state.wants_listener = false;
        // A thread that was parked does not poll: the busy one has a core already, and polling would take another.
        if !is_set_aside && !must_park {
            let poll_time = if state.is_dense && state.has_enough_cores && self.may_poll {
                POLL_TIME
            } else {
                Duration::ZERO
            };
            drop(state);
            if !self.poll_for_request(poll_time) {
                before_sleep();
            }
        }
    }

    /// Returns whether a request has arrived. It does not yield, since a busy neighbour would keep the core for milliseconds.
    fn poll_for_request(&self, poll_time: Duration) -> bool {
        let start = Instant::now();
        while !self.device.has_request() {
            if start.elapsed() >= poll_time {
                self.state.lock().asleep_since = Some(start);
                return false;
            }
        }
        true
    }

    /// Returns once this thread is needed as the listener.
    fn park(&self, state: &mut State<'_>) {
        while !(state.is_closed || state.listeners == 0 && state.wants_listener) {
            let is_idle = state.listeners > 0 && state.asleep_since.is_some();
            if state.has_standby || is_idle {
                sleep(state, None);
                continue;
            }
            let begun = state.requests_begun;
            state.has_standby = true;
            let timed_out = sleep(state, Some(STANDBY_TICK));
            state.has_standby = false;
            if timed_out && state.requests_begun == begun {
                self.stop_pinning_after_silence(state);
                if state.listeners == 0 {
                    return;
                }
                sleep(state, None);
            }
        }
    }
}

#[cfg(test)]
mod tests;
