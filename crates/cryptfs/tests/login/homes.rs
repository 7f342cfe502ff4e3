//! A login never works in the bare folder of a listed volume, least of all in a home folder.

use std::fs;

use test_support::{Daemon, Run};

use crate::machine::{Machine, PASSWORD, USER, VAULT, run};
use crate::terminal::SuSession;

const HOME: &str = "[[volume]]\ndir = '~'\n";

fn with_home(machine: &Machine, list: &str) {
    machine.user.run(|| machine.sandbox.volume(machine.home("")));
    machine.administrators_list(list);
}

fn log_in_by_key(machine: &Machine) {
    machine.pamtester(&format!("login {USER} open_session"), &[]).is_quiet();
}

#[track_caller]
fn assert_refuses_saves(machine: &Machine, view: &str) {
    let folder = machine.home(view);
    assert!(
        machine
            .user
            .run(|| fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("late"), "")))
            .is_err()
    );
}

#[test]
fn a_login_by_key_gets_a_locked_home_that_unlock_opens_and_the_logout_locks() {
    run(|machine| {
        with_home(machine, HOME);
        log_in_by_key(machine);
        machine.assert_locked("");
        assert_refuses_saves(machine, "");
        assert!(machine.status("")["format"].is_null());

        machine.cryptfs("unlock", &machine.home(""), &["a wrong passphrase"]).fails();
        machine.assert_locked("");
        machine.cryptfs("unlock", &machine.home(""), &[PASSWORD]).passes();
        machine.assert_open("");
        assert_eq!(machine.status("")["format"], "cryptfs");
        machine.log_out();
        machine.assert_locked("");
        machine.cryptfs("unmount", &machine.home(""), &[]).passes();
        machine.cryptfs("check", &machine.home(""), &[PASSWORD]).passes();
    });
}

#[test]
fn a_home_whose_daemon_has_died_stays_covered_through_a_wrong_password() {
    run(|machine| {
        with_home(machine, HOME);
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("");
        machine.pamtester(&format!("bare {USER} chauthtok"), &["another password"; 2]).passes();
        for by_key in [true, false] {
            Daemon::new(machine.status("")["pid"].as_i64().unwrap() as i32).kill();
            if by_key {
                log_in_by_key(machine);
            } else {
                machine.log_in("another password").tells(&["does not open", "`cryptfs unlock /"]);
            }
            machine.assert_locked("");
        }
        machine.cryptfs("unlock", &machine.home(""), &[PASSWORD]).passes();
        machine.assert_open("");
    });
}

#[test]
fn a_slip_in_the_list_or_a_lost_header_still_leaves_the_home_locked() {
    run(|machine| {
        with_home(machine, "");
        for list in ["[[volume]\ndir = '~'\n", "[[volume]]\ndir = '~'\nidle = 'soon'\n"] {
            machine.administrators_list(list);
            machine.log_in(PASSWORD).tells(&["cannot use /etc/cryptfs/login"]);
            machine.assert_locked("");
            machine.cryptfs("unmount", &machine.home(""), &[]).passes();
        }
        machine.administrators_list(HOME);
        for name in ["cryptfs.toml", "cryptfs.toml.spare"] {
            fs::write(machine.home(name), "damaged").unwrap();
        }
        machine.log_in(PASSWORD).tells(&[machine.home("cryptfs.toml").to_str().unwrap()]);
        machine.assert_locked("");
    });
}

#[test]
fn a_home_that_is_no_volume_yet_stays_usable() {
    run(|machine| {
        machine.administrators_list(HOME);
        machine.log_in(PASSWORD).tells(&["error"]);
        machine.user.run(|| fs::write(machine.home("note"), "text").unwrap());
    });
}

#[test]
fn a_listed_view_is_mounted_despite_files_and_programs_in_it() {
    run(|machine| {
        let volume = machine.user.run(|| machine.sandbox.volume("stored"));
        machine
            .administrators_list(&format!("[[volume]]\ndir = '{}'\nview = '~'\n", volume.lower().display()));
        let mut sleeper = machine.user.run(|| {
            fs::write(machine.home(".bash_history"), "clear text").unwrap();
            machine.sandbox.command("sleep").arg("600").current_dir(machine.home("")).spawn().unwrap()
        });
        machine.log_in(PASSWORD).tells(&["hides unencrypted files", "cryptfs adopt", "sleep (pid"]);
        machine.assert_open("");
        sleeper.kill().and_then(|()| sleeper.wait()).unwrap();
    });
}

#[test]
fn a_view_whose_storage_is_away_refuses_saves() {
    run(|machine| {
        machine.list(VAULT);
        machine.log_in(PASSWORD).tells(&["Vault"]);
        assert_refuses_saves(machine, "Clear");
    });
}

#[test]
fn mount_takes_the_place_of_a_view_that_never_had_a_key() {
    run(|machine| {
        with_home(machine, HOME);
        log_in_by_key(machine);
        machine.cryptfs("mount", &machine.home(""), &["a wrong passphrase"]).fails();
        machine.assert_locked("");
        machine.cryptfs("mount", &machine.home(""), &[PASSWORD]).passes();
        machine.assert_open("");
        machine.log_out();
        machine.assert_locked("");
    });
}

#[test]
fn mount_without_a_view_takes_the_listed_one() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.cryptfs("mount", &machine.home("Vault"), &[PASSWORD]).passes();
        machine.assert_open("Clear");
    });
}

#[test]
fn the_first_unlock_refuses_another_volumes_header() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
        machine.log_out();
        machine.cryptfs("unmount", &machine.home("Clear"), &[]).passes();
        let forged = machine.user.run(|| machine.sandbox.volume("forged"));
        for name in ["cryptfs.toml", "cryptfs.toml.spare"] {
            fs::write(machine.home("Vault").join(name), fs::read(forged.lower().join(name)).unwrap())
                .unwrap();
        }
        log_in_by_key(machine);
        let refused = machine.cryptfs("unlock", &machine.home("Clear"), &[PASSWORD]);
        assert!(!refused.success && refused.text.contains("--accept-key"), "{refused:?}");
        machine.assert_locked("Clear");
    });
}

#[test]
fn locking_before_sleep_spares_a_home_in_use_and_nothing_else() {
    run(|machine| {
        let unit = include_str!("../../../../dist/systemd/system/cryptfs-lock-before-sleep.service");
        let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=cryptfs ")).unwrap();
        let before_sleep = || machine.sandbox.cryptfs().args(line.split(' ')).succeeds();
        with_home(machine, HOME);
        let mut desktop = SuSession::open(machine, &["-", USER]);
        let other = machine.user.run(|| machine.sandbox.volume("other").mount(""));
        before_sleep();
        assert_eq!(desktop.run("echo alive > note; cat note"), "alive");
        machine.assert_locked(other.to_str().unwrap());
        machine.user.run(|| drop(other));

        machine.log_in(PASSWORD).is_quiet();
        desktop.close();
        before_sleep();
        machine.assert_locked("");
    });
}
