//! Cuts the power under a container in the middle of its work. A block spans two stored pages, so it can land half old.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use lowerfs::{Settle, page_cache};
use test_support::{
    Outcome, Run, as_root_within, assert_holds, eventually, noise, short_or_full, write_synced,
};

use crate::disk::Disk;

/// So many files exist at a time. Each step deletes an older one, which punches a hole into the image.
const KEPT: u64 = 40;
const RECORDS: u64 = 64;

fn contents(step: u64) -> Vec<u8> {
    noise(step, 1 + (step * 7919 % 30_000) as usize)
}

/// Saves a file as editors do, and overwrites every second block of a database in place.
fn take_step(view: &Path, database: &File, step: u64) {
    let folder = view.join((step % 4).to_string());
    fs::create_dir_all(&folder).unwrap();
    write_synced(folder.join("draft"), contents(step));
    fs::rename(folder.join("draft"), folder.join(step.to_string())).unwrap();
    step.checked_sub(KEPT).inspect(|old| fs::remove_file(folder.join(old.to_string())).unwrap());
    database.write_all_at(&noise(step, 4096), step % RECORDS * 8192).unwrap();
    File::open(folder).and_then(|folder| folder.sync_all()).and_then(|()| database.sync_data()).unwrap();
}

/// `done` steps had ended before the cut, and one more may have been under way.
fn check(view: &Path, done: u64) {
    for step in (done + 1).saturating_sub(KEPT)..done {
        assert_holds(view.join(format!("{}/{step}", step % 4)), contents(step));
    }
    let database = fs::read(view.join("database")).unwrap();
    for (record, blocks) in (0..).zip(database.chunks(8192)) {
        assert!(blocks[4096..].iter().all(|&byte| byte == 7), "the block after record {record} has changed");
        if let Some(step) =
            (0..done).rfind(|step| step % RECORDS == record).filter(|_| done % RECORDS != record)
        {
            assert!(blocks[..4096] == noise(step, 4096), "record {record} lacks step {step}");
        }
    }
    for entry in fs::read_dir(view).unwrap().map(|entry| entry.unwrap().path()) {
        if entry.is_dir() { fs::remove_dir_all(entry) } else { fs::remove_file(entry) }.unwrap();
    }
}

/// Writes a random half of the stored pages out.
fn write_back_some(lower: &Path, rng: &mut fastrand::Rng) {
    for file in fs::read_dir(lower).unwrap().map(|entry| File::open(entry.unwrap().path()).unwrap()) {
        for start in (0..file.metadata().unwrap().len()).step_by(4096).filter(|_| rng.bool()) {
            page_cache::settle(file.as_fd(), start..start + 4096, Settle::Flush).unwrap();
        }
    }
}

#[test]
fn a_power_cut_in_a_busy_container_loses_nothing_that_was_synced() {
    as_root_within(Duration::from_secs(short_or_full(120, 1800)), |shell| {
        let (disk, view) = (Disk::new(shell.sandbox), shell.path("view"));
        shell
            .command("mount --init --kdf-cost low --container 32M")
            .args([&disk.root.join("lower"), &view])
            .succeeds();
        let daemon = shell.daemon("view");
        write_synced(view.join("database"), vec![7; RECORDS as usize * 8192]);
        let (done, is_over) = (&AtomicU64::new(0), &AtomicBool::new(false));
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                let database = test_support::open_rw(view.join("database"));
                while !is_over.load(SeqCst) {
                    take_step(&view, &database, done.load(SeqCst));
                    done.fetch_add(1, SeqCst);
                }
            });
            let _stop = StopOnDrop(is_over);
            let mut rng = fastrand::Rng::with_seed(1);
            for _ in 0..short_or_full(3, 200) {
                // The journal has soon gone round, so that a half-written block has old records as its other half.
                let goal = done.load(SeqCst) + KEPT;
                eventually("the work goes on", || done.load(SeqCst) >= goal || worker.is_finished());
                let paused = daemon.pause();
                write_back_some(&disk.root.join("lower"), &mut rng);
                if rng.bool() {
                    disk.commit_journal();
                }
                let (cut, done) = (disk.after_power_cut(), done.load(SeqCst));
                drop(paused);
                let run = |line, rest: &[&str]| {
                    let outcome = Outcome::of(shell.command(line).arg(cut.root.join("lower")).args(rest));
                    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
                };
                run("mount", &["after", "--take-over"]);
                check(&shell.path("after"), done);
                run("unmount", &[]);
                run("check", &[]);
            }
        });
    });
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
