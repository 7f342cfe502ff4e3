//! Both machines write one file at once, on storage whose locks hold across them.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Barrier;
use std::thread;

use rustix::fs::OFlags;
use test_support::*;

use crate::gluster::{Caches, Gluster};
use crate::record_locks::holding;
use crate::storage::{assert_check_is_clean, two_machines};

fn on_both(views: &[View; 2], work: impl Fn(usize, &View) + Sync) {
    thread::scope(|scope| {
        for (side, view) in views.iter().enumerate() {
            let work = &work;
            scope.spawn(move || work(side, view));
        }
    });
}

fn on_gluster(caches: Caches, body: impl FnOnce(&Sandbox, &[View; 2])) {
    run(|sandbox| {
        let server = Gluster::new(sandbox, caches);
        body(sandbox, &two_machines(sandbox, &server));
        assert_check_is_clean(sandbox, &server);
    });
}

fn open_shared(view: &View, name: &str, flags: OFlags) -> File {
    open(view.join(name), OFlags::RDWR | OFlags::CREATE | flags).unwrap()
}

#[test]
fn counters_side_by_side_in_one_page_lose_nothing() {
    on_gluster(Caches::Coherent, |_, views| {
        fs::write(views[0].join("counters"), [0; 2]).unwrap();
        on_both(views, |side, view| {
            let (file, at) = (open_rw(view.join("counters")), side as u64);
            for expected in 0..100 {
                holding(&file, at..at + 1, || {
                    let mut count = [0];
                    file.read_exact_at(&mut count, at).unwrap();
                    assert_eq!(count, [expected]);
                    file.write_all_at(&[expected + 1], at).unwrap();
                });
            }
        });
        views.iter().for_each(|view| assert_holds(view.join("counters"), [100, 100]));
    });
}

/// Both make the file, so they also race to choose its ID, and each write moves its end.
fn records_that_alternate_lose_nothing(_: &Sandbox, views: &[View; 2]) {
    const RECORD: usize = 700;
    let (expected, start) = (noise(1, 20 * RECORD), Barrier::new(2));
    let names = ["a", "b", "c", "d", "e"];
    on_both(views, |side, view| {
        for name in names {
            start.wait();
            let file = open_shared(view, name, OFlags::empty());
            for (n, record) in expected.chunks(RECORD).enumerate().skip(side).step_by(2) {
                let at = (n * RECORD) as u64;
                holding(&file, at..at + RECORD as u64, || file.write_all_at(record, at).unwrap());
            }
        }
    });
    for name in names {
        eventually_eq(|| fs::read(views[0].join(name)).is_ok_and(|found| found == expected), true);
    }
}

#[test]
fn neighbouring_records_lose_nothing() {
    on_gluster(Caches::Coherent, records_that_alternate_lose_nothing);
}

#[test]
fn neighbouring_records_lose_nothing_behind_stale_caches() {
    on_gluster(Caches::Default, records_that_alternate_lose_nothing);
}

#[test]
fn appends_without_locks_lose_nothing() {
    on_gluster(Caches::Coherent, |_, views| {
        let line = |side: usize, n: usize| format!("{side} {n:03} {}\n", "x".repeat(300));
        on_both(views, |side, view| {
            for n in (0..60).step_by(3) {
                let mut log = open_shared(view, "log", OFlags::APPEND);
                (n..n + 3).for_each(|n| log.write_all(line(side, n).as_bytes()).unwrap());
            }
        });
        let log = fs::read_to_string(views[1].join("log")).unwrap();
        let mut lines: Vec<_> = log.split_inclusive('\n').collect();
        lines.sort();
        assert_eq!(lines, (0..120).map(|n| line(n / 60, n % 60)).collect::<Vec<_>>());
    });
}

/// The daemon gives up its write lock on the stored file after a timeout.
#[test]
fn a_writer_that_keeps_its_file_open_lets_the_other_write() {
    on_gluster(Caches::Coherent, |_, views| {
        let first = File::create_new(views[0].join("file")).unwrap();
        let second = open_rw(views[1].join("file"));
        thread::sleep(std::time::Duration::from_millis(10));
        for (n, byte) in b"turns".iter().enumerate() {
            [&second, &first][n % 2].write_all_at(&[*byte], n as u64).unwrap();
        }
        drop((first, second));
        assert_holds(views[0].join("file"), "turns");
    });
}

#[test]
fn sqlite_writers_on_both_machines_keep_the_database_whole() {
    on_gluster(Caches::Coherent, |sandbox, views| {
        let sqlite = |view: &View, statements: &str| {
            let mut command = sandbox.command(require_tool("sqlite3"));
            command.arg("-bail").arg(view.join("database")).args([".timeout 60000", statements]).succeeds()
        };
        sqlite(&views[0], "create table t(side, bytes); create index i on t(bytes)");
        on_both(views, |side, view| {
            for mode in ["delete", "truncate", "persist"] {
                let insert =
                    format!("begin immediate; insert into t values ({side}, randomblob(1500)); commit;");
                sqlite(view, &format!("pragma journal_mode = {mode}; {}", insert.repeat(10)));
            }
        });
        for view in views {
            let check = "pragma integrity_check; select count(*) from t group by side";
            assert_eq!(sqlite(view, check), "ok\n30\n30\n");
        }
    });
}
