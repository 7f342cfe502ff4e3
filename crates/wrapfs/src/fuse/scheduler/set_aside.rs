//! Hands the listening to the thread that is set aside for [pinning](super::pinning), and takes it back.
//!
//! That thread keeps its idle priority for good, so it gets requests only while pinning is on.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::{Scheduler, State};
use crate::sys::sched::{self, PinnableThread};

/// How long the pinned thread waits for a request. A timer that ends before the kernel's next tick is costly to set.
const PINNED_WAIT: Duration = Duration::from_millis(20);

impl Scheduler {
    /// The thread that is set aside waits in `poll`, and is the listener only once a request is there. So an ordinary
    /// thread can take over whenever it does not get to run.
    pub(super) fn await_request_while_pinned(&self, state: &mut State<'_>, before_sleep: impl Fn()) {
        let is_its_turn = |state: &State<'_>| state.pinning.is_on && state.listeners == 0;
        while !state.is_closed {
            if is_its_turn(state) {
                let begun = state.requests_begun;
                (state.is_pinned_thread_waiting, state.wants_listener) = (true, false);
                let has_request = MutexGuard::unlocked(state, || self.device.await_request(PINNED_WAIT));
                if !has_request {
                    self.stop_pinning(state);
                }
                state.is_pinned_thread_waiting = false;
                // Another thread may have taken the request, and a read could then sleep for ever.
                if is_its_turn(state) && state.requests_begun == begun {
                    return;
                }
                continue;
            }
            if state.listeners == 0 {
                state.wants_listener = true;
                state.wake_one();
            }
            before_sleep();
            self.wake_pinned.wait(state);
        }
    }

    /// At the end of a window, asks how busy the machine is, and starts, moves or stops the pinning.
    pub(super) fn review(&self, state: &mut State<'_>) {
        let Some(is_wanted) = state.pinning.review(Instant::now()) else { return };
        let (caller, was_on) = (state.caller, state.pinning.is_on);
        if !was_on && (is_wanted || state.is_dense) {
            state.has_enough_cores = MutexGuard::unlocked(state, sched::has_enough_cores);
        }
        let thread = self.set_aside.get().filter(|_| is_wanted && state.has_enough_cores);
        // Reading a thread's core waits while it is in `execve`, which may need requests to be served.
        let pin = |thread: &PinnableThread| {
            (was_on || thread.lower_priority().is_ok())
                && sched::core_of(caller).is_some_and(|core| thread.pin(core))
        };
        if thread.is_some_and(|thread| MutexGuard::unlocked(state, || pin(thread))) {
            // The standby may have stopped it meanwhile, and that holds.
            state.pinning.is_on |= !was_on;
        } else {
            self.stop_pinning(state);
        }
    }

    /// No request has begun for a whole tick. Either none has come, or they were kept waiting.
    pub(super) fn stop_pinning_after_silence(&self, state: &mut State<'_>) {
        if state.pinning.is_on && (!state.is_pinned_thread_waiting || self.device.has_request()) {
            state.pinning.note_stall();
        }
        self.stop_pinning(state);
    }

    fn stop_pinning(&self, state: &mut State<'_>) {
        if std::mem::take(&mut state.pinning.is_on) {
            // It may be in the midst of a request, which any idle core can now finish.
            self.set_aside.get().inspect(|thread| thread.unpin());
        }
    }
}
