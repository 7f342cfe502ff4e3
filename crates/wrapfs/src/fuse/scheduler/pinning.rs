//! Decides when requests are served on the caller's core.
//!
//! A program sleeps while its request is served. If the daemon runs on another core, each reply wakes an idle core, which
//! can cost more than the request did. A thread with `SCHED_IDLE` that is pinned to the caller's core runs as soon as the
//! caller sleeps. The kernel counts that core as idle, so the reply does not move the caller away.
//!
//! But where waking a core is cheap, two cores are faster, since the caller does not wait for every request. And such a
//! thread starves when other work wants its core. So pinning is only for dense requests that come one at a time, and
//! trials against the other way decide whether it is used for those.

use std::time::{Duration, Instant};

/// Requests are counted in windows of this length, and each window is either pinned or not.
const WINDOW: Duration = Duration::from_millis(2);
/// Requests are dense if this many come in a second.
const DENSE_RATE: f32 = 4000.0;
/// Callers are parallel if more than one request in this many needs a second thread.
const PARALLEL_SHARE: u32 = 8;
/// The [score](Pinning::score) goes no further from zero than this.
const MAX_SCORE: i8 = 7;
/// A stall counts as this many lost comparisons.
const STALL_PENALTY: i8 = 2;

#[derive(Default)]
pub(super) struct Pinning {
    pub(super) is_on: bool,
    window_start: Option<Instant>,
    requests: u32,
    parallel_requests: u32,
    /// Whether the last window was pinned, and its requests in a second, if it suited pinning.
    last_window: Option<(bool, f32)>,
    /// How much more often a pinned window was faster than its unpinned neighbour than it was slower. Each step away from
    /// zero doubles the time until the losing way gets its next trial.
    score: i8,
    windows_since_trial: u32,
}

impl Pinning {
    pub(super) fn count(&mut self, needs_second_thread: bool) {
        self.requests += 1;
        self.parallel_requests += u32::from(needs_second_thread);
    }

    /// Returns whether the next window should be pinned, or `None` if the present one has not ended.
    pub(super) fn review(&mut self, now: Instant) -> Option<bool> {
        let length = Some(now - *self.window_start.get_or_insert(now)).filter(|&length| length >= WINDOW)?;
        let rate = self.requests as f32 / length.as_secs_f32();
        let suits = rate >= DENSE_RATE && self.parallel_requests * PARALLEL_SHARE <= self.requests;
        (self.window_start, self.requests, self.parallel_requests) = (Some(now), 0, 0);
        let earlier = std::mem::replace(&mut self.last_window, suits.then_some((self.is_on, rate)));
        if !suits {
            return Some(false);
        }
        if let Some((_, other_rate)) = earlier.filter(|&(was_on, _)| was_on != self.is_on) {
            self.add_to_score(if (rate > other_rate) == self.is_on { 1 } else { -1 });
        }
        self.windows_since_trial += 1;
        let is_trial = self.windows_since_trial > 1 << self.score.abs();
        if is_trial {
            self.windows_since_trial = 0;
        }
        Some((self.score > 0) != is_trial)
    }

    /// Notes that requests were kept waiting while pinning was on.
    pub(super) fn note_stall(&mut self) {
        self.add_to_score(-STALL_PENALTY);
        self.last_window = None;
    }

    fn add_to_score(&mut self, points: i8) {
        self.score = (self.score + points).clamp(-MAX_SCORE, MAX_SCORE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 2,000 windows, and returns the percentage that were pinned. `requests` gives a window's count, from whether it
    /// is pinned, and zero for a stall. One request in `serial` needs a second thread.
    fn pinned_share(pinning: &mut Pinning, serial: u32, mut requests: impl FnMut(bool) -> u32) -> u32 {
        let mut pinned = 0;
        for _ in 0..2000 {
            let count = requests(pinning.is_on);
            pinned += u32::from(pinning.is_on);
            (1..=count).for_each(|number| pinning.count(number % serial == 0));
            if count == 0 {
                pinning.note_stall();
            }
            let start = *pinning.window_start.get_or_insert_with(Instant::now);
            assert_eq!(pinning.review(start + WINDOW / 2), None);
            pinning.is_on = pinning.review(start + WINDOW).unwrap();
        }
        pinned / 20
    }

    #[test]
    fn the_faster_way_wins_through_noise_and_again_when_the_machine_changes() {
        let (mut pinning, mut rng) = (Pinning::default(), fastrand::Rng::with_seed(1));
        let mut share = |pinned, unpinned| {
            pinned_share(&mut pinning, 100, |is_on| if is_on { pinned } else { unpinned } + rng.u32(..60))
        };
        assert!(share(100, 70) >= 90);
        assert!(share(70, 100) <= 30);
        assert!(share(70, 100) <= 5);
        assert!(share(100, 70) >= 70);
    }

    #[test]
    fn a_thread_that_starves_is_soon_tried_only_rarely() {
        let mut pinning = Pinning::default();
        assert!(pinned_share(&mut pinning, 100, |is_on| if is_on { 200 } else { 100 }) >= 95);
        assert!(pinned_share(&mut pinning, 100, |is_on| if is_on { 0 } else { 100 }) <= 1);
    }

    #[test]
    fn sparse_requests_and_parallel_callers_are_never_pinned() {
        let faster_if_pinned = |count| move |is_on| count + u32::from(is_on);
        assert_eq!(pinned_share(&mut Pinning::default(), 100, faster_if_pinned(5)), 0);
        assert_eq!(pinned_share(&mut Pinning::default(), 4, faster_if_pinned(100)), 0);
    }
}
