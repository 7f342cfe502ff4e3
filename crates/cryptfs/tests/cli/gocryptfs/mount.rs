//! Mounting, `status` and the guards against a second writer.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use test_support::{Outcome, as_both, as_root, eventually};

use super::{KINDS, MOUNT, assert_writable, empty, make, samples, with_gocryptfs};
use crate::check::fixture::tree;

#[test]
fn each_kind_is_read_and_written_and_status_names_it() {
    as_root(|shell| {
        let ciphers = ["aes-256-gcm", "xchacha20-poly1305", "aes-256-siv", "aes-256-gcm"];
        for (options, cipher) in KINDS.into_iter().zip(ciphers) {
            make(shell, "lower", options, samples);
            let mut expected = with_gocryptfs(shell, "lower", tree);
            assert_writable(shell, shell.run(MOUNT));
            assert_eq!(tree(&shell.path("view")), expected);
            shell.write("view/folder/new", "ours");

            let status = shell.status("view");
            let told = json!([status["format"], status["cipher"], status["warnings"]]);
            assert_eq!(told, json!(["gocryptfs", cipher, []]));
            assert!(shell.ok("status").contains("format:  gocryptfs\n"));
            shell.ok("unmount view");
            expected.insert("folder/new".into(), "ours".into());
            assert_eq!(with_gocryptfs(shell, "lower", tree), expected);
        }
    });
}

#[test]
fn it_is_served_in_the_foreground_and_over_its_own_folder() {
    as_both(|shell| {
        make(shell, "lower", "", samples);
        let mount = shell.command("mount lower view --foreground").spawn().unwrap();
        eventually("it answers", || shell.run("status view").stdout.contains("gocryptfs"));
        shell.write("view/private-name", "text");
        shell.ok("unmount view");
        let Outcome { code, stderr: log, .. } = mount.wait_with_output().unwrap().into();
        assert!(code == Some(0) && log.matches("a crash").count() == 1 && !log.contains("private"), "{log}");

        // Nothing is at risk in a read-only view, so nothing is said.
        shell.ok("mount lower lower -o ro");
        assert_eq!(shell.read("lower/private-name"), "text");
        shell.ok("unmount lower");
    });
}

#[test]
fn there_is_one_daemon_whatever_config_is_named() {
    as_root(|shell| {
        empty(shell, "lower", "");
        fs::copy(shell.path(super::CONFIG), shell.path("copy")).unwrap();
        assert_writable(shell, shell.run(MOUNT));
        shell.refuses("mount lower second", &["already mounted"]);
        shell.unchanged_by(|| shell.run("mount lower second --header copy")).fails(1, &["already mounted"]);
    });
}

#[test]
fn what_gocryptfs_has_mounted_is_only_read() {
    as_root(|shell| {
        make(shell, "low,er", "", samples);
        with_gocryptfs(shell, "low,er", |_| {
            shell.run_with("mount low,er view", "").fails(1, &["gocryptfs has", "-o ro"]);
            shell.ok("mount low,er view -o ro");
            assert_eq!(shell.read("view/note"), "text");
            shell.ok("unmount view");
            shell.run("check low,er").warns(&["is mounted"]);
        });

        fs::rename(shell.path("low,er"), shell.path("lower")).unwrap();
        symlink("lower", shell.path("alias")).unwrap();
        with_gocryptfs(shell, "alias", |_| shell.refuses(MOUNT, &["gocryptfs has"]));
    });
}

#[test]
fn a_read_only_mount_by_gocryptfs_is_no_writer() {
    as_root(|shell| {
        make(shell, "lower", "", samples);
        with_gocryptfs(shell, "-ro lower", |_| {
            shell.ok("check lower");
            assert_writable(shell, shell.run(MOUNT));
        });
    });
}

#[test]
fn a_writable_view_says_if_names_are_not_encrypted() {
    as_root(|shell| {
        for (options, is_said) in [("", false), ("-plaintextnames", true)] {
            empty(shell, "lower", options);
            let mounted = shell.run(MOUNT);
            assert_eq!(mounted.stderr.contains("names are not encrypted"), is_said);
            assert_writable(shell, mounted);
            shell.ok("unmount view");
        }
    });
}

#[test]
fn strict_mode_and_repair_are_refused_before_the_prompt() {
    as_root(|shell| {
        empty(shell, "lower", "");
        shell.refuses("mount lower view -o strict", &["no strict mode"]);
        shell.refuses("check lower --strict", &["no strict mode"]);
        shell.refuses("check lower --repair", &["gocryptfs", "backup"]);
    });
}

#[test]
fn only_clear_files_are_warned_of() {
    as_root(|shell| {
        for options in ["", "-plaintextnames"] {
            let (fixture, _) = make(shell, "lower", options, samples);
            fs::copy(
                fixture.stored("note"),
                format!("{} (conflicted copy)", fixture.stored("note").display()),
            )
            .unwrap();
            for name in ["gocryptfs.conf.bak", ".stfolder/marker", ".DS_Store"] {
                shell.write(format!("lower/{name}"), "clear");
            }
            shell.ok("mount lower view -o ro");
            shell.ok("unmount view");
            shell.write("lower/my_holiday_photos_2024_final.zip", "clear");
            shell
                .run("mount lower view -o ro")
                .warns(&["unencrypted files: my_holiday_photos_2024_final.zip\n"]);
            assert_eq!(shell.status("view")["warnings"].as_array().unwrap().len(), 1);
            shell.ok("unmount view");
        }
    });
}
