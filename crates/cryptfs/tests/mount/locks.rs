//! File locks, and a database that relies on them.

use std::fs::{self, File};
use std::path::Path;
use std::thread;

use rustix::fs::FlockOperation::{NonBlockingLockExclusive, NonBlockingLockShared, Unlock};
use rustix::fs::{fcntl_lock, flock};
use rustix::io::Errno;
use test_support::*;

fn sqlite(sandbox: &Sandbox, database: &Path) -> std::process::Command {
    let mut command = sandbox.command(require_tool("sqlite3"));
    command.arg("-bail").arg(database);
    command
}

#[test]
fn flock_shares_excludes_and_is_released_by_close() {
    with_view(|view| {
        fs::write(view.join("file"), "").unwrap();
        let [first, second] = [(); 2].map(|()| File::open(view.join("file")).unwrap());
        flock(&first, NonBlockingLockShared).unwrap();
        flock(&second, NonBlockingLockShared).unwrap();
        assert_fails(flock(&second, NonBlockingLockExclusive), Errno::WOULDBLOCK);
        flock(&first, Unlock).unwrap();
        flock(&second, NonBlockingLockExclusive).unwrap();
        assert_fails(flock(&first, NonBlockingLockShared), Errno::WOULDBLOCK);
        drop(second);
        eventually("the lock is free", || flock(&first, NonBlockingLockExclusive).is_ok());
    });
}

#[test]
fn a_record_lock_keeps_another_process_out() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        let database = view.join("database");
        sqlite(sandbox, &database).arg("create table t(n)").succeeds();
        let holder = open_rw(&database);
        fcntl_lock(&holder, NonBlockingLockExclusive).unwrap();
        let refused = sqlite(sandbox, &database).arg("insert into t values (1)").output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains("database is locked"), "{refused:?}");
        drop(holder);
        sqlite(sandbox, &database).arg("insert into t values (1)").succeeds();
    });
}

#[test]
fn sqlite_takes_writes_from_several_processes_in_both_journal_modes() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        for journal in ["delete", "wal"] {
            let database = view.join(journal);
            let create = format!("pragma journal_mode = {journal}; create table t(bytes)");
            assert_eq!(sqlite(sandbox, &database).arg(create).succeeds().trim(), journal);
            let inserts = "insert into t values (randomblob(3000));".repeat(40);
            thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| sqlite(sandbox, &database).arg(".timeout 60000").arg(&inserts).succeeds());
                }
            });
            now_and_after_remount(&mut view, |_| {
                let check = "pragma integrity_check; select count(*) from t";
                assert_eq!(sqlite(sandbox, &database).arg(check).succeeds(), "ok\n120\n");
            });
        }
    });
}
