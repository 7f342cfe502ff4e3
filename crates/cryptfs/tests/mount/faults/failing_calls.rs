//! The daemon's own system calls fail, through strace's fault injection.

use std::fs::{self, File};
use std::io::{Result, Write};
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use rustix::io::Errno;
use test_support::*;

const LOWER_CALLS: &str = "pread64,pwrite64,ftruncate,fallocate,fsync,fdatasync,sync_file_range,lseek,%%stat,\
    openat,getdents64,renameat,renameat2,unlinkat,mkdirat,linkat,symlinkat,readlinkat,utimensat,fchmod,/xattr$";

/// Appends to `log`, and gives the outcome of that and of every other kind of operation.
fn work(view: &Path, round: usize, log: &mut Vec<u8>) -> Vec<Result<()>> {
    let (folder, more) = (view.join(format!("folder {round}")), noise(round as u64, 5000));
    let (file, long) = (folder.join("file"), folder.join("x".repeat(200)));
    let open = |path: &Path| File::options().read(true).write(true).create(true).truncate(false).open(path);
    let append = open(&view.join("log")).and_then(|file| {
        file.write_all_at(&more, log.len() as u64)?;
        file.sync_all().map(|()| log.extend(&more))
    });
    vec![
        append,
        fs::create_dir(&folder),
        open(&file).and_then(|mut file| file.write_all(&more).and_then(|()| file.set_len(100))),
        set_attribute(&file, "user.a", "b").map_err(Into::into),
        fs::hard_link(&file, folder.join("link")),
        symlink("file", folder.join("symlink")),
        fs::rename(&file, &long),
        fs::read_dir(&folder).and_then(|mut entries| entries.try_for_each(|entry| entry.map(drop))),
        super::read_uncached(&view.join("log"), 0..log.len()).map(|found| assert_same(&found, log, "log")),
        fs::remove_file(&long),
    ]
}

/// Gives the number of operations that failed.
fn work_under(sandbox: &Sandbox, errno: &str, periods: &[usize]) -> usize {
    let mut view = sandbox.volume("lower").mount("");
    let (daemon, mut log) = (view.daemon(), noise(0, 100));
    write_synced(view.join("log"), &log);
    let (mut rounds, mut failures) = (0.., 0);
    for period in periods {
        let injection = Injection::failing(sandbox, daemon, LOWER_CALLS, errno, &format!("2+{period}"));
        for round in rounds.by_ref().take(12) {
            failures += work(&view, round, &mut log).iter().filter(|result| result.is_err()).count();
        }
        assert!(injection.stop() > 10);
        // The next sync may still report one earlier error.
        let _ = open_rw(view.join("log")).sync_all();
        work(&view, rounds.next().unwrap(), &mut log).into_iter().for_each(Result::unwrap);
    }
    assert_eq!(view.daemon().pid(), daemon.pid());

    if errno == "EINTR" {
        view.unmount();
    } else {
        // Whether a call that waits for the disk was among those that failed is up to chance.
        let _ = sandbox.cryptfs().arg("unmount").arg(&*view).output();
    }
    view.mount();
    assert_same(&fs::read(view.join("log")).unwrap()[..log.len()], &log, "log");
    for path in walk(&view).into_iter().rev().map(|path| view.join(path)) {
        if stat(&path).is_file() {
            fs::read(&path).unwrap();
        }
        if stat(&path).is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }.unwrap();
    }
    failures
}

#[test]
fn eio_fails_requests_and_loses_nothing_that_was_synced() {
    run(|sandbox| assert!(work_under(sandbox, "EIO", &[3, 7, 19, 53]) > 10));
}

#[test]
fn enospc_at_any_call_loses_nothing_that_was_synced() {
    run(|sandbox| assert!(work_under(sandbox, "ENOSPC", &[11, 29]) > 10));
}

#[test]
fn eintr_fails_no_request() {
    run(|sandbox| assert_eq!(work_under(sandbox, "EINTR", &[2, 3]), 0));
}

#[test]
fn a_failed_sync_is_reported_once_to_each_descriptor_that_was_open() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let (mut writer, other) = (open_rw(view.join("file")), open_rw(view.join("file")));
        let injection = Injection::failing(sandbox, view.daemon(), "fsync", "EIO", "1+");
        writer.write_all(b"text").unwrap();
        assert_fails(other.sync_all(), Errno::IO);
        injection.stop();

        open_rw(view.join("file")).sync_all().unwrap();
        assert_fails(writer.sync_all(), Errno::IO);
        writer.sync_all().and(other.sync_all()).unwrap();
        drop((writer, other));
        assert!(view.unmount_after_a_loss().contains("lost in the file with inode number"));
    });
}

/// Without the status that a write has left, the next write finds a new mtime, and compares the file with its shadow.
#[test]
fn a_failed_status_and_then_a_failed_read_do_not_divert_a_writer_to_a_conflict_copy() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        for nth in (1..=8).map(|nth| nth.to_string()) {
            let path = view.join("file");
            write_synced(&path, "old");
            let writer = open_rw(&path);
            for (calls, when) in [("statx", nth.as_str()), ("pread64", "1+")] {
                let injection = Injection::failing(sandbox, view.daemon(), calls, "EIO", when);
                let _ = writer.write_all_at(b"longer", 0);
                injection.stop();
            }
            writer.write_all_at(b"latest", 0).and_then(|()| writer.sync_all()).unwrap();
            assert_eq!(names_in(&view), ["file"]);
            assert_holds(path, "latest");
        }
    });
}

/// The kernel reports a failed writeback to the first call that waits for the disk, and to no other.
#[test]
fn lost_data_that_another_request_met_first_still_fails_fsync() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        for stays_open in [true, false] {
            let path = view.join(stays_open.to_string());
            write_synced(&path, "text");
            let writer = stays_open.then(|| open_rw(&path));
            let injection = Injection::failing(sandbox, view.daemon(), "sync_file_range", "EIO", "1+");
            assert_fails(open_rw(&path).set_len(100), Errno::IO);
            injection.stop();

            let writer = writer.unwrap_or_else(|| open_rw(&path));
            assert_fails(writer.sync_all(), Errno::IO);
            writer.sync_all().unwrap();
        }
        assert!(view.unmount_after_a_loss().contains("lost in 2 files"));
    });
}

/// `sync_file_range` succeeds there, and does nothing.
#[test]
fn on_overlayfs_a_synced_page_is_written_out_by_fdatasync() {
    run(|sandbox| {
        let disk = sandbox.ext4("disk", 16);
        let [lower, upper, work] = ["lower", "upper", "work"].map(|it| sandbox.folder(disk.join(it)));
        let layers =
            format!("lowerdir={},upperdir={},workdir={}", lower.display(), upper.display(), work.display());
        let overlay = sandbox.folder("overlay");
        sandbox.command("mount").args(["-t", "overlay", "-o", &layers, "overlay"]).arg(&overlay).succeeds();
        let mut view = sandbox.volume(overlay.join("lower")).mount("");
        write_synced(view.join("synced"), "text");
        fs::write(view.join("new"), "text").unwrap();

        let injection = Injection::failing(sandbox, view.daemon(), "fdatasync", "EIO", "1+");
        open_rw(view.join("new")).set_len(100).unwrap();
        assert_fails(open_rw(view.join("synced")).set_len(100), Errno::IO);
        injection.stop();
        view.unmount_after_a_loss();
    });
}

/// As GlusterFS does for a moment, after another machine has deleted a file.
#[test]
fn a_status_that_fails_with_ebadfd_is_asked_for_again() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("shared");
        let injection = Injection::failing(sandbox, view.daemon(), "statx", "EBADFD", "2+3");
        for round in 0..10 {
            let file = view.join(round.to_string());
            write_synced(&file, "text");
            assert_holds(file, "text");
        }
        assert!(injection.stop() > 10);
    });
}
