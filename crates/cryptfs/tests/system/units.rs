//! The units in `dist/systemd`. A service manager would need the machine's control groups, so the
//! tests run the units' own commands as one would.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::chown;
use std::process::Command;

use rustix::process::Signal;
use test_support::{Outcome, PASSPHRASE, Run, Shell, User, require_tool};

use crate::agents::{QUESTIONS, RUNTIME, answer, boot, start};
use crate::machine::*;

const VOLUME: &str = include_str!("../../../../dist/systemd/user/cryptfs@.service");
const SLEEP: &str = include_str!("../../../../dist/systemd/system/cryptfs-lock-before-sleep.service");

fn settings<'a>(unit: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    unit.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}

/// The command that `key` gives in `unit`, for the instance `vault`.
fn command(shell: &Shell, unit: &str, key: &str) -> Command {
    let mut words = settings(unit, key)
        .next()
        .unwrap()
        .trim_start_matches('-')
        .split(' ')
        .map(|word| word.replace("%i", "vault"));
    let mut command = shell.program(&words.next().unwrap());
    let config = shell.sandbox.home().join(".config");
    for folder in settings(unit, "WorkingDirectory") {
        command.current_dir(folder.trim_start_matches('-').replace("%E", &config.to_string_lossy()));
    }
    command.args(words).env("XDG_RUNTIME_DIR", RUNTIME);
    command
}

/// Gives the ordinary user a volume, its settings and a runtime folder.
fn prepare_user(root: &Shell) {
    boot();
    fs::create_dir(RUNTIME).unwrap();
    chown(RUNTIME, Some(User::nobody().uid), None).unwrap();
    root.as_user(|shell| {
        prepare(shell);
        shell.ok("open lower view --as vault");
        shell.ok("close vault");
    });
}

fn start_unit(root: &Shell, passphrase: &str) -> Outcome {
    answer(root.as_user(|shell| start(&mut command(shell, VOLUME, "ExecStart"))), Some(passphrase)).1
}

#[test]
fn systemd_finds_no_fault_in_them() {
    installed(|root| {
        require_tool("systemd-analyze");
        cover("/sys/fs/cgroup");
        for (manager, name, unit) in
            [("--user", "cryptfs@.service", VOLUME), ("--system", "lock.service", SLEEP)]
        {
            root.write(name, unit);
            let said = run(root, &format!("systemd-analyze verify --man=no {manager} ./{name}"));
            // It also reports on the machine's own units, and a misspelt key does not make it fail.
            let stem = name.trim_end_matches(".service");
            assert!(said.code == Some(0) && !said.stderr.contains(stem), "{said:#?}");
        }
    });
}

#[test]
fn the_user_unit_asks_mounts_and_stops() {
    installed(|root| {
        prepare_user(root);
        if !root.program("systemd-ask-password --help").succeeds().contains("--user") {
            let said = root.as_user(|shell| Outcome::of(&mut command(shell, VOLUME, "ExecStart")));
            assert!(said.code == Some(1) && said.stderr.contains("before systemd 257"), "{said:#?}");
            chown(QUESTIONS, Some(User::nobody().uid), None).unwrap();
        }
        let said = start_unit(root, "wrong");
        assert!(said.code == Some(12) && said.stderr.contains("wrong passphrase"), "{said:#?}");

        assert_eq!(start_unit(root, PASSPHRASE).code, Some(0));
        root.as_user(|shell| {
            // Without this key, systemd stops the unit with SIGTERM.
            assert_eq!(settings(VOLUME, "ExecStop").count(), 0);
            let (daemon, mut open) = (shell.daemon("view"), File::create(shell.path("view/note")).unwrap());
            daemon.signal(Signal::TERM);
            open.write_all(b"text and more").unwrap();
            drop(open);
            daemon.wait_for_exit();
            assert!(!shell.is_mounted("view"));
            shell.ok("mount lower view");
            assert_eq!(shell.read("view/note"), "text and more");
        });
    });
}
