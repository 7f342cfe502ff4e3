//! Decides which of the session's threads reads the next request.
//!
//! Waking a sleeping thread costs more than most requests do. So one thread listens, polling
//! briefly while requests are dense, and handles what it gets. The others are parked here, where
//! the kernel does not wake them. One is let go when requests queue up, when a large transfer
//! starts, or when a request turns out to be slow. An idle mount has no timer and no polling.
//!
//! A thread that has never had a request is reading too. So until each has had one, those that have stay parked.
//! From then on only one thread reads at a time.
//!
//! A thread wipes its [residue] before it sleeps, where nothing could make it do so.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::residue;

/// How long the listener polls before it sleeps.
const POLL_TIME: Duration = Duration::from_micros(60);
/// How often a parked thread looks whether all others are stuck, while requests are coming.
const STANDBY_TICK: Duration = Duration::from_millis(2);
/// How often parked threads look whether the mount is gone, while only newcomers would hear of it.
const NEWCOMER_TICK: Duration = Duration::from_millis(20);

/// What a request is expected to cost.
#[derive(Clone, Copy)]
pub(super) enum Weight {
    Light,
    /// May wait for the disk.
    Blocking,
    Heavy,
}

impl Weight {
    pub(super) fn of_transfer(len: usize) -> Self {
        if len >= 128 << 10 { Self::Heavy } else { Self::Blocking }
    }

    /// How many requests in a row must have been waiting already, for another thread to be worth
    /// waking. One program alone causes short queues, as it does not wait for every answer.
    fn patience(self) -> u32 {
        match self {
            Self::Light => 8,
            Self::Blocking => 1,
            Self::Heavy => 0,
        }
    }
}

pub(super) struct Pace {
    device: OnceLock<OwnedFd>,
    may_poll: bool,
    /// Whether any request may wait for a network, so that another thread must listen meanwhile.
    all_are_slow: bool,
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    /// Threads that are reading from the device, or about to. Newcomers do not count.
    listeners: usize,
    /// Requests begun.
    begun: u64,
    /// How many requests in a row were waiting when the listener came for them.
    streak: u32,
    /// When the listener gave up polling, if it has.
    asleep_since: Option<Instant>,
    /// Whether the last pause between requests was short enough to poll through.
    dense: bool,
    wants_listener: bool,
    has_standby: bool,
    /// Threads that have never had a request.
    newcomers: usize,
    /// Threads that have served a request since they last wiped their residue.
    soiled: usize,
    wants_wipe: bool,
    closed: bool,
}

/// fuser ends a thread without telling us, once the mount is gone. That frees the parked ones.
struct CloseOnExit(Arc<Pace>);

thread_local! {
    static CLOSE_ON_EXIT: RefCell<Option<CloseOnExit>> = const { RefCell::new(None) };
    static IS_SOILED: Cell<bool> = const { Cell::new(false) };
}

impl State {
    fn wipe_this_thread(&mut self) {
        if IS_SOILED.replace(false) {
            residue::wipe();
            self.soiled -= 1;
        }
    }
}

impl Drop for CloseOnExit {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Pace {
    pub(super) fn new(threads: usize, cores: usize, all_are_slow: bool) -> Self {
        let state = Mutex::new(State { newcomers: threads, ..State::default() });
        Self {
            device: OnceLock::new(),
            may_poll: cores > 1 && !all_are_slow,
            all_are_slow,
            state,
            wake: Condvar::new(),
        }
    }

    /// Waits until no thread has residue of the requests so far.
    pub(super) fn await_wiped(&self) {
        self.state.lock().wants_wipe = true;
        // Under a flood some thread is always busy, but each has wiped many times by then.
        let deadline = Instant::now() + Duration::from_secs(1);
        while self.state.lock().soiled > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.state.lock().wants_wipe = false;
    }

    pub(super) fn attach(&self, device: OwnedFd) {
        self.device.get_or_init(|| device);
    }

    pub(super) fn device(&self) -> Option<&OwnedFd> {
        self.device.get()
    }

    /// How many requests have begun.
    pub(super) fn begun(&self) -> u64 {
        self.state.lock().begun
    }

    /// Lets the parked threads go for good.
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.wake.notify_all();
    }

    /// Runs `handle`, which must reply and not panic, and returns when this thread should read.
    pub(super) fn serve(self: &Arc<Self>, weight: Weight, handle: impl FnOnce()) {
        CLOSE_ON_EXIT.with_borrow_mut(|guard| {
            guard.get_or_insert_with(|| {
                let mut state = self.state.lock();
                state.listeners += 1;
                state.newcomers -= 1;
                CloseOnExit(Arc::clone(self))
            });
        });
        self.begin(weight);
        residue::apart(handle);
        self.wait_for_turn();
    }

    fn begin(&self, weight: Weight) {
        let mut state = self.state.lock();
        state.listeners -= 1;
        state.begun += 1;
        state.soiled += usize::from(!IS_SOILED.replace(true));
        if let Some(since) = state.asleep_since.take() {
            state.dense = since.elapsed() < POLL_TIME;
        }
        if state.listeners == 0 {
            // A caller that shares this core sends its next request before the listener is back. Only a
            // request that waits while another is unanswered proves a queue.
            let patience = weight.patience();
            if patience > 0 && state.streak >= patience && !self.has_request() {
                state.streak = 0;
            }
            state.wants_listener = self.all_are_slow || state.streak >= patience;
            if state.wants_listener || !state.has_standby {
                self.wake.notify_one();
            }
        }
    }

    fn wait_for_turn(&self) {
        let mut state = self.state.lock();
        while state.newcomers > 0 && !state.closed {
            state.wipe_this_thread();
            self.wake.wait_for(&mut state, NEWCOMER_TICK);
            state.closed |= self.has_ended();
        }
        let mut parked = false;
        while state.listeners > 0 && !state.closed || parked && !state.wants_listener && !state.closed {
            parked = true;
            state.wipe_this_thread();
            if state.has_standby || state.listeners > 0 && state.asleep_since.is_some() {
                self.wake.wait(&mut state);
                continue;
            }
            let begun = state.begun;
            state.has_standby = true;
            let timed_out = self.wake.wait_for(&mut state, STANDBY_TICK).timed_out();
            state.has_standby = false;
            if timed_out && state.begun == begun {
                if state.listeners == 0 {
                    break;
                }
                self.wake.wait(&mut state);
            }
        }
        state.listeners += 1;
        state.wants_listener = false;
        if parked {
            // The thread that is busy has a core already, and polling would take another.
            return;
        }
        let poll_time = if state.dense && self.may_poll { POLL_TIME } else { Duration::ZERO };
        drop(state);
        self.listen(poll_time);
    }

    fn listen(&self, poll_time: Duration) {
        let start = Instant::now();
        let was_waiting = self.has_request();
        let mut arrived = was_waiting;
        while !arrived && start.elapsed() < poll_time {
            std::thread::yield_now();
            arrived = self.has_request();
        }
        let mut state = self.state.lock();
        state.streak = if was_waiting { state.streak.saturating_add(1) } else { 0 };
        if !arrived {
            state.asleep_since = Some(start);
        }
        if !arrived || state.wants_wipe {
            state.wipe_this_thread();
        }
    }

    /// Whether reading would return at once, with a request or with the connection's end.
    pub(super) fn has_request(&self) -> bool {
        self.poll(PollFlags::IN) != Ok(0)
    }

    /// Whether the kernel has ended the connection.
    pub(super) fn has_ended(&self) -> bool {
        self.poll(PollFlags::empty()) == Ok(1)
    }

    fn poll(&self, events: PollFlags) -> rustix::io::Result<usize> {
        self.device().map_or(Ok(0), |it| poll(&mut [PollFd::new(it, events)], Some(&Timespec::default())))
    }
}
