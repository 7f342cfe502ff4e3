//! Locking a view while programs have used up the daemon's descriptors.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use test_support::{KillOnDrop, Run, Shell, as_both, as_root, eventually, require_tool};

use super::{assert_no_key, read_start};

/// The daemon's `RLIMIT_NOFILE`.
const LIMIT: usize = 256;

fn mount_with_limit(shell: &Shell, flags: &str) {
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own.maximum, ..own }).unwrap();
    let mut mount = shell.program(&format!("prlimit --nofile={LIMIT}"));
    mount.arg(shell.sandbox.binary()).args(["mount", "--init", "--kdf-cost", "low", "lower", "view"]);
    mount.args(flags.split_whitespace()).arg("--passphrase-file").arg(shell.sandbox.passphrase_file());
    mount.succeeds();
}

/// Creates files until the daemon refuses, which leaves no file.
fn fill(shell: &Shell) -> Vec<File> {
    let path = |number: usize| shell.path(format!("view/{number}"));
    let files = Vec::from_iter((0..LIMIT).map_while(|number| File::create_new(path(number)).ok()));
    assert!(files.len() > LIMIT / 2, "{}", files.len());
    assert_too_many(File::create_new(path(LIMIT)));
    assert!(!path(LIMIT).exists());
    files
}

#[track_caller]
fn assert_too_many(result: io::Result<File>) {
    assert_eq!(Errno::from_io_error(&result.unwrap_err()), Some(Errno::MFILE));
}

#[test]
fn open_files_keep_no_command_or_signal_from_the_daemon() {
    as_both(|shell| {
        mount_with_limit(shell, "");
        shell.write("view/folder/note", "text");
        let note = File::open(shell.path("view/folder/note")).unwrap();
        let _files = fill(shell);
        assert_eq!(shell.status("view")["state"], "mounted");
        for lock in ["lock --force view", "lock --all --force"] {
            shell.ok(lock);
            assert_no_key(read_start(&note));
            shell.ok("unlock view");
            assert_eq!(read_start(&note).unwrap(), "text");
        }
        shell.run("unmount view").fails(1, &["in use"]);
        shell.ok("lock --force view");
        let daemon = shell.daemon("view");
        daemon.signal(Signal::TERM);
        daemon.wait_for_exit();
    });
}

#[test]
fn nothing_else_that_programs_hold_takes_the_last_descriptors() {
    as_root(|shell| {
        mount_with_limit(shell, "-o allow_granted");
        let path = |name: &str, number: usize| shell.path(format!("view/{name}{number}"));
        for number in 0..LIMIT {
            fs::write(path("file", number), "").unwrap();
            fs::create_dir(path("folder", number)).unwrap();
        }
        let _files = fill(shell);
        assert_too_many(File::open(path("file", 0)));
        let unnamed = rustix::fs::OFlags::TMPFILE | rustix::fs::OFlags::RDWR;
        assert_eq!(rustix::fs::open(shell.path("view"), unnamed, 0o600.into()).err(), Some(Errno::MFILE));

        // Unfinished listings, deleted folders that are still open, and callers that the access check would cache.
        let hold = |number| {
            let mut listing = fs::read_dir(shell.path("view")).unwrap();
            listing.next().unwrap().unwrap();
            let folder = File::open(path("folder", number)).unwrap();
            fs::remove_dir(path("folder", number)).unwrap();
            (listing, folder, shell.sleeper_in("view"))
        };
        let _held = Vec::from_iter((0..LIMIT / 3).map(hold));
        let daemon = shell.daemon("view");
        eventually("most of the reserve is free", || daemon.descriptors().len() < LIMIT - LIMIT / 5);
        shell.ok("lock --force view");
        shell.ok("unlock view");
    });
}

#[test]
fn a_lock_opens_each_folder_of_a_deep_tree_a_few_times() {
    const DEPTH: usize = 200;
    as_root(|shell| {
        require_tool("strace");
        shell.ok("init --kdf-cost low lower");
        let line = format!("strace -fqq --seccomp-bpf -o trace --trace=openat prlimit --nofile={LIMIT}");
        let mut mount = shell.program(&line);
        mount.arg(shell.sandbox.binary()).args([
            "mount",
            "-q",
            "--foreground",
            "lower",
            "view",
            "--passphrase-file",
        ]);
        let _daemon = KillOnDrop(mount.arg(shell.sandbox.passphrase_file()).spawn().unwrap());
        eventually("it answers", || shell.run("status view").stdout.contains("cipher:"));
        let mut folder = PathBuf::from("view");
        let mut writers = Vec::new();
        // Once anything has come from outside, each writer's folders are checked too.
        fs::create_dir(shell.path("lower/.stfolder")).unwrap();
        for level in 0..DEPTH {
            shell.write(folder.join("side/file"), "");
            if level % 2 == 0 {
                writers.push(File::create(shell.path(folder.join("draft"))).unwrap());
                writers.last().unwrap().write_all(b"text").unwrap();
            }
            folder.push("d");
        }

        // Folders are opened with `O_PATH`, and so are the side files that a layer asks for.
        let opened = || shell.read("trace").matches("O_PATH").count();
        let before = opened();
        shell.ok("lock --force view");
        let count = opened() - before;
        assert!((DEPTH..12 * DEPTH).contains(&count), "{count}");
        assert_no_key(fs::metadata(shell.path(folder.with_file_name("side/file"))));
        drop(writers);
        shell.ok("unmount view");
    });
}

#[test]
fn a_timeout_locks_a_view_that_is_out_of_descriptors() {
    as_root(|shell| {
        mount_with_limit(shell, "--expire 2s");
        shell.ok("unlock view");
        let _files = fill(shell);
        eventually("the view locks", || shell.status("view")["state"] == "locked");
    });
}
