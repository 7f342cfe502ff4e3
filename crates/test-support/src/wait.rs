//! Waiting for what happens in the background.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

use crate::scaled;

/// Only a failing test waits this long.
const WAIT_LIMIT: Duration = Duration::from_secs(20);

fn poll(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + scaled(WAIT_LIMIT);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

/// Waits until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(condition), "waited {:?} in vain until {what}", scaled(WAIT_LIMIT));
}

/// Waits until `observe` gives `expected`, and panics with its last answer if it never does.
#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq>(mut observe: impl FnMut() -> T, expected: T) {
    let mut last = None;
    let seen = poll(|| *last.insert(observe()) == expected);
    assert!(seen, "waited {:?} for {expected:?}, and last saw {:?}", scaled(WAIT_LIMIT), last.unwrap());
}
