//! `rekey --remove`.

use test_support::{PASSPHRASE, Shell, as_root};

use super::copying::imported;
use super::sample::*;
use super::undo::kill_at;
use crate::prompts::PtyCommand;

fn team(shell: &Shell) {
    imported(shell, small);
    for name in ["ann", "bob"] {
        shell.write(name, format!("the passphrase of {name}"));
        shell.ok(&format!("key add lower --label {name} --new-passphrase-file {name} {NEW}"));
    }
}

fn opens_for(shell: &Shell, name: &str) -> bool {
    shell.run(&format!("cat lower twin --passphrase-file {name}")).stdout == SECRET
}

#[test]
fn the_slots_go_with_the_old_key_and_refusals_change_nothing() {
    as_root(|shell| {
        team(shell);
        shell.refuses("rekey lower --remove ann --remove eve", &["no slot \"eve\"", "\"bob\""]);
        shell.refuses("rekey lower --remove ann --remove bob --remove passphrase --yes", &["last slot"]);
        shell.refuses("rekey lower --remove bob --passphrase-file bob", &["\"bob\"", "--yes"]);
        shell.write("lower/cryptfs.damaged/kept", "an original");
        shell.refuses("rekey lower --remove bob --passphrase-file ann", &["cryptfs.damaged"]);
        std::fs::remove_dir_all(shell.path("lower/cryptfs.damaged")).unwrap();

        let old = shell.read("lower/cryptfs.toml");
        assert!(shell.ok("rekey lower --remove ann --remove bob").contains("removed"));
        assert!(!opens_for(shell, "ann") && !opens_for(shell, "bob"));
        assert_eq!(shell.ok("cat lower twin"), SECRET);
        shell.write("lower/cryptfs.toml", old);
        assert!(!opens_for(shell, "bob"));
    });
}

#[test]
fn the_slot_that_has_opened_goes_only_after_a_yes() {
    as_root(|shell| {
        team(shell);
        let asked = || {
            PtyCommand::start(shell, "rekey lower --remove passphrase").answer("Passphrase for", PASSPHRASE)
        };
        assert_eq!(shell.unchanged_by(|| asked().answer("[y/N]", "").finish()).code, Some(1));
        assert_eq!(asked().answer("[y/N]", "y").finish().code, Some(0));
        shell.run("ls lower").fails(12, &[]);
        shell.ok("rekey lower --remove bob --passphrase-file bob --yes");
        assert!(opens_for(shell, "ann") && !opens_for(shell, "bob"));
    });
}

#[test]
fn the_same_command_finishes_it_and_an_undo_brings_the_slot_back() {
    as_root(|shell| {
        team(shell);
        let line = "rekey lower --remove bob --passphrase-file bob --yes";
        let killed = kill_at(shell, "syncfs", 3, line);
        shell.run_with("rekey lower --undo --recovery-key --yes", killed.recovery_key()).quiet_success();
        assert_eq!(shell.ok("cat lower twin --passphrase-file bob"), SECRET);

        kill_at(shell, "syncfs", 3, "rekey lower --remove bob");
        shell.refuses("rekey lower --remove ann", &["\"ann\"", "already", "--undo"]);
        shell.ok("rekey lower --remove bob");
        assert!(opens_for(shell, "ann") && !opens_for(shell, "bob"));
    });
}

#[test]
fn a_plain_rekey_finishes_a_removal_that_was_killed_before_its_header() {
    as_root(|shell| {
        team(shell);
        kill_at(shell, "fsync", 1, "rekey lower --remove bob");
        assert!(
            shell.read("lower/cryptfs.toml").contains("bob") && shell.path("lower/cryptfs.moving").exists()
        );
        assert!(shell.ok("rekey lower").contains("These slots are removed"));
        assert!(opens_for(shell, "ann") && !opens_for(shell, "bob"));
    });
}

#[test]
fn a_marker_that_comes_back_lets_nobody_in_unasked() {
    as_root(|shell| {
        team(shell);
        kill_at(shell, "syncfs", 3, "rekey lower --remove bob");
        let marker = std::fs::read(shell.path("lower/cryptfs.moving")).unwrap();
        shell.ok("rekey lower");
        shell.write("lower/cryptfs.moving", marker);
        shell.unchanged_by(|| shell.run("rekey lower --undo")).fails(1, &["lets \"bob\" back", "--yes"]);
        shell.ok("rekey lower");
        assert!(opens_for(shell, "ann") && !opens_for(shell, "bob"));
    });
}

#[test]
fn an_undone_encrypt_asks_and_writes_no_clear_text_into_a_synced_folder() {
    as_root(|shell| {
        shell.write("sync/dir/note", SECRET);
        kill_at(shell, "syncfs", 2, "encrypt sync/dir --kdf-cost low");
        let typed = PtyCommand::start(shell, "encrypt sync/dir --undo")
            .answer("Passphrase", test_support::PASSPHRASE);
        typed.answer("as clear text", "n").finish().fails(1, &["nothing was undone"]);
        shell.write("sync/.stfolder/id", "");
        shell.unchanged_by(|| shell.run("encrypt sync/dir --undo")).fails(1, &["Syncthing"]);
        shell.ok("encrypt sync/dir --undo --force");
        assert_eq!(shell.read("sync/dir/note"), SECRET);
    });
}
