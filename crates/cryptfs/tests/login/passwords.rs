//! Volumes follow the login password, or the person is told that they have not.

use std::fs;

use test_support::require_tool;

use crate::machine::{Machine, PASSWORD, USER, VAULT, run};
use crate::outcome::PamOutcome;

const NEW: &str = "a newer password, also for tests";
const THIRD: &str = "the third password of the day";

/// The user runs the real, setuid `passwd`.
fn passwd(machine: &Machine, old: &str, new: &str) -> PamOutcome {
    let program = require_tool("passwd");
    machine.user.run(|| PamOutcome::of(&mut machine.sandbox.command(program), &[old, new, new]))
}

fn root_sets(machine: &Machine, new: &str) -> PamOutcome {
    machine.pamtester(&format!("passwd {USER} chauthtok"), &[new, new])
}

#[test]
fn a_volume_follows_whether_it_is_unmounted_open_or_locked() {
    run(|machine| {
        machine.with_vault(VAULT);
        passwd(machine, PASSWORD, NEW).is_quiet();
        machine.log_in(NEW).is_quiet();
        machine.assert_open("Clear");
        passwd(machine, NEW, THIRD).is_quiet();
        machine.assert_open("Clear");
        machine.log_out();
        passwd(machine, THIRD, NEW).is_quiet();
        machine.assert_locked("Clear");
        machine.log_in(NEW).is_quiet();
        machine.assert_open("Clear");
        for former in [PASSWORD, THIRD] {
            let check = machine.cryptfs("check", &machine.home("Vault"), &[former]);
            assert!(check.text.contains("wrong passphrase"), "{check:?}");
        }
    });
}

#[test]
fn a_home_folder_follows_under_its_own_view() {
    run(|machine| {
        machine.user.run(|| machine.sandbox.volume(machine.home("")));
        machine.administrators_list("[[volume]]\ndir = '~'\n");
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("");
        passwd(machine, PASSWORD, NEW).is_quiet();
        machine.log_out();
        passwd(machine, NEW, THIRD).is_quiet();
        machine.log_in(THIRD).is_quiet();
        machine.assert_open("");
        machine.cryptfs("unmount", &machine.home(""), &[]).passes();
        machine.cryptfs("check", &machine.home(""), &[THIRD]).passes();
    });
}

#[test]
fn an_expired_password_is_changed_on_the_way_in() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine
            .pamtester(&format!("login {USER} authenticate chauthtok open_session"), &[PASSWORD, NEW, NEW])
            .is_quiet();
        machine.assert_open("Clear");
        machine.cryptfs("check", &machine.home("Vault"), &[NEW]).passes();
    });
}

#[test]
fn after_a_reset_by_root_the_advice_brings_the_volume_back_in_step() {
    run(|machine| {
        machine.with_vault(VAULT);
        root_sets(machine, NEW).tells(&[
            "Vault keeps its old passphrase",
            "not asked for",
            "`cryptfs passwd`",
        ]);
        machine.log_in(NEW).tells(&["the login password does not open", "`cryptfs passwd`"]);
        machine.assert_locked("Clear");
        machine.log_out();
        passwd(machine, NEW, THIRD).tells(&["keeps its old passphrase: the old password does not open it"]);

        machine.cryptfs("passwd --kdf-cost low", &machine.home("Vault"), &[PASSWORD, THIRD]).passes();
        passwd(machine, THIRD, NEW).is_quiet();
        root_sets(machine, NEW).is_quiet();
        machine.log_in(NEW).is_quiet();
        machine.assert_open("Clear");

        machine.log_out();
        root_sets(machine, THIRD).passes();
        machine.log_in(THIRD).tells(&["the login password does not open"]);
    });
}

#[test]
fn volumes_that_cannot_follow_are_named_and_the_others_do() {
    run(|machine| {
        machine.user.run(|| machine.sandbox.gocryptfs_volume(machine.home("Old"), ""));
        machine.with_vault(&format!("[[volume]]\ndir = '~/Old'\n[[volume]]\ndir = '~/Gone'\n{VAULT}"));
        passwd(machine, PASSWORD, "too short").tells(&[
            "Old keeps its old passphrase",
            "`cryptfs passwd`",
            "Gone may keep its old passphrase",
            "fewer than 16 characters",
        ]);
        machine.cryptfs("check", &machine.home("Vault"), &["too short"]).passes();
        passwd(machine, "too short", "with an \x1b in it")
            .tells(&["Vault keeps its old", "control character"]);
        machine.list("[");
        root_sets(machine, NEW).tells(&["your volumes keep their old passphrase"]);
    });
}

#[test]
fn a_change_that_is_refused_leaves_the_volume_alone() {
    run(|machine| {
        machine.with_vault(VAULT);
        let header = || fs::read(machine.home("Vault/cryptfs.toml")).unwrap();
        let before = header();
        // The module is reached even after `pam_unix` has refused.
        machine.service(
            "passwd",
            &format!("password required pam_unix.so nodelay\npassword optional {}\n", machine.module()),
        );
        passwd(machine, "a wrong password", NEW).fails();
        let mut command = machine.user.run(|| machine.sandbox.command(require_tool("passwd")));
        machine.user.run(|| PamOutcome::of(&mut command, &[PASSWORD, NEW, THIRD])).fails();
        machine.user.run(|| PamOutcome::of(&mut command, &[PASSWORD, "a", "a", "a", "a", "a", "a"])).fails();
        assert_eq!(header(), before);
    });
}
