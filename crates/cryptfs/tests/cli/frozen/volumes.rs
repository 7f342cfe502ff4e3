//! The frozen volume of each cipher.

use std::fs;

use test_support::Shell;

use super::with_each_volume;
use crate::keys::plugin;
use crate::offline::sample::{Snapshot, assert_same, snapshot, through_mount, without_root};

/// A flag that unlocks, for each slot in the header's order.
const SLOTS: [&str; 10] = [
    "--passphrase-file keys/passphrase",
    "--passphrase-file keys/accents",
    "--key-file keys/file",
    "--key-file keys/file-too --passphrase-file keys/accents",
    "--identity keys/age",
    "--identity keys/age-pq",
    "--identity keys/ssh-ed25519",
    "--identity keys/ssh-rsa",
    "--identity keys/token",
    "--identity keys/share-age --key-file keys/share-file",
];
const OTHER_SHARES: &str = "--key-file keys/share-file --passphrase-file keys/share-passphrase";
const PIN: &str = "1998\n";

fn assert_every_slot_opens(shell: &Shell) {
    for flags in SLOTS.iter().chain([&OTHER_SHARES]) {
        assert_eq!(
            plugin::run(shell, &format!("cat volume merged/report.txt {flags}"), PIN).quiet_success(),
            "ours\n"
        );
    }
}

#[track_caller]
fn assert_is_clear(shell: &Shell, found: Snapshot) {
    assert_same(&without_root(found), &without_root(snapshot(shell.path("clear"))));
}

#[test]
fn it_shows_whole_through_a_mount_and_without_one() {
    with_each_volume(|shell| {
        shell.run("mount volume view").warns(&["retired key", "arrived late"]);
        assert_is_clear(shell, snapshot(shell.path("view")));
        shell.ok("unmount view");
        shell.run("export volume copy").fails(1, &["retired key", "arrived late"]);
        assert_is_clear(shell, snapshot(shell.path("copy")));
        let checked = shell.run("check volume");
        checked.fails(1, &["holds 1 file under a retired key\n"]);
        assert!(checked.stdout.contains(": 0 faults"));
    });
}

#[test]
fn every_slot_opens_it_and_so_does_the_recovery_key_alone() {
    with_each_volume(|shell| {
        plugin::install(shell);
        assert_eq!(shell.read("volume/cryptfs.toml").matches("[[slot]]").count(), SLOTS.len());
        assert_every_slot_opens(shell);
        assert_eq!(shell.ok("key show-recovery volume"), shell.read("keys/recovery"));
        for header in ["volume/cryptfs.toml", "volume/cryptfs.toml.spare"] {
            fs::remove_file(shell.path(header)).unwrap();
        }
        shell.ok("export volume copy --recovery-key --passphrase-file keys/recovery");
        assert_is_clear(shell, snapshot(shell.path("copy")));
    });
}

#[test]
fn it_takes_new_files_its_late_one_and_a_new_key() {
    with_each_volume(|shell| {
        plugin::install(shell);
        shell.ok("import volume --retired");
        shell.ok("mount volume view");
        shell.write("view/merged/new", "new");
        shell.ok("unmount view");
        // This needs every slot's sealed recipient.
        let rekeyed = plugin::run(shell, "rekey volume --passphrase-file keys/passphrase", PIN);
        assert_eq!(rekeyed.code, Some(0), "{rekeyed:#?}");
        assert_every_slot_opens(shell);
        shell.ok("export volume copy");
        assert_eq!(shell.read("copy/arrived late"), shell.read("late/arrived late"));
        assert_eq!(shell.read("copy/merged/new"), "new");
        assert_eq!(shell.read("copy/sizes/9000"), shell.read("clear/sizes/9000"));
    });
}

#[test]
fn what_a_crash_left_under_a_further_key_reads_as_it_did() {
    with_each_volume(|shell| {
        let found = through_mount(shell, "volume --name crashed");
        assert_same(&without_root(found), &without_root(snapshot(shell.path("crashed"))));
    });
}

#[test]
fn the_records_of_its_user_still_catch_the_old_header() {
    with_each_volume(|shell| {
        for header in ["volume/cryptfs.toml", "volume/cryptfs.toml.spare"] {
            shell.write(header, shell.read("first-header.toml"));
        }
        shell.run("ls volume").fails(1, &["older"]);
    });
}
