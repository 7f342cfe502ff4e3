//! The power fails after the jobs, before anything has written their data out.

use std::path::Path;

use test_support::{Sandbox, User, Volume};

use crate::case::{Case, make_source};
use crate::disk::Disk;
use crate::jobs::{self, Job};
use crate::{Format, assert_no_faults, run};

/// The view comes first, so that a sync between the two can never favour the plain folder.
fn cases<'a>(sandbox: &'a Sandbox, view: &Path, disk: &Disk, job: &Job) -> [Case<'a>; 2] {
    [
        Case::new(sandbox, view, "view", job.name),
        Case::new(sandbox, &disk.root.join("plain"), "plain", job.name),
    ]
}

fn compare(sandbox: &Sandbox, format: Format, options: &str, jobs: &[&Job]) {
    let (disk, user) = (Disk::new(sandbox), User::nobody());
    let view = user.run(|| {
        make_source(sandbox);
        sandbox.folder(disk.root.join("plain"));
        let mut view = format.create(sandbox, &disk.root.join("lower")).mount(options);
        for job in jobs {
            cases(sandbox, &view, &disk, job).iter().for_each(|case| case.prepare(job.prepare));
        }
        view.remount();
        disk.sync();
        for job in jobs {
            cases(sandbox, &view, &disk, job).iter().for_each(|case| case.shell(job.work).unwrap());
        }
        view
    });
    let at_once = disk.after_power_cut();
    disk.commit_journal();
    let after_a_commit = disk.after_power_cut();
    drop(view);

    let mut faults = Vec::new();
    let mut compared = 0;
    for (when, cut) in [("at once", at_once), ("after a journal commit", after_a_commit)] {
        user.run(|| {
            let view = Volume::at(sandbox, cut.root.join("lower")).mount(options);
            for job in jobs {
                let [in_view, in_plain] = cases(sandbox, &view, &cut, job);
                // The check `kept` may run the program again, and so comes last.
                for (what, check) in [("has all", job.done), ("has nothing wrong", job.kept)] {
                    if check(&in_plain).is_ok() {
                        compared += 1;
                        let fault =
                            |why| format!("{}, cut {when}: the plain folder {what}, but {why}", job.name);
                        faults.extend(check(&in_view).err().map(fault));
                    }
                }
            }
        });
    }
    assert_no_faults(&faults);
    assert!(compared >= jobs.len(), "the plain folder kept too little to compare with");
}

#[test]
fn native() {
    run(|sandbox| compare(sandbox, Format::Native, "", &jobs::all()));
}

#[test]
fn gocryptfs() {
    run(|sandbox| compare(sandbox, Format::Gocryptfs, "", &jobs::all()));
}

#[test]
fn shared_mode() {
    run(|sandbox| compare(sandbox, Format::Native, "shared", &jobs::all()));
}

/// Short enough for an emulated processor.
#[test]
#[ignore = "needs a guest"]
fn on_a_stock_kernel() {
    run(|sandbox| compare(sandbox, Format::Native, "", &jobs::some(&["sh-rename", "sh-truncate", "rsync"])));
}
