//! `cryptfs check` on sound volumes, and on those in use.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::fs::{CWD, Mode};
use test_support::{as_root, noise};

use super::{KINDS, MOUNT, assert_writable, long_name, make, samples, set_attribute};
use crate::check::fixture::put;

#[test]
fn a_sound_volume_of_each_kind_is_clean_and_its_holes_are_not_read() {
    as_root(|shell| {
        for options in KINDS {
            let (fixture, _) = make(shell, "lower", options, |view| {
                samples(view);
                set_attribute(view, "user.empty", b"");
                fs::hard_link(view.join("folder/blocks"), view.join("again")).unwrap();
                rustix::fs::mkfifoat(CWD, view.join("pipe"), Mode::RUSR).unwrap();
                // Reading these holes would outlast the test's time limit.
                for (name, size) in [("aligned", 1 << 40), ("odd", (1 << 40) + 1)] {
                    let sparse = File::create(view.join(name)).unwrap();
                    sparse.write_all_at(b"text", 1 << 39).unwrap();
                    sparse.set_len(size).unwrap();
                }
            });
            let report = fixture.check("", 0);
            assert_eq!(report.findings(), [""; 0]);
            let totals = ["files", "folders", "passed_over", "zero_pages"].map(|name| report.total(name));
            assert_eq!(totals, [10, 1, 0, (1 << 29) - 2]);
            // The file with two names counts once.
            assert!((28_000..30_000).contains(&report.total("bytes")), "{report:?}");
        }
    });
}

#[test]
fn litter_and_leftovers_are_passed_over() {
    as_root(|shell| {
        for options in ["", "-plaintextnames"] {
            let (fixture, _) = make(shell, "lower", options, samples);
            for name in [".DS_Store", ".stfolder/marker", "gocryptfs.conf.bak"] {
                shell.write(format!("lower/{name}"), "clear");
            }
            assert_eq!(fixture.check("", 0).total("passed_over"), 3);
        }
    });
}

#[test]
fn writes_under_way_are_no_faults() {
    as_root(|shell| {
        make(shell, "lower", "", samples);
        assert_writable(shell, shell.run(MOUNT));
        let (view, done) = (shell.path("view"), AtomicBool::new(false));
        let outcomes = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    put(&view, format!("busy/{}/file", long_name()), noise(2, 50_000));
                    fs::remove_dir_all(view.join("busy")).unwrap();
                }
            });
            let outcomes = Vec::from_iter((0..10).map(|_| shell.run("check lower")));
            done.store(true, Ordering::Relaxed);
            outcomes
        });
        for outcome in outcomes {
            assert!(
                outcome.stdout.contains(": 0 faults") && outcome.stderr.contains("is mounted"),
                "{outcome:?}"
            );
        }
    });
}
