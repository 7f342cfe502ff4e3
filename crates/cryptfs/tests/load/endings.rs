//! The daemon is ended under load, again and again on the same volume.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use test_support::{LONG, Sandbox, User, is_mounted, list, short_or_full};

use crate::jobs::Role;
use crate::pool::{WorkerPool, assert_no_faults};
use crate::worker::MustKeep;
use crate::{run, seed};

const ROLES: [(usize, Role); 4] =
    [(6, Role::Owner), (3, Role::Crowd), (2, Role::Database), (1, Role::Outsider)];

/// What `cryptfs check` may say of a file whose size was being changed. It must not call that damage.
/// A new file has its size before its first page.
const UNFINISHED: [&str; 3] = ["interrupted-write", "unclear-ending", "zero-page"];

/// Half of the rounds are root's, and half an ordinary user's.
fn end_repeatedly(sandbox: &Sandbox, rounds: u64, signal: Signal, must_keep: MustKeep) {
    let (mut moments, began, mut steps) = (fastrand::Rng::with_seed(seed()), Instant::now(), 0);
    for user in [User::current(), User::nobody()] {
        let mut pool = WorkerPool::start(sandbox, user, &ROLES, seed());
        let untouched = stored_names(&pool) - ROLES.len();
        for number in 1..=rounds / 2 {
            let round = format!("round {number} of seed {} as user {}", seed(), pool.user.uid);
            pool.work_on(moments.u64(..400), must_keep);
            assert_no_faults(pool.end_daemon(signal), &round);
            assert_eq!(is_mounted(&pool.view), signal == Signal::KILL, "{round}");
            if number % 5 == 0 {
                assert_no_faults(
                    pool.check_stored(sandbox, &UNFINISHED),
                    format!("cryptfs check after {round}"),
                );
            }
            pool.mount();
            assert_no_faults(pool.check(), format!("after {round}"));
        }
        pool.delete_all();
        assert_eq!(stored_names(&pool), untouched);
        steps += pool.steps();
    }
    let name = if signal == Signal::KILL { "SIGKILL" } else { "SIGINT" };
    println!("soak: {rounds} times {name} in {steps} steps and {:.0?}", began.elapsed());
}

fn stored_names(pool: &WorkerPool) -> usize {
    list(pool.view.lower()).len()
}

#[test]
fn a_killed_daemon_loses_nothing_that_was_synced() {
    let rounds = short_or_full(10, 200);
    run(LONG + Duration::from_secs(rounds), |sandbox| {
        end_repeatedly(sandbox, rounds, Signal::KILL, MustKeep::Synced)
    });
}

#[test]
fn an_interrupted_daemon_loses_nothing_that_was_written() {
    let rounds = short_or_full(10, 200);
    run(LONG + Duration::from_secs(rounds), |sandbox| {
        end_repeatedly(sandbox, rounds, Signal::INT, MustKeep::Written)
    });
}
