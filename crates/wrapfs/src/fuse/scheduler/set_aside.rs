//! Hands the listening to the thread that is set aside for [pinning](super::pinning), and takes it back.
//!
//! That thread keeps its idle priority for good, so it gets requests only while pinning is on.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{NO_PANIC, SchedulerState, State, wake_one};
use crate::sys::sched;

/// How long the pinned thread waits for a request. It sets this timer for each one, and that is cheap only if the
/// kernel's next tick comes first.
const PINNED_WAIT: Duration = Duration::from_millis(20);

impl Scheduler {
    /// The thread that is set aside waits in `poll`, and is the listener only once a request is there. So an ordinary
    /// thread can take over if it does not get to run.
    pub(super) fn await_request_while_pinned<'a>(&'a self, mut state: State<'a>) -> State<'a> {
        let is_its_turn = |state: &SchedulerState| state.pinning.is_on && state.listeners == 0;
        while !state.is_closed {
            if !is_its_turn(&state) {
                if state.listeners == 0 {
                    state.wants_listener = true;
                    wake_one(state);
                    state = self.lock();
                }
                let rests = |state: &mut SchedulerState| !state.is_closed && !is_its_turn(state);
                state = self.wake_set_aside.wait_while(state, rests).expect(NO_PANIC);
                continue;
            }
            let begun = state.requests_begun;
            (state.is_pinned_thread_waiting, state.wants_listener) = (true, false);
            drop(state);
            let has_request = self.device.await_request(PINNED_WAIT);
            state = self.lock();
            state.is_pinned_thread_waiting = false;
            if !has_request {
                self.stop_pinning(&mut state);
            }
            // Another thread may have taken the request, and a read could then sleep for ever.
            if is_its_turn(&state) && state.requests_begun == begun {
                break;
            }
        }
        state
    }

    /// At the end of a window, asks how busy the machine is, and starts, moves or stops the pinning.
    pub(super) fn review<'a>(&'a self, mut state: State<'a>) -> State<'a> {
        let Some(is_wanted) = state.pinning.review(Instant::now()) else { return state };
        let (caller, was_on, is_dense) = (state.caller, state.pinning.is_on, state.is_dense);
        // Reading a thread's core waits while it is in `execve`, which may need requests to be served.
        drop(state);
        // While pinning is on, a stall tells sooner and more surely that the core is wanted.
        let is_busy = (!was_on && (is_wanted || is_dense)).then(sched::is_machine_busy);
        let thread = self.set_aside.get().filter(|_| is_wanted && is_busy != Some(true));
        let pinned = thread
            .filter(|it| it.lower_priority() && sched::core_of(caller).is_some_and(|core| it.pin(core)));

        let mut state = self.lock();
        state.is_machine_busy = is_busy.unwrap_or(state.is_machine_busy);
        let was_stopped_meanwhile = was_on && !state.pinning.is_on;
        state.pinning.is_on |= pinned.is_some();
        if pinned.is_none() || was_stopped_meanwhile {
            self.stop_pinning(&mut state);
        }
        state
    }

    /// No request has begun for a whole tick. Either none has come, or they were kept waiting.
    pub(super) fn stop_pinning_after_silence(&self, state: &mut SchedulerState) {
        if state.pinning.is_on && (!state.is_pinned_thread_waiting || self.device.has_request()) {
            state.pinning.note_stall();
        }
        self.stop_pinning(state);
    }

    fn stop_pinning(&self, state: &mut SchedulerState) {
        if std::mem::take(&mut state.pinning.is_on) {
            // It may be in the midst of a request, which any idle core can now finish.
            self.set_aside.get().inspect(|thread| thread.unpin());
        }
    }
}
