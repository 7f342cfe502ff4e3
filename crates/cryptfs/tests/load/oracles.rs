//! Shows that the load's checks can fail, by doing harm behind the workers' backs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use test_support::{LONG, Run, User, eventually, open_rw, stat, walk};

use crate::jobs::{Role, database};
use crate::run;
use crate::soak::leaked_descriptors;
use crate::team::{Team, sound};
use crate::worker::{Keeps, Order};

const ROLES: [(usize, Role); 4] = [(4, Role::Twins), (1, Role::Crowd), (1, Role::Owner), (1, Role::Database)];

fn largest_file(team: &Team, role: Role) -> PathBuf {
    let folder = team.view.join(role.folder());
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
        let mut team = Team::start(sandbox, User::current(), &ROLES, 1);
        sound(team.work(60).and_then(|()| team.check()), "before any harm");
        for (role, mask) in [(Role::Twins, 0), (Role::Owner, 0), (Role::Crowd, 0xff)] {
            let path = largest_file(&team, role);
            let contents = fs::read(&path).unwrap();
            let at = contents.iter().position(|byte| ![0, 0xff].contains(byte)).unwrap();
            open_rw(&path).write_all_at(&[mask], at as u64).unwrap();
            assert_found(team.check(), role, &format!("wrong byte at {at}"));
            fs::write(&path, contents).unwrap();
            sound(team.check(), "after undoing the harm");
        }

        fs::remove_file(largest_file(&team, Role::Owner)).unwrap();
        assert_found(team.check(), Role::Owner, "names");
        let rows = team.view.join(Role::Database.folder()).join(database::FILE);
        sandbox.command("sqlite3").arg(rows).arg("DELETE FROM rows WHERE n = 60").succeeds();
        assert_found(team.check(), Role::Database, "rows");
    });
}

#[test]
fn damage_below_the_views_cache_is_found() {
    run(LONG, |sandbox| {
        let mut team = Team::start(sandbox, User::current(), &[(4, Role::Twins)], 1);
        sound(team.work(30).and_then(|()| team.check()), "before any harm");
        let stored = walk(team.view.lower()).into_iter().map(|path| team.view.lower().join(path));
        let path = stored.max_by_key(|path| stat(path).len()).unwrap();
        open_rw(path).write_all_at(b"damage", 100).unwrap();
        // While the daemon hears of the change, the file can be stale instead.
        eventually("a worker meets the damage", || team.check().unwrap_err().contains("Input/output error"));
        assert!(team.check_stored(sandbox, &[]).unwrap_err().contains("damaged-page"));
    });
}

#[test]
fn a_loss_at_the_daemons_end_is_found() {
    run(LONG, |sandbox| {
        let mut team = Team::start(sandbox, User::current(), &[(6, Role::Owner)], 1);
        team.work_on(400, Keeps::Written);
        sound(team.end_daemon(Signal::INT), "at the signal");
        let stored = walk(team.view.lower()).into_iter().map(|path| team.view.lower().join(path));
        File::create(stored.filter(|path| stat(path).is_file()).max_by_key(|path| stat(path).len()).unwrap())
            .unwrap();
        team.mount();
        let faults = team.check().expect_err("the loss went unnoticed");
        assert!(faults.contains("wrong byte") || faults.contains("size"), "{faults}");
    });
}

#[test]
fn a_deadlock_and_a_descriptor_that_stays_open_are_found() {
    run(LONG, |sandbox| {
        let mut team = Team::start(sandbox, User::current(), &[(2, Role::Crowd)], 1);
        let open = File::create(team.view.join("open")).unwrap();
        assert_eq!(leaked_descriptors(&team).len(), 1);
        drop(open);

        let (paused, patience) = (team.daemon.pause(), team.patience);
        team.patience = Duration::from_millis(500);
        team.order(Order::Work { steps: 10, keeps: Keeps::Written });
        let report = team.gather().unwrap_err();
        assert!(report.contains("no progress") && report.contains("wrapfs-flushes T"), "{report}");
        drop(paused);
        team.patience = patience;
        sound(team.gather(), "after the pause");
    });
}
