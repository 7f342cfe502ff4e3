//! The storage runs out of room at many points of each job.

use std::fs;
use std::path::Path;

use test_support::{Guest, Sandbox, User, View, short_or_full};

use crate::case::{Case, make_source};
use crate::disk::Disk;
use crate::jobs::{self, Job};
use crate::{Format, assert_no_faults, run};

/// Every job fits in this many blocks.
const AMPLE: u64 = 128;

/// A job's runs on one side, each with its room and whether it succeeded.
struct Runs<'a> {
    side: &'static str,
    runs: Vec<(u64, Case<'a>, bool)>,
}

/// A false success shows just below the room that a job needs, so the short run finds that by bisection.
fn run_with_each_room<'a>(
    sandbox: &'a Sandbox,
    disk: &Disk,
    job: &Job,
    side: &'static str,
    top: &Path,
) -> Runs<'a> {
    let mut runs: Vec<(u64, Case, bool)> = Vec::new();
    let mut succeeds = |room: u64| {
        if let Some(&(.., has_succeeded)) = runs.iter().find(|(earlier, ..)| *earlier == room) {
            return has_succeeded;
        }
        let case = Case::new(sandbox, top, side, &format!("{}-{room}", job.name));
        case.prepare(job.prepare);
        let has_succeeded = disk.with_room(room, || case.shell(job.work).is_ok());
        runs.push((room, case, has_succeeded));
        has_succeeded
    };
    let rooms = Vec::from_iter(0..=AMPLE);
    if short_or_full(true, false) {
        succeeds(0);
        let _ = rooms[1..].partition_point(|&room| !succeeds(room));
    } else {
        rooms.into_iter().for_each(|room| _ = succeeds(room));
    }
    Runs { side, runs }
}

impl Runs<'_> {
    /// `has_told` is whether `unmount` failed.
    fn faults(&self, job: &Job, has_told: bool) -> Vec<String> {
        let mut faults = Vec::new();
        let mut note = |fault: String| faults.push(format!("{}, {}: {fault}", job.name, self.side));
        for (room, case, has_succeeded) in &self.runs {
            let is_excused = has_told && job.name == "mmap-exit";
            if *has_succeeded
                && !is_excused
                && let Err(why) = (job.done)(case)
            {
                note(format!("it succeeded with {room} blocks free, but {why}"));
            } else if let Err(why) = (job.kept)(case) {
                note(format!("with {room} blocks free, {why}"));
            }
        }
        let successes = self.runs.iter().filter(|(.., has_succeeded)| *has_succeeded).count();
        if successes == 0 {
            note("it never succeeded".into());
        } else if successes == self.runs.len() && !has_told {
            note("nothing failed, even with no room".into());
        }
        if has_told && !job.writes_through_a_mapping() {
            note("unmount failed, so a write was lost".into());
        }
        faults
    }
}

/// `storage` is on the disk, perhaps through another file system.
fn compare(sandbox: &Sandbox, disk: &Disk, storage: &Path, mut view: View, jobs: &[&Job]) {
    make_source(sandbox);
    let plain = sandbox.folder(storage.join("plain"));
    let mut faults = Vec::new();
    for job in jobs {
        let in_plain = run_with_each_room(sandbox, disk, job, "plain", &plain);
        let in_view = run_with_each_room(sandbox, disk, job, "view", &view);
        let has_told = view.try_unmount().is_err();
        view.mount();
        // On FUSE storage the plain folder cannot refuse a store into a mapping either, and has no way to tell of it.
        let is_plain_excused = storage != disk.root && job.name == "mmap-exit";
        faults.extend(in_plain.faults(job, is_plain_excused));
        faults.extend(in_view.faults(job, has_told));
        for (_, case, _) in in_plain.runs.iter().chain(&in_view.runs) {
            fs::remove_dir_all(&case.folder).unwrap();
        }
    }
    assert_no_faults(&faults);
}

fn on_ext4(sandbox: &Sandbox, disk: &Disk, format: Format, options: &str, jobs: &[&Job]) {
    User::nobody().run(|| {
        let view = format.create(sandbox, &disk.root.join("lower")).mount(options);
        compare(sandbox, disk, &disk.root, view, jobs);
    });
}

#[test]
fn native() {
    run(|sandbox| on_ext4(sandbox, &Disk::new(sandbox), Format::Native, "", &jobs::all()));
}

#[test]
fn gocryptfs() {
    run(|sandbox| on_ext4(sandbox, &Disk::new(sandbox), Format::Gocryptfs, "", &jobs::all()));
}

/// The programs that learn of a full disk from `write` alone, and one that copies.
const QUICK: [&str; 4] = ["sh-rename", "sh-append", "perl-fork", "mv"];

#[test]
fn shared_mode() {
    run(|sandbox| on_ext4(sandbox, &Disk::new(sandbox), Format::Native, "shared", &jobs::some(&QUICK)));
}

/// A mount of gocryptfs stands for any FUSE storage that fails the `write` itself.
#[test]
fn on_fuse_storage() {
    run(|sandbox| {
        let disk = Disk::new(sandbox);
        User::nobody().run(|| {
            let storage = sandbox.gocryptfs_volume(disk.root.join("lowest"), "").mount_with_defaults();
            let view = sandbox.volume(storage.join("lower")).mount("");
            compare(sandbox, &disk, &storage, view, &jobs::some(&QUICK));
        });
    });
}

#[test]
#[ignore = "needs a guest"]
fn under_a_quota() {
    run(|sandbox| {
        let disk = Disk::with_quota(sandbox, &Guest::require(), &User::nobody());
        on_ext4(sandbox, &disk, Format::Native, "", &jobs::some(&["sh-rename", "mv"]));
    });
}
