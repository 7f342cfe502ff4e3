//! Programs' locks: across machines on GlusterFS, and within one on sshfs, which has no more.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use rustix::fs::FlockOperation::{
    LockExclusive, LockShared, NonBlockingLockExclusive, NonBlockingLockShared, Unlock,
};
use rustix::fs::flock;
use rustix::io::Errno;
use test_support::*;

use crate::gluster::{Caches, Gluster};
use crate::record_locks::LockOwner::{Description, Process};
use crate::record_locks::{READ, UNLOCK, WRITE, holding, obstacle, wait_for};
use crate::sftp::Sftp;
use crate::storage::two_machines;

/// Where SQLite's lock bytes begin.
const PENDING: u64 = 1 << 30;

fn record_locks_exclude_byte_by_byte(here: &Path, there: &Path) {
    let (ours, theirs) = (open_rw(here), open_rw(there));
    assert!(Process.tries(&ours, WRITE, PENDING + 1..PENDING + 2));
    assert!(!Description.tries(&theirs, READ, PENDING + 1..PENDING + 2));
    assert!(!Description.tries(&theirs, WRITE, 0..0));
    assert!(Description.tries(&theirs, WRITE, PENDING..PENDING + 1));
    assert!(Description.tries(&theirs, READ, PENDING + 2..PENDING + 512));
    assert_eq!(obstacle(&ours, PENDING + 100..PENDING + 101), Some((READ, PENDING as i64 + 2, 510)));
    assert_eq!(obstacle(&ours, PENDING + 1..PENDING + 2), None);

    // Two readers on one side: the first to leave must not let a writer in.
    let also_theirs = File::open(there).unwrap();
    assert!(Description.tries(&also_theirs, READ, PENDING + 2..PENDING + 10));
    assert!(Description.tries(&theirs, UNLOCK, 0..0));
    assert!(!Process.tries(&ours, WRITE, PENDING + 9..PENDING + 11));
    assert!(Process.tries(&ours, WRITE, PENDING + 10..PENDING + 11));
    drop(also_theirs);
    eventually("closing has freed the lock", || Process.tries(&ours, WRITE, 0..0));

    // A lock on everything keeps nobody from writing, and a process loses it by closing any descriptor.
    theirs.write_all_at(b"text", 0).unwrap();
    assert!(!Description.tries(&theirs, READ, 5..6));
    drop(File::open(here).unwrap());
    assert!(Description.tries(&theirs, WRITE, 0..0));
}

fn a_reader_that_turns_writer_keeps_its_locks(here: &Path, there: &Path) {
    let (reading, writing, theirs) = (File::open(here).unwrap(), open_rw(here), open_rw(there));
    wait_for(&reading, READ, 0..10);
    wait_for(&writing, WRITE, 10..20);
    assert!(!Description.tries(&theirs, WRITE, 0..1));
    wait_for(&reading, UNLOCK, 0..10);
    assert!(Description.tries(&theirs, WRITE, 0..1));
    assert!(!Description.tries(&theirs, READ, 10..11));
}

fn flock_excludes(sandbox: &Sandbox, here: &Path, there: &Path) {
    let [ours, theirs] = [here, there].map(|path| File::open(path).unwrap());
    flock(&ours, NonBlockingLockShared).unwrap();
    flock(&theirs, NonBlockingLockShared).unwrap();
    assert_fails(flock(&theirs, NonBlockingLockExclusive), Errno::WOULDBLOCK);
    flock(&ours, Unlock).unwrap();
    flock(&theirs, NonBlockingLockExclusive).unwrap();
    assert_fails(flock(&ours, NonBlockingLockShared), Errno::WOULDBLOCK);
    // It stands in the way of neither writes nor record locks.
    holding(&open_rw(here), 0..0, || fs::write(here, "text").unwrap());

    // Its alarm interrupts the wait.
    let impatient =
        sandbox.command("flock").args(["--timeout", "0.2"]).arg(here).arg("true").status().unwrap();
    assert_eq!(impatient.code(), Some(1));
    let mut patient = sandbox.command("flock").arg(here).arg("true").spawn().unwrap();
    thread::sleep(std::time::Duration::from_millis(100));
    assert_eq!(patient.try_wait().unwrap(), None);
    drop(theirs);
    assert!(patient.wait().unwrap().success());

    thread::scope(|scope| {
        let readers = [here, there].map(|path| File::open(path).unwrap());
        readers.iter().for_each(|file| flock(file, LockShared).unwrap());
        for file in readers {
            scope.spawn(move || flock(&file, LockExclusive).unwrap());
        }
    });
    sandbox.command("flock").arg(there).arg("true").succeeds();
}

fn a_lock_hands_over_what_was_written(here: &Path, there: &Path) {
    fs::write(here, [0; 8]).unwrap();
    let files = [here, there].map(open_rw);
    let mut mappings = files.each_ref().map(map_shared);
    for n in 0..8 {
        let (file, mapping) = (&files[n % 2], &mut mappings[n % 2]);
        holding(file, 0..8, || {
            assert_eq!(mapping[0], n as u8);
            if n % 4 < 2 { mapping[0] += 1 } else { file.write_all_at(&[n as u8 + 1], 0).unwrap() }
        });
    }
}

fn locks_hold(sandbox: &Sandbox, here: &Path, there: &Path) {
    let file = |name| {
        fs::write(here.join(name), "").unwrap();
        (here.join(name), there.join(name))
    };
    let [a, b, c, d] = ["a", "b", "c", "d"].map(file);
    record_locks_exclude_byte_by_byte(&a.0, &a.1);
    a_reader_that_turns_writer_keeps_its_locks(&b.0, &b.1);
    flock_excludes(sandbox, &c.0, &c.1);
    a_lock_hands_over_what_was_written(&d.0, &d.1);
}

#[test]
fn locks_hold_across_machines_on_gluster() {
    run(|sandbox| {
        let [here, there] = two_machines(sandbox, &Gluster::new(sandbox, Caches::Coherent));
        locks_hold(sandbox, &here, &there);
    });
}

/// The daemons can take only read locks there.
#[test]
fn flock_excludes_across_machines_on_storage_that_is_read_only() {
    run(|sandbox| {
        let mut views = two_machines(sandbox, &Gluster::new(sandbox, Caches::Coherent));
        fs::write(views[0].join("file"), "text").unwrap();
        for view in &mut views {
            view.unmount();
            sandbox
                .command("mount")
                .args(["-o", "remount,bind,ro"])
                .arg(view.lower().parent().unwrap())
                .succeeds();
            view.mount();
        }
        let [ours, theirs] = views.each_ref().map(|view| File::open(view.join("file")).unwrap());
        flock(&ours, NonBlockingLockExclusive).unwrap();
        assert_fails(flock(&theirs, NonBlockingLockExclusive), Errno::WOULDBLOCK);
        assert_fails(flock(&theirs, NonBlockingLockShared), Errno::WOULDBLOCK);
        flock(&ours, NonBlockingLockShared).unwrap();
        assert_fails(flock(&theirs, NonBlockingLockExclusive), Errno::WOULDBLOCK);
        flock(&theirs, NonBlockingLockShared).unwrap();
        flock(&ours, Unlock).unwrap();
        flock(&theirs, NonBlockingLockExclusive).unwrap();
        drop(theirs);
        flock(&ours, LockShared).unwrap();
    });
}

#[test]
fn locks_hold_within_a_machine_on_sshfs() {
    run(|sandbox| {
        let [view, _] = two_machines(sandbox, &Sftp::new(sandbox));
        locks_hold(sandbox, &view, &view);
    });
}

#[test]
fn a_daemon_that_dies_leaves_no_lock_behind() {
    run(|sandbox| {
        let [here, there] = two_machines(sandbox, &Gluster::new(sandbox, Caches::Coherent));
        fs::write(here.join("file"), "old").unwrap();
        let (ours, theirs) = (open_rw(here.join("file")), open_rw(there.join("file")));
        wait_for(&ours, WRITE, 0..1);
        ours.write_all_at(b"n", 0).unwrap();
        here.daemon().kill();
        eventually("the lock is free", || Description.tries(&theirs, WRITE, 0..1));
        theirs.write_all_at(b"new", 0).unwrap();
        eventually_eq(|| fs::read(there.join("file")).unwrap(), b"new".to_vec());
        drop(ours);
    });
}
