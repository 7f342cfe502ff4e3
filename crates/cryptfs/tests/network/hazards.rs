//! What clients and servers do that a disk would not.

use std::fs::{self, File};
use std::io::Write;
use std::thread;
use std::time::Duration;

use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::Errno;
use test_support::*;

use crate::gluster::{Caches, Gluster};
use crate::sftp::Sftp;
use crate::storage::{Client, Server, assert_check_is_clean, two_machines};

/// Longer than a daemon keeps its write lock on a stored file after a write.
const PAUSE: Duration = Duration::from_millis(200);

/// A hidden entry at the end of a listing is the likeliest cause of a seek in the lower folder.
#[test]
fn no_listing_makes_sshfs_seek() {
    run(|sandbox| {
        let [view, _] = two_machines(sandbox, &Sftp::new(sandbox));
        for n in 0..8 {
            let (folder, name) = (view.join(n.to_string()), "long".repeat(60));
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join(&name), "").unwrap();
            assert_eq!(list(&folder), [&*name]);
        }
        let names = |folder: rustix::fs::Dir| Vec::from_iter(folder.map(Result::unwrap));
        let all = names(rustix::fs::Dir::new(File::open(&*view).unwrap()).unwrap());
        let mut folder = rustix::fs::Dir::new(File::open(&*view).unwrap()).unwrap();
        folder.seek(all[3].offset()).unwrap();
        assert!(names(folder).iter().map(|it| it.file_name()).eq(all[4..].iter().map(|it| it.file_name())));
    });
}

#[test]
fn a_log_that_another_machine_rotates_on_sshfs_stays_whole() {
    run(|sandbox| {
        let server = Sftp::new(sandbox);
        let [here, there] = two_machines(sandbox, &server);
        let mut logs = ["empty", "short", "same", "long", "kept", "emptied-here"].map(|name| {
            let mut log = open(here.join(name), OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE).unwrap();
            log.write_all(&noise(1, 2 * PAGE + 9)).and_then(|()| log.sync_all()).unwrap();
            log
        });
        thread::sleep(PAUSE);
        for (name, len) in [("empty", 0), ("short", 10), ("same", 2 * PAGE + 9), ("long", 5 * PAGE)] {
            fs::rename(there.join(name), there.join(format!("{name}.1"))).unwrap();
            fs::write(there.join(name), noise(2, len)).unwrap();
        }
        open(there.join("kept"), OFlags::WRONLY | OFlags::APPEND).unwrap().write_all(b"theirs").unwrap();
        fs::write(here.join("emptied-here"), "").unwrap();

        let results = logs.each_mut().map(|log| errno(log.write_all(b"more")));
        assert_eq!(
            results,
            [Some(Errno::STALE), Some(Errno::STALE), Some(Errno::STALE), Some(Errno::STALE), None, None]
        );
        drop(logs);
        for name in ["empty.1", "short.1", "same.1", "long.1"] {
            assert_holds(there.join(name), noise(1, 2 * PAGE + 9));
        }
        assert_holds(there.join("kept"), [&noise(1, 2 * PAGE + 9)[..], b"theirs", b"more"].concat());
        assert_holds(there.join("emptied-here"), "more");
        assert_check_is_clean(sandbox, &server);
    });
}

#[test]
fn a_page_that_arrives_before_its_tail_shows_no_padding() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("shared");
        let stored = stored_by(&view, || fs::write(view.join("file"), noise(1, PAGE + 10)).unwrap());
        open_rw(stored).set_len(2 * 4096).unwrap();
        assert_same(&fs::read(view.join("file")).unwrap(), &noise(1, PAGE + 10), "the file");
    });
}

#[test]
fn a_flock_is_free_as_soon_as_its_holder_has_closed() {
    run(|sandbox| {
        let client = Client::new(sandbox, &Gluster::new(sandbox, Caches::Default), "client");
        let view = sandbox.volume(client.point.join("volume")).mount("");
        for _ in 0..50 {
            flock(open_rw(view.join("file")), FlockOperation::NonBlockingLockExclusive).unwrap();
        }
    });
}

#[test]
fn a_lost_write_is_reported_to_sync_and_to_the_writer_whoever_closes_first() {
    run(|sandbox| {
        sandbox.tmpfs("sftp", 1);
        let server = Sftp::new(sandbox);
        let [mut view, _] = two_machines(sandbox, &server);
        let mut file = File::create(view.join("file")).unwrap();
        assert!(fs::write(server.folder().join("filler"), [1; MIB]).is_err());
        file.write_all(b"text").unwrap();
        drop(file.try_clone().unwrap());
        assert!(!sandbox.cryptfs().arg("sync").arg(&*view).output().unwrap().status.success());
        assert!(file.sync_all().is_err());
        file.sync_all().unwrap();
        drop(file);
        view.unmount_after_a_loss();
    });
}

#[test]
fn a_stuck_machine_does_not_keep_a_view_from_locking() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("shared");
        let stored = stored_by(&view, || fs::write(view.join("file"), "old").unwrap());
        let (stuck, mut file) = (open_rw(stored), open_rw(view.join("file")));
        crate::record_locks::wait_for(&stuck, crate::record_locks::WRITE, (1 << 62) - 1..1 << 62);
        let mut lock = sandbox.command("sh");
        lock.args(["-c", r#"read -r go; exec "$0" lock --force "$1""#]).arg(sandbox.binary()).arg(&*view);
        let mut lock = lock.stdin(std::process::Stdio::piped()).spawn().unwrap();
        let writer = thread::spawn(move || file.write_all(b"new"));
        thread::sleep(PAUSE);
        assert!(!writer.is_finished());
        lock.wait().unwrap();
        assert_fails(writer.join().unwrap(), Errno::IO);
        assert_fails(File::open(view.join("file")), Errno::NOKEY);
        assert_eq!(
            sandbox
                .cryptfs()
                .arg("cat")
                .arg(view.lower())
                .args(["file", "--passphrase-file"])
                .arg(sandbox.passphrase_file())
                .succeeds(),
            "old"
        );
    });
}
