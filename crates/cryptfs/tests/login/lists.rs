//! What a list of volumes can say, and which lists are refused.

use std::fs::{self};
use std::os::unix::fs::{chown, symlink};

use rustix::fs::{CWD, FileType, Mode};
use test_support::{Run, chmod, eventually_eq};

use crate::machine::{PASSWORD, TEAM, VAULT, run};

#[test]
fn every_key_of_an_entry_reaches_the_mount() {
    run(|machine| {
        let header = machine.home("header.toml");
        machine.user.run(|| {
            machine.sandbox.volume(machine.home("Shared"));
            machine.sandbox.volume_with(machine.home("Shared"), &["--name", "work"]);
            machine.sandbox.volume_with(machine.home("-Bare"), &["--header", header.to_str().unwrap()]);
            machine.sandbox.gocryptfs_volume(machine.home("Old"), "");
        });
        machine.list(
            "[[volume]]\ndir = '~/Shared'\nview = '~/Work'\nname = 'work'\noptions = 'noexec,noatime'\n\
             [[volume]]\ndir = '~/Shared'\nview = '~/Main'\nexpire = '1s'\n\
             [[volume]]\ndir = '~/-Bare'\nheader = '~/header.toml'\n\
             [[volume]]\ndir = '~/Old'\nview = '~/Idle'\nidle = '1s'\n",
        );
        machine.log_in(PASSWORD).passes();
        for view in ["Main", "Idle"] {
            eventually_eq(|| machine.status(view)["state"].clone(), "locked".into());
        }
        machine.assert_open("-Bare");
        machine.assert_open("Work");
        let options = machine.status("Work")["options"].to_string();
        assert!(options.contains("noexec") && options.contains("noatime"), "{options}");
    });
}

#[test]
fn a_login_opens_only_what_open_was_told_to() {
    run(|machine| {
        let open = |line: &str| {
            machine.user.run(|| {
                let mut command = machine.sandbox.cryptfs();
                command.args(line.split(' ')).current_dir(machine.home("")).env("HOME", machine.home(""));
                command.stdin(fs::File::open(machine.sandbox.passphrase_file()).unwrap()).succeeds();
            })
        };
        open("open --init --kdf-cost low Vault Clear --login");
        open("open --init --kdf-cost low Other ByHand");
        open("close --all");
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
        assert!(machine.status("ByHand").is_null());
    });
}

#[test]
fn the_administrators_list_unlocks_the_home_folder_itself() {
    run(|machine| {
        machine.user.run(|| machine.sandbox.volume(machine.home("")));
        machine.administrators_list("[[volume]]\ndir = '~'\n");
        for _ in 0..2 {
            machine.log_in(PASSWORD).is_quiet();
            machine.log_in(PASSWORD).is_quiet();
            machine.log_out();
            machine.assert_open("");
            machine.log_out();
            machine.assert_locked("");
        }
        machine.log_in(PASSWORD).is_quiet();
        machine.list(VAULT);
        machine.log_in(PASSWORD).tells(&["login.toml is ignored"]);
    });
}

#[test]
fn a_view_may_not_hide_its_own_list() {
    run(|machine| {
        machine.user.run(|| machine.sandbox.volume(machine.home("")));
        machine.list("[[volume]]\ndir = '~'\n");
        machine.log_in(PASSWORD).tells(&["would hide the list", "/etc/cryptfs/login/www-data.toml"]);
        assert!(machine.status("").is_null());
    });
}

#[test]
fn a_bad_list_is_named_and_the_login_goes_on() {
    run(|machine| {
        machine.with_vault("");
        machine.log_in(PASSWORD).is_quiet();
        for (text, words) in [
            ("\n[[volume".into(), "line 2"),
            ("[[volume]]\nview = '/v'".into(), "missing field `dir`"),
            (format!("{VAULT}speed = 'high'"), "line 4: unknown field `speed`"),
            (format!("{VAULT}options = 'fast'"), "'fast'"),
            (format!("{VAULT}idle = 'soon'"), "'soon'"),
            (format!("{VAULT}name = '../x'"), "no name for a key"),
            ("[[volume]]\ndir = 'Vault'".into(), "neither / nor ~/"),
            (VAULT.repeat(9), "more than 8 volumes"),
            (format!("{VAULT}{}", "#".repeat(1 << 20)), "longer than 1048576 bytes"),
        ] {
            machine.list(&text);
            machine.log_in(PASSWORD).tells(&["login.toml", words, "hint"]);
        }

        let list = machine.home(".config/cryptfs/login.toml");
        machine.list(VAULT);
        chmod(&list, 0o666);
        machine.log_in(PASSWORD).tells(&["other users can change it"]);
        fs::remove_file(&list).unwrap();
        rustix::fs::mknodat(CWD, &list, FileType::Fifo, Mode::from_raw_mode(0o644), 0).unwrap();
        machine.log_in(PASSWORD).tells(&["it is not a file"]);
        assert!(machine.status("Clear").is_null());
    });
}

#[test]
fn a_volume_that_fails_does_not_stop_the_next() {
    run(|machine| {
        machine.with_vault(&format!("[[volume]]\ndir = \"~/Gone\\u001b[2J\"\n{VAULT}"));
        machine.log_in(PASSWORD).tells(&[r"Gone\u{1b}[2J"]);
        machine.assert_open("Clear");
    });
}

#[test]
fn the_list_is_read_with_the_users_rights_and_groups() {
    run(|machine| {
        machine.with_vault("");
        let (list, target) = (machine.home(".config/cryptfs/login.toml"), machine.sandbox.join("roots.toml"));
        fs::write(&target, VAULT).unwrap();
        chmod(&target, 0o640);
        fs::remove_file(&list).unwrap();
        symlink(&target, &list).unwrap();
        machine.log_in(PASSWORD).tells(&["Permission denied"]);
        assert!(machine.status("Clear").is_null());

        chown(&target, None, Some(TEAM)).unwrap();
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
    });
}
