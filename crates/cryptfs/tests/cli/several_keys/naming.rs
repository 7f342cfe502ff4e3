//! Making, choosing and recovering keys.

use std::fs;

use test_support::{MOUNT_NEW, as_root};

use super::{add_key, add_key_with_notes, copies, lose_header};

#[test]
fn a_key_joins_other_keys_and_nothing_else() {
    as_root(|shell| {
        let init = "init --kdf-cost low lower --name";
        assert!(shell.ok(&format!("{init} work")).contains("--name work"));
        assert!(copies(shell, "work").iter().all(|copy| copy.exists()));
        shell.refuses(&format!("{init} work"), &["already a volume", "cryptfs.work.toml"]);
        shell.refuses("init lower --header outside", &["already a volume"]);
        add_key_with_notes(shell, "", 1);
        shell.write("lower/.syncthing.arriving.tmp", "");
        add_key_with_notes(shell, "home", 1);
        assert_eq!(shell.ok("mount --init lower lower --name home"), "");
        assert_eq!(shell.read("lower/0"), "home");
        shell.refuses(&format!("{init} third"), &["covered"]);
        shell.ok("unmount lower");

        shell.write("lower/letter", "clear");
        shell.refuses(&format!("{init} third"), &["not empty", "letter"]);
        let mounted = shell.run("mount lower view --name work");
        mounted.warns(&["unencrypted files: letter\n"]);

        for (number, options) in ["", "-plaintextnames"].into_iter().enumerate() {
            shell.sandbox.gocryptfs_volume(shell.path(number.to_string()), options);
            for command in ["init", "mount", "mount --init", "check"] {
                shell.refuses(&format!("{command} {number} --name work"), &["gocryptfs volume", "--name"]);
            }
        }
    });
}

#[test]
fn a_wrong_or_absent_name_gets_a_list_of_the_right_ones() {
    as_root(|shell| {
        add_key(shell, "work", |_| {});
        add_key(shell, "home", |_| {});
        shell.refuses("mount lower view", &["only named keys: home, work", "--name"]);
        add_key_with_notes(shell, "third", 1);
        fs::remove_file(&copies(shell, "home")[0]).unwrap();
        for command in ["mount", "check"] {
            shell.refuses(&format!("{command} lower"), &["home, third, work", "--name"]);
            shell.refuses(
                &format!("{command} lower --name wrok"),
                &["no key named wrok", "home, third, work"],
            );
        }
    });
}

#[test]
fn a_lost_header_is_not_covered_up_by_a_new_key() {
    as_root(|shell| {
        add_key_with_notes(shell, "", 1);
        add_key(shell, "idle", |_| {});
        add_key_with_notes(shell, "work", 1);
        lose_header(shell, "");
        shell.refuses(MOUNT_NEW, &["cryptfs.toml is missing", "idle, work", "--recovery-key"]);
        shell.refuses("init lower", &["already a volume", "--name"]);
        lose_header(shell, "work");
        shell
            .refuses("mount --init lower view --name work", &["cryptfs.work.toml is missing", "init --name"]);
        shell.ok("init --kdf-cost low lower --name work");
    });
}

#[test]
fn a_recovery_key_finds_its_own_files_with_or_without_name_and_header() {
    as_root(|shell| {
        let first = add_key_with_notes(shell, "", 3);
        let idle = add_key(shell, "idle", |_| {});
        let work = add_key_with_notes(shell, "work", 1);
        let recover =
            |flag: &str, key: &str| shell.run_with(&format!("mount lower view --recovery-key {flag}"), key);
        let shows = |flag: &str, key: &str| {
            recover(flag, key).quiet_success();
            let note = fs::read_to_string(shell.path("view/0")).ok();
            shell.ok("unmount view");
            note
        };
        assert_eq!(shows("", &idle), None);
        recover("--name work", &first).fails(12, &["recovery key of", "lower/cryptfs.toml", "--name"]);
        for _ in ["with the header", "without it"] {
            assert_eq!([shows("", &work), shows("--name work", &work)], [0, 1].map(|_| Some("work".into())));
            copies(shell, "work").iter().for_each(|copy| drop(fs::remove_file(copy)));
        }
        let stranger = shell.run("init other --kdf-cost low");
        for flag in ["", "--name work"] {
            recover(flag, stranger.recovery_key()).fails(12, &["not the recovery key"]);
        }
    });
}

#[test]
fn a_copy_of_a_header_opens_its_empty_volume_among_the_files_of_others() {
    as_root(|shell| {
        add_key_with_notes(shell, "", 1);
        add_key(shell, "idle", |_| {});
        fs::copy(&copies(shell, "idle")[0], shell.path("copy")).unwrap();
        shell.ok("mount lower view --header copy");
        assert_eq!(fs::read_dir(shell.path("view")).unwrap().count(), 0);
    });
}
