//! `rekey`, and files that arrive after it.

use std::collections::BTreeSet;
use std::fs;

use test_support::{Outcome, Run, as_both, as_root, flip};

use super::copying::imported;
use super::moves::paused;
use super::sample::*;
use crate::check::fixture::misspell;
use crate::prompts::PtyCommand;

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
        shell.run("rekey lower").warns(&["stays under the old key", "--retired"]);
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
        // Neither its name nor its target shows whose it is.
        let damaged = misspell(&stored(shell, "lower", "folder/link"), &[3, 20]);
        fs::remove_file(&damaged).and_then(|()| std::os::unix::fs::symlink("other", &damaged)).unwrap();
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
        let waiting = PtyCommand::start(shell, "mount lower view").waiting_at("Passphrase");
        shell.ok("rekey lower");
        assert_eq!(waiting.answer("", test_support::PASSPHRASE).finish().code, Some(1));
        assert!(!shell.is_mounted("view"));
    });
}

#[test]
fn the_new_recovery_key_alone_finishes_a_rekey_and_meanwhile_it_can_only_be_read() {
    as_root(|shell| {
        let expected = imported(shell, small);
        let (mut child, _) = paused(shell, 2, "rekey lower");
        let tracee = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
        shell.program(&format!("kill -KILL {tracee}")).succeeds();
        child.wait().unwrap();
        let killed = Outcome::from(child.wait_with_output().unwrap());
        for line in [
            "mount lower view",
            "check lower",
            "import lower clear",
            "decrypt lower",
            "mount --recovery-key lower",
        ] {
            shell.refuses(line, &["unfinished", "cryptfs rekey"]);
        }
        // One file is under the old key alone, one under the new, and the others under both.
        let places = shell.run("ls -R --json lower").stdout;
        let places: serde_json::Value = serde_json::from_str(&places).unwrap();
        let stored =
            |nth: usize| shell.path("lower").join(places["entries"][nth]["stored"].as_str().unwrap());
        fs::remove_file(stored(1)).and_then(|()| fs::remove_file(stored(8))).unwrap();
        shell.run("export lower midway").warns(&["unfinished"]);
        assert_same(
            &without_root(snapshot(shell.path("midway"))).split_off(std::path::Path::new("folder/link")),
            &without_root(snapshot(shell.path("clear"))).split_off(std::path::Path::new("folder/link")),
        );
        assert_eq!(shell.run("cat lower twin").stdout, SECRET);
        let marker = fs::read(shell.path("lower/cryptfs.moving")).unwrap();
        flip(&shell.path("lower/cryptfs.moving"), 15);
        shell.refuses("rekey lower", &["cryptfs.moving", "damaged"]);
        shell.write("lower/cryptfs.moving", marker);

        shell.program("rm lower/cryptfs.toml lower/cryptfs.toml.spare").succeeds();
        shell.run_with("rekey lower --recovery-key", killed.recovery_key()).warns(&["key recover"]);
        shell.run_with("export lower out --recovery-key", killed.recovery_key()).quiet_success();
        assert_same(&without_root(snapshot(shell.path("out"))), &expected);
    });
}

#[test]
fn whatever_the_old_key_would_still_open_is_named_and_keeps_the_header() {
    as_root(|shell| {
        imported(shell, small);
        let name = stored(shell, "lower", "twin").file_name().unwrap().to_str().unwrap().to_owned();
        let arriving = format!(".syncthing.{name}.tmp");
        for copy in [&arriving, "lost+found/#1234"] {
            shell.write(format!("lower/{copy}"), fs::read(shell.path("lower").join(&name)).unwrap());
        }
        shell.write("lower/.stignore", "not the volume's");
        shell.program("cp -a lower other").succeeds();
        let outcome = shell.run("decrypt other");
        assert!(
            outcome.code == Some(0) && outcome.stderr.contains(&format!(": {arriving}, lost+found\n")),
            "{outcome:#?}"
        );
        assert_eq!(
            shell
                .run("cat other/lost+found/#1234 --header other/cryptfs.damaged/old-key-1/cryptfs.toml")
                .stdout,
            SECRET
        );
        shell.run("rekey lower").warns(&[&format!(": {arriving}, lost+found\n")]);
    });
}

#[test]
fn a_copy_of_the_roots_entries_in_a_folder_is_not_passed_over() {
    as_root(|shell| {
        imported(shell, small);
        fs::create_dir(shell.path("lower/Copy of something")).unwrap();
        shell
            .program("cp -a")
            .arg(stored(shell, "lower", "folder"))
            .arg("lower/Copy of something")
            .succeeds();
        assert_eq!([shell.run("ls lower").code, shell.run("export lower out").code], [Some(26); 2]);
        for line in ["decrypt lower", "rekey lower"] {
            shell.unchanged_by(|| shell.run(line)).fails(1, &["Copy of something", "check --repair"]);
        }
        assert!(shell.run("decrypt lower --force").stderr.contains("old key: Copy of something"));
        assert!(shell.path("lower/cryptfs.damaged/old-key-1/cryptfs.toml").exists());
    });
}

#[test]
fn a_removed_member_is_shut_out_and_the_others_stay_in_once_they_accept_the_new_key() {
    as_root(|shell| {
        imported(shell, small);
        shell.program("ssh-keygen -q -t ed25519 -f ann -N").arg("").succeeds();
        shell.write("bob", "the passphrase of somebody who leaves");
        shell.ok("key add lower --label ann --recipient ann.pub");
        shell.ok(&format!("key add lower --label bob --new-passphrase-file bob {NEW}"));
        let as_ann = |line: &str| {
            Outcome::of(
                shell.command(&format!("{line} --identity ann")).env("XDG_STATE_HOME", shell.path("anns")),
            )
        };
        assert_eq!(as_ann("cat lower twin").quiet_success(), SECRET);
        shell.program("cp lower/cryptfs.toml old.toml").succeeds();
        shell.ok("key remove lower --label bob");

        // Bob puts the old header back, so as to get the next key too.
        shell.program("cp lower/cryptfs.toml good.toml").succeeds();
        shell.program("cp old.toml lower/cryptfs.toml").succeeds();
        let refused = shell.unchanged_by(|| shell.run("rekey lower"));
        assert!(refused.code == Some(1) && refused.stderr.contains("bob"), "{refused:#?}");
        shell.program("cp good.toml lower/cryptfs.toml").succeeds();

        let said = shell.ok("rekey lower");
        let fingerprint = said.split("fingerprint is ").nth(1).unwrap().split('.').next().unwrap();
        shell.run("cat lower twin --passphrase-file bob").fails(12, &[]);
        assert_ne!(shell.run("cat lower twin --header old.toml --passphrase-file bob").code, Some(0));
        as_ann("cat lower twin").fails(1, &["--accept-key", fingerprint]);
        assert_eq!(as_ann(&format!("cat lower twin --accept-key {fingerprint}")).quiet_success(), SECRET);
        shell.program("cp old.toml lower/cryptfs.toml").succeeds();
        assert_eq!(as_ann("ls lower").code, Some(1));
    });
}

#[test]
fn a_slot_that_was_put_back_is_still_doubted_after_another_members_rekey() {
    as_root(|shell| {
        imported(shell, small);
        shell.write("bob", "the passphrase of somebody who leaves");
        shell.ok(&format!("key add lower --label bob --new-passphrase-file bob {NEW}"));
        shell.program("cp -a lower before").succeeds();
        shell.ok("key remove lower --label bob");
        shell.program("cp before/cryptfs.toml lower").succeeds();
        assert!(shell.run("check lower").stderr.contains("different slots"));

        let elsewhere = |state: &str, line: &str| {
            Outcome::of(shell.command(line).env("XDG_STATE_HOME", shell.path(state)))
        };
        let said = elsewhere("cys", "rekey lower").quiet_success();
        let fingerprint = said.split("fingerprint is ").nth(1).unwrap().split('.').next().unwrap();
        shell.run(&format!("ls lower --accept-key {fingerprint}")).warns(&["bob", "is back"]);
        assert_eq!(shell.unchanged_by(|| shell.run("rekey lower")).code, Some(1));

        // Even a newcomer hears of an old header that is put back with its files.
        shell.program("cp -a before/. lower").succeeds();
        elsewhere("newcomers", "key list lower --verify").warns(&["only some"]);
    });
}
