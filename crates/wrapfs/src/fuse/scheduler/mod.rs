//! Decides which of the session's threads reads the next request.
//!
//! Waking a sleeping thread costs more than most requests do. So one thread, the *listener*, reads from the device and
//! handles what it gets, and polls briefly while requests are dense. The others are parked here, where the kernel does not
//! wake them. One is released when requests queue up or a large transfer starts. One, the *standby*, has a timer, and
//! takes over when a request turns out to be slow. An idle mount has no timer and no polling.
//!
//! fuser starts every thread in a read. So until each has had a request, those that have had one stay parked. From then
//! on only one thread reads at a time.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::device::FuseDevice;
use super::metrics::{OPCODE_NAMES, Opcode};

/// How long the listener polls before it sleeps.
const POLL_TIME: Duration = Duration::from_micros(60);
/// How often the standby checks whether all other threads are stuck, while requests are coming.
const STANDBY_TICK: Duration = Duration::from_millis(2);
/// How often parked threads poll for the connection's end while only unstarted threads read. fuser does not report it.
const STARTUP_TICK: Duration = Duration::from_millis(20);
/// After a request that took this long, the next of its kind counts as [heavy](RequestCost::Heavy).
const SLOW_REQUEST: Duration = Duration::from_micros(500);

/// What a request is expected to cost.
#[derive(Clone, Copy)]
pub(super) enum RequestCost {
    Light,
    /// It may wait for the disk.
    Blocking,
    /// No other request should wait behind it.
    Heavy,
}

impl RequestCost {
    pub(super) fn of_transfer(len: usize) -> Self {
        if len >= 128 << 10 { Self::Heavy } else { Self::Blocking }
    }

    /// From which [backlog](SchedulerState::backlog) on another thread is worth waking. One program alone causes short
    /// queues, as it does not wait for every answer.
    fn tolerated_backlog(self) -> u32 {
        match self {
            Self::Light => 8,
            Self::Blocking => 1,
            Self::Heavy => 0,
        }
    }
}

pub(super) struct Scheduler {
    device: Arc<FuseDevice>,
    may_poll: bool,
    /// Whether any request may wait for a network, so that another thread must listen meanwhile.
    all_are_slow: bool,
    /// For each opcode, whether its latest request was slow.
    was_slow: [AtomicBool; OPCODE_NAMES.len()],
    state: Mutex<SchedulerState>,
    wake: Condvar,
}

#[derive(Default)]
struct SchedulerState {
    /// Threads that have never had a request.
    unstarted: usize,
    /// The other threads that are reading from the device, or are about to.
    listeners: usize,
    requests_begun: u64,
    /// How many requests in a row were already waiting when the listener came for them.
    backlog: u32,
    /// When the listener began to wait, if it has given up polling.
    asleep_since: Option<Instant>,
    /// Whether the last pause between requests was short enough to poll through.
    is_dense: bool,
    wants_listener: bool,
    has_standby: bool,
    is_closed: bool,
}

/// Once the mount is gone, fuser ends the listener without a callback. Its exit releases the parked threads.
struct CloseOnExit(Arc<Scheduler>);

thread_local! {
    static CLOSE_ON_EXIT: OnceCell<CloseOnExit> = const { OnceCell::new() };
}

impl Drop for CloseOnExit {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Scheduler {
    pub(super) fn new(device: Arc<FuseDevice>, threads: usize, cores: usize, all_are_slow: bool) -> Self {
        Self {
            device,
            may_poll: cores > 1 && !all_are_slow,
            all_are_slow,
            was_slow: [const { AtomicBool::new(false) }; _],
            state: Mutex::new(SchedulerState { unstarted: threads, ..SchedulerState::default() }),
            wake: Condvar::new(),
        }
    }

    pub(super) fn requests_begun(&self) -> u64 {
        self.state.lock().requests_begun
    }

    /// Releases the parked threads for good.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake.notify_all();
    }

    /// Notes that this thread has read a request, and wakes another one if that should listen meanwhile.
    pub(super) fn begin(self: &Arc<Self>, opcode: Opcode, cost: RequestCost) {
        let cost = if self.was_slow[opcode as usize].load(Relaxed) { RequestCost::Heavy } else { cost };
        let is_first =
            CLOSE_ON_EXIT.with(|it| it.get().is_none() && it.set(CloseOnExit(Arc::clone(self))).is_ok());
        let mut state = self.state.lock();
        *if is_first { &mut state.unstarted } else { &mut state.listeners } -= 1;
        state.requests_begun += 1;
        if let Some(since) = state.asleep_since.take() {
            state.is_dense = since.elapsed() < POLL_TIME;
        }
        if state.listeners == 0 {
            // A caller that shares this core sends its next request before the listener is back. Only a
            // request that waits while another is unanswered proves a queue.
            let tolerated = cost.tolerated_backlog();
            if tolerated > 0 && state.backlog >= tolerated && !self.device.has_request() {
                state.backlog = 0;
            }
            state.wants_listener = self.all_are_slow || state.backlog >= tolerated;
            if state.wants_listener || !state.has_standby {
                self.wake.notify_one();
            }
        }
    }

    /// Notes that this thread has answered its request, and returns when it should read the next.
    /// `before_sleep` runs whenever the thread is about to sleep, here or in that read.
    pub(super) fn finish(&self, opcode: Opcode, took: Duration, before_sleep: impl Fn()) {
        self.was_slow[opcode as usize].store(took > SLOW_REQUEST, Relaxed);
        let mut state = self.state.lock();
        while state.unstarted > 0 && !state.is_closed {
            before_sleep();
            self.wake.wait_for(&mut state, STARTUP_TICK);
            state.is_closed |= self.device.has_ended();
        }
        let must_park = state.listeners > 0 && !state.is_closed;
        if must_park {
            before_sleep();
            self.park(&mut state);
        }
        state.listeners += 1;
        state.wants_listener = false;
        // A thread that was parked does not poll: the busy one has a core already, and polling would take another.
        if !must_park {
            let poll_time = if state.is_dense && self.may_poll { POLL_TIME } else { Duration::ZERO };
            drop(state);
            if !self.poll_for_request(poll_time) {
                before_sleep();
            }
        }
    }

    /// Returns once this thread is needed as the listener.
    fn park(&self, state: &mut MutexGuard<'_, SchedulerState>) {
        while !(state.is_closed || state.listeners == 0 && state.wants_listener) {
            let is_idle = state.listeners > 0 && state.asleep_since.is_some();
            if state.has_standby || is_idle {
                self.wake.wait(state);
                continue;
            }
            let begun = state.requests_begun;
            state.has_standby = true;
            let timed_out = self.wake.wait_for(state, STANDBY_TICK).timed_out();
            state.has_standby = false;
            if timed_out && state.requests_begun == begun {
                if state.listeners == 0 {
                    return;
                }
                self.wake.wait(state);
            }
        }
    }

    /// Returns whether a request has arrived.
    fn poll_for_request(&self, poll_time: Duration) -> bool {
        let start = Instant::now();
        let was_waiting = self.device.has_request();
        let mut has_arrived = was_waiting;
        while !has_arrived && start.elapsed() < poll_time {
            std::thread::yield_now();
            has_arrived = self.device.has_request();
        }
        let mut state = self.state.lock();
        state.backlog = if was_waiting { state.backlog.saturating_add(1) } else { 0 };
        if !has_arrived {
            state.asleep_since = Some(start);
        }
        has_arrived
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::sync::{Barrier, mpsc};
    use std::thread;

    use super::*;

    const THREADS: usize = 4;
    const QUICK: u8 = 0;
    /// Such a request returns only when another is being served beside it.
    const STUCK: u8 = 1;

    /// A pipe stands for the device, and each byte for a request. A scheduler that fails to release a thread hangs.
    #[test]
    fn one_thread_reads_at_a_time_and_another_takes_over_from_a_stuck_one() {
        for all_are_slow in [false, true] {
            let (device, mut kernel) = std::io::pipe().unwrap();
            let polled = Arc::new(FuseDevice::new(device.try_clone().unwrap().into()));
            let scheduler = Arc::new(Scheduler::new(polled, THREADS, 2, all_are_slow));
            let (reading, most_reading, both) =
                (AtomicUsize::new(THREADS), AtomicUsize::new(0), Barrier::new(2));
            let (answer, answers) = mpsc::channel();
            let serve = || {
                let mut request = [0];
                while (&device).read(&mut request).unwrap() == 1 {
                    reading.fetch_sub(1, SeqCst);
                    scheduler.begin(Opcode::Lookup, RequestCost::Light);
                    if request == [STUCK] {
                        both.wait();
                    }
                    answer.send(thread::current().id()).unwrap();
                    scheduler.finish(Opcode::Lookup, Duration::ZERO, || ());
                    most_reading.fetch_max(reading.fetch_add(1, SeqCst) + 1, SeqCst);
                }
            };
            let (first, most) = thread::scope(|scope| {
                (0..THREADS).for_each(|_| drop(scope.spawn(serve)));
                let mut ask = |requests: &[u8]| {
                    kernel.write_all(requests).unwrap();
                    requests.iter().map(|_| answers.recv().unwrap()).collect::<std::collections::HashSet<_>>()
                };
                let first = ask(&[QUICK; THREADS]);
                for _ in 0..20 {
                    ask(&[QUICK; 30]);
                    ask(&[STUCK; 2]);
                }
                let most = most_reading.load(SeqCst);
                drop(kernel);
                (first, most)
            });
            assert_eq!((first.len(), most), (THREADS, 1));
        }
    }
}
