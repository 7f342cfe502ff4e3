//! Tests under load from many processes. `docs/testing.md` says what each of them checks.

mod files;
mod jobs;
mod pool;
mod shared_state;
mod worker;

mod endings;
mod oracles;
mod replace;
mod soak;
mod wedged;

use std::time::Duration;

use test_support::Sandbox;

/// Runs `body` in a sandbox. A worker is a further run of the same test, and turns off here.
fn run(limit: Duration, body: impl FnOnce(&Sandbox)) {
    worker::serve_if_asked();
    test_support::run_within(limit, body);
}

/// A number that `scripts/soak` passes in the environment.
fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn seed() -> u64 {
    setting("CRYPTFS_SOAK_SEED").unwrap_or(1)
}
