//! Shows that the load's checks can fail, by doing harm behind the workers' backs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use test_support::{LONG, Run, User, eventually, open_rw, stat, walk};

use crate::jobs::{Role, database};
use crate::pool::{WorkerPool, assert_no_faults};
use crate::run;
use crate::soak::leaked_descriptors;
use crate::worker::{Instruction, MustKeep};

const ROLES: [(usize, Role); 4] = [(4, Role::Twins), (1, Role::Crowd), (1, Role::Owner), (1, Role::Database)];

fn largest_file(pool: &WorkerPool, role: Role) -> PathBuf {
    let folder = pool.view.join(role.folder());
    let paths = walk(&folder).into_iter().map(|path| folder.join(path));
    paths.filter(|path| stat(path).is_file()).max_by_key(|path| stat(path).len()).unwrap()
}

#[track_caller]
fn assert_found(outcome: Result<(), String>, role: Role, words: &str) {
    let faults = outcome.expect_err("the harm went unnoticed");
    let tells = |line: &str| line.starts_with(&format!("{role:?}")) && line.contains(words);
    assert!(faults.lines().any(tells), "no {role:?} says {words:?}:\n{faults}");
}

#[test]
fn a_wrong_byte_a_false_zero_a_lost_name_and_a_lost_row_are_found() {
    run(LONG, |sandbox| {
        let mut pool = WorkerPool::start(sandbox, User::current(), &ROLES, 1);
        assert_no_faults(pool.work(60).and_then(|()| pool.check()), "before any harm");
        for (role, mask) in [(Role::Twins, 0), (Role::Owner, 0), (Role::Crowd, 0xff)] {
            let path = largest_file(&pool, role);
            let contents = fs::read(&path).unwrap();
            let at = contents.iter().position(|byte| ![0, 0xff].contains(byte)).unwrap();
            open_rw(&path).write_all_at(&[mask], at as u64).unwrap();
            assert_found(pool.check(), role, &format!("wrong byte at {at}"));
            fs::write(&path, contents).unwrap();
            assert_no_faults(pool.check(), "after undoing the harm");
        }

        fs::remove_file(largest_file(&pool, Role::Owner)).unwrap();
        assert_found(pool.check(), Role::Owner, "names");
        let rows = pool.view.join(Role::Database.folder()).join(database::FILE);
        sandbox.command("sqlite3").arg(rows).arg("DELETE FROM rows WHERE n = 60").succeeds();
        assert_found(pool.check(), Role::Database, "rows");
    });
}

#[test]
fn damage_below_the_views_cache_is_found() {
    run(LONG, |sandbox| {
        let mut pool = WorkerPool::start(sandbox, User::current(), &[(4, Role::Twins)], 1);
        assert_no_faults(pool.work(30).and_then(|()| pool.check()), "before any harm");
        let stored = walk(pool.view.lower()).into_iter().map(|path| pool.view.lower().join(path));
        let path = stored.max_by_key(|path| stat(path).len()).unwrap();
        open_rw(path).write_all_at(b"damage", 100).unwrap();
        // While the daemon hears of the change, the file can be stale instead.
        eventually("a worker meets the damage", || pool.check().unwrap_err().contains("Input/output error"));
        assert!(pool.check_stored(sandbox, &[]).unwrap_err().contains("damaged-page"));
    });
}

#[test]
fn a_loss_at_the_daemons_end_is_found() {
    run(LONG, |sandbox| {
        let mut pool = WorkerPool::start(sandbox, User::current(), &[(6, Role::Owner)], 1);
        pool.work_on(400, MustKeep::Written);
        assert_no_faults(pool.end_daemon(Signal::INT), "at the signal");
        let stored = walk(pool.view.lower()).into_iter().map(|path| pool.view.lower().join(path));
        File::create(stored.filter(|path| stat(path).is_file()).max_by_key(|path| stat(path).len()).unwrap())
            .unwrap();
        pool.mount();
        let faults = pool.check().expect_err("the loss went unnoticed");
        assert!(faults.contains("wrong byte") || faults.contains("size"), "{faults}");
    });
}

#[test]
fn a_deadlock_and_a_descriptor_that_stays_open_are_found() {
    run(LONG, |sandbox| {
        let mut pool = WorkerPool::start(sandbox, User::current(), &[(2, Role::Crowd)], 1);
        let open = File::create(pool.view.join("open")).unwrap();
        assert_eq!(leaked_descriptors(&pool).len(), 1);
        drop(open);

        let (paused, deadlock_limit) = (pool.daemon.pause(), pool.deadlock_limit);
        pool.deadlock_limit = Duration::from_millis(500);
        pool.broadcast(Instruction::Work { steps: 10, must_keep: MustKeep::Written });
        let report = pool.collect_replies().unwrap_err();
        assert!(report.contains("no progress") && report.contains("wrapfs-flushes T"), "{report}");
        drop(paused);
        pool.deadlock_limit = deadlock_limit;
        assert_no_faults(pool.collect_replies(), "after the pause");
    });
}
