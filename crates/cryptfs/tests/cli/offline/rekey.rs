//! `rekey`, and files that arrive after it.

use std::collections::BTreeSet;
use std::fs;

use test_support::Run;

use super::copying::imported;
use super::moves::paused;
use super::sample::*;
use crate::prompts::Session;
use crate::shell::{Outcome, as_both, as_root};

#[test]
fn every_file_moves_to_a_key_that_the_old_header_knows_nothing_of() {
    as_both(|shell| {
        rich(shell, "dir");
        let expected = snapshot(shell.path("dir"));
        let first = shell.run(&format!("encrypt dir {NEW}"));
        fs::copy(shell.path("dir/cryptfs.toml"), shell.path("old.toml")).unwrap();
        let paths = || BTreeSet::from_iter(everything_in(&shell.path("dir")));
        let before = paths();

        let second = shell.run("rekey dir");
        assert_eq!((second.code, &*second.stderr), (Some(0), ""));
        let same = ["dir", "dir/cryptfs.toml", "dir/cryptfs.toml.spare"].map(|it| shell.path(it));
        assert_eq!(Vec::from_iter(paths().intersection(&before).cloned()), same);
        assert_same(&through_mount(shell, "dir"), &expected);
        shell.run_with("check dir --recovery-key", second.recovery_key()).quiet_success();
        shell.run_with("ls dir --recovery-key", first.recovery_key()).fails(12, &[]);
        assert_ne!(shell.run("ls dir --header old.toml").code, Some(0));
        let file = stored(shell, "dir", "twin");
        shell.run(&format!("cat {} --header old.toml", file.display())).fails(12, &[]);
    });
}

#[test]
fn files_that_arrive_under_a_retired_key_are_taken_in_on_request() {
    as_root(|shell| {
        imported(shell, small);
        shell.program("cp -a lower laptop").succeeds();
        shell.write("late/folder/new", "late");
        shell.write("late/twin", "another version");
        shell.ok("import laptop late --replace");
        let old_file = stored(shell, "laptop", "folder/new");
        shell.ok("rekey lower");
        shell.ok("rekey lower");
        assert!(shell.ok("import lower --retired").contains("No files"));
        assert_eq!(
            shell.run(&format!("cat {} --header lower/cryptfs.toml", old_file.display())).stdout,
            "late"
        );

        shell.program("cp -an laptop/. lower").output().unwrap();
        shell.ok("rekey lower");
        assert!(!shell.run("ls lower folder").stdout.contains("new"));
        let outcome = shell.run("import lower --retired");
        assert!(outcome.code == Some(0) && outcome.stderr.contains("twin.conflict-"), "{outcome:#?}");
        let other = shell.ok("ls lower").lines().last().unwrap().to_owned();
        assert_eq!(
            shell.ok(&format!("cat lower folder/new twin {other}")),
            format!("late{SECRET}another version")
        );
        shell.ok("check lower");
    });
}

#[test]
fn what_would_stay_under_the_old_key_needs_force() {
    as_root(|shell| {
        imported(shell, small);
        let damaged = misspell(&stored(shell, "lower", "folder/link"), 20);
        shell.unchanged_by(|| shell.run("rekey lower")).fails(1, &["check --repair", "--force"]);
        assert_eq!(shell.run("rekey lower --force").code, Some(26));
        let kept = shell.path("lower/cryptfs.damaged/old-key-1");
        assert!(kept.join(damaged.strip_prefix(shell.path("lower")).unwrap()).is_symlink());
        assert_eq!(shell.ok("ls lower folder"), "secret\n");
        shell.unchanged_by(|| shell.run("rekey lower")).fails(1, &["cryptfs.damaged", "--force"]);
    });
}

#[test]
fn a_mount_that_waited_at_its_prompt_does_not_use_the_old_key() {
    as_root(|shell| {
        imported(shell, small);
        let waiting = Session::start(shell, "mount lower view").waiting_at("Passphrase");
        shell.ok("rekey lower");
        assert_eq!(waiting.answer("", test_support::PASSPHRASE).finish().code, Some(1));
        assert!(!shell.is_mounted("view"));
    });
}

#[test]
fn the_new_recovery_key_alone_finishes_a_rekey_and_nothing_else_opens_it_meanwhile() {
    as_root(|shell| {
        let expected = imported(shell, small);
        let (mut child, _) = paused(shell, 1, "rekey lower");
        let tracee = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
        shell.program(&format!("kill -KILL {tracee}")).succeeds();
        child.wait().unwrap();
        let killed = Outcome::from(child.wait_with_output().unwrap());
        for line in
            ["mount lower view", "check lower", "ls lower", "decrypt lower", "mount --recovery-key lower"]
        {
            shell.refuses(line, &["unfinished", "cryptfs rekey"]);
        }
        let marker = fs::read(shell.path("lower/cryptfs.moving")).unwrap();
        flip(&shell.path("lower/cryptfs.moving"), 15);
        shell.refuses("rekey lower", &["cryptfs.moving", "damaged"]);
        shell.write("lower/cryptfs.moving", marker);

        shell.program("rm lower/cryptfs.toml lower/cryptfs.toml.spare").succeeds();
        shell.run_with("rekey lower --recovery-key", killed.recovery_key()).quiet_success();
        shell.run_with("export lower out --recovery-key", killed.recovery_key()).quiet_success();
        assert_same(&without_root(snapshot(shell.path("out"))), &expected);
    });
}
