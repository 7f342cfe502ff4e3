//! `cryptfs DIR VIEW -o OPTIONS`, called directly.

use std::fs;

use test_support::{as_both, as_root};

use crate::machine::{passphrase_option, prepare};

#[test]
fn a_mistyped_command_is_no_folder() {
    as_root(|shell| {
        prepare(shell);
        fs::create_dir(shell.path("stauts")).unwrap();
        for (line, meant) in [
            ("mont lower view", "'mount'"),
            ("mont lower view -o ro", "'mount'"),
            ("mont ./lower -o ro", "'mount'"),
            ("stauts view", "'status'"),
        ] {
            let said = shell.unchanged_by(|| shell.run(line));
            assert!(said.code == Some(2) && said.stderr.contains(meant), "{line}: {said:#?}");
        }
    });
}

#[test]
fn a_command_wins_over_a_folder_of_its_name() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low mount");
        shell.ok("init --kdf-cost low lower");
        shell.ok("mount lower -o ro");
        assert!(shell.is_mounted("lower"));
        shell.ok("./mount view -o ro");
        assert!(shell.is_mounted("view"));
    });
}

#[test]
fn the_suid_and_dev_that_mount_fuse3_adds_count_for_nobody() {
    as_both(|shell| {
        prepare(shell);
        shell.ok("lower view -o rw,dev,suid");
        assert_eq!(shell.status("view")["options"], serde_json::json!(["rw", "nosuid", "nodev"]));
    });
}

#[test]
fn the_later_of_two_values_counts() {
    as_root(|shell| {
        prepare(shell);
        let options = format!("passphrase_file=missing,force,,force -o {}", passphrase_option(shell));
        shell.run_with(&format!("lower view -o {options}"), "").quiet_success();
    });
}

#[test]
fn bad_options_are_explained_and_no_value_is_shown() {
    as_root(|shell| {
        prepare(shell);
        for (options, words) in [
            ("password=hunter2", "\"password\" is not supported"),
            ("ro=hunter2", "\"ro\" is not supported"),
            ("header", "header=VALUE"),
            ("header=\"hunter2,ro", "not closed"),
            ("passfile=hunter2 -s", "passphrase-file=FILE"),
            ("masterkey=hunter2 -s", "--recovery-key"),
        ] {
            let said = shell.unchanged_by(|| shell.run(&format!("lower view -o {options}")));
            said.fails(2, &[words]);
            assert!(!said.stderr.contains("hunter2"));
        }
        shell.refuses("./missing view -o rw", &["no volume"]);
        shell.refuses("lower view -o setuid=no-such-user", &["no user named"]);
        shell.as_user(|shell| shell.refuses("./lower view -o setuid=root", &["only root"]));
    });
}
