//! The examples as `cargo run --example` builds them, through real mounts.
//!
//! `cargo test` builds an example that has tests only as a test. `scripts/test` therefore runs `cargo build --examples` too.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use test_support::{Sandbox, User, built, eventually, eventually_eq, is_mounted, sandbox_within};

fn with_example(name: &str, body: impl FnOnce(&Sandbox)) {
    let program = built("examples").join(name);
    if !program.exists() {
        return test_support::report_skip("the examples are not built; scripts/test builds them");
    }
    sandbox_within(Duration::from_secs(300), program, body);
}

/// The sandbox ends a daemon that is left, and removes its mount.
fn start(sandbox: &Sandbox, lower: &Path, options: &[&str]) -> (Child, PathBuf) {
    let view = sandbox.folder("view");
    let mut command = sandbox.command(sandbox.binary());
    let daemon = command.arg(lower).arg(&view).args(options).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the view is mounted", || is_mounted(&view));
    (daemon, view)
}

/// Returns the log.
fn end(daemon: Child, view: &Path, signal: Signal) -> String {
    kill_process(Pid::from_child(&daemon), signal).unwrap();
    let output = daemon.wait_with_output().unwrap();
    assert!(output.status.success() && !is_mounted(view), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn null_stores_what_it_is_given_and_ends_with_its_mount() {
    with_example("null", |sandbox| {
        let lower = sandbox.folder("lower");
        let (mut daemon, view) = start(sandbox, &lower, &[]);
        fs::write(view.join("note"), "text").unwrap();
        // The view is busy until the daemon has tried all its threads.
        let unmount = || sandbox.command("fusermount3").arg("-u").arg(&view).status().unwrap().success();
        eventually("it is unmounted", unmount);
        assert!(daemon.wait().unwrap().success());
        assert_eq!(fs::read(lower.join("note")).unwrap(), b"text");
    });
}

#[test]
fn rot13_changes_names_targets_and_contents_for_an_ordinary_user() {
    with_example("rot13", |sandbox| {
        User::nobody().run(|| {
            let lower = sandbox.folder("lower");
            let (daemon, view) = start(sandbox, &lower, &[]);
            fs::write(view.join("greeting"), "Hello\n").unwrap();
            symlink("greeting", view.join("link")).unwrap();
            assert_eq!(fs::read(lower.join("terrgvat")).unwrap(), b"Uryyb\n");
            assert_eq!(fs::read_link(lower.join("yvax")).unwrap(), Path::new("terrgvat"));
            assert!(!view.join("new").exists());
            fs::write(lower.join("arj"), "Grkg").unwrap();
            eventually_eq(|| fs::read(view.join("new")).ok(), Some(b"Text".to_vec()));
            end(daemon, &view, Signal::TERM);
        });
    });
}

#[test]
fn rot13_passes_pjdfstest() {
    with_example("rot13", |sandbox| {
        let (daemon, view) = start(sandbox, &sandbox.folder("lower"), &["-o", "allow_other,suid,dev"]);
        sandbox.pjdfstest(&view);
        end(daemon, &view, Signal::TERM);
    });
}

#[test]
fn rot13_passes_fsx() {
    with_example("rot13", |sandbox| {
        let (daemon, view) = start(sandbox, &sandbox.tmpfs("lower", 64), &[]);
        sandbox.fsx(&view.join("fsx.dat"), 3000, 1);
        end(daemon, &view, Signal::TERM);
    });
}

#[test]
fn ctrl_c_ends_a_view_with_a_file_open_and_keeps_what_was_written() {
    with_example("rot13", |sandbox| {
        let lower = sandbox.folder("lower");
        let (daemon, view) = start(sandbox, &lower, &[]);
        let mut file = File::create(view.join("a")).unwrap();
        file.write_all(b"abc").unwrap();
        end(daemon, &view, Signal::INT);
        assert!(file.write_all(b"late").is_err());
        assert_eq!(fs::read(lower.join("n")).unwrap(), b"nop");
    });
}

#[test]
fn a_stack_stores_side_files_through_its_bottom_layer_and_logs_errors() {
    with_example("stamp", |sandbox| {
        let lower = sandbox.folder("lower");
        fs::write(lower.join("bare"), "this has no stamp").unwrap();
        let (daemon, view) = start(sandbox, &lower, &[]);
        fs::create_dir(view.join("folder")).unwrap();
        assert_eq!(fs::read(lower.join("folder/.note")).unwrap(), b"STAMPED\nMade through the view.\n");
        assert_eq!(fs::read_dir(view.join("folder")).unwrap().count(), 0);
        fs::remove_dir(view.join("folder")).unwrap();
        assert_eq!(fs::read(view.join("bare")).unwrap_err().raw_os_error(), Some(libc::EIO));
        let line = format!("inode={}}}: a file has no stamp", lower.join("bare").metadata().unwrap().ino());
        assert!(end(daemon, &view, Signal::TERM).contains(&line));
    });
}

#[test]
fn a_wrong_command_line_is_explained_and_mounts_nothing() {
    with_example("null", |sandbox| {
        sandbox.folder("lower/inside");
        sandbox.folder("view");
        fs::write(sandbox.join("file"), "").unwrap();
        for (arguments, code, words) in [
            ("--help", 0, "Usage: "),
            ("lower", 2, "name two folders"),
            ("lower view -o", 2, "-o needs options"),
            ("lower view -oro,fast", 2, "unknown option \"fast\""),
            ("lower view --fast", 2, "unknown flag \"--fast\""),
            ("absent view", 1, "cannot open \"absent\""),
            ("lower absent", 1, "must be a folder that exists"),
            ("file view", 1, "Both must be folders"),
            ("lower file", 1, "Both must be folders"),
            ("lower lower/inside", 1, "the view lies inside the lower folder"),
        ] {
            let output = sandbox.command(sandbox.binary()).args(arguments.split(' ')).output().unwrap();
            let said = String::from_utf8(if code == 0 { output.stdout } else { output.stderr }).unwrap();
            assert!(output.status.code() == Some(code) && said.contains(words), "{arguments}: {said}");
            assert!(!is_mounted(sandbox.join("view")));
        }
    });
}
