//! Telling which format a folder holds, and keeping new volumes off it.

use std::fs;

use test_support::{MOUNT_NEW, Run, as_root};

use super::{CONFIG, KINDS, MOUNT, assert_writable, empty, make, master_key, samples, with_gocryptfs};
use crate::check::fixture::put;

#[test]
fn no_new_volume_lands_on_one_with_or_without_its_config() {
    as_root(|shell| {
        shell.ok("init other --kdf-cost low --header native");
        for options in KINDS {
            make(shell, "lower", options, samples);
            shell.refuses("init lower", &["already a volume"]);
            shell.refuses("init lower --header new", &["already a volume"]);
            shell.refuses("mount --init lower view --header new", &["gocryptfs", "missing"]);
            shell
                .unchanged_by(|| shell.run("mount lower view --header native"))
                .fails(1, &["does not belong"]);
            assert_writable(shell, shell.run(MOUNT_NEW));
            assert_eq!(shell.read("view/note"), "text");
            shell.ok("unmount view");

            fs::remove_file(shell.path(CONFIG)).unwrap();
            shell.refuses("init lower", &[]);
            for line in [MOUNT, MOUNT_NEW, "check lower"] {
                shell.refuses(line, &["gocryptfs.conf is missing", "--header", "master key"]);
            }
        }
    });
}

#[test]
fn a_users_file_is_not_taken_for_a_header() {
    as_root(|shell| {
        shell.ok("init native --kdf-cost low");
        let header = shell.read("native/cryptfs.toml");
        let (_, volume) = make(shell, "lower", "-plaintextnames", |view| {
            for name in [
                "cryptfs.toml",
                "cryptfs.toml.spare",
                "gocryptfs.diriv",
                ".gocryptfs.reverse.conf",
                ".sync/a",
            ] {
                put(view, name, &header);
            }
        });
        assert_writable(shell, shell.run(MOUNT));
        assert_eq!(shell.read("view/cryptfs.toml"), header);
        shell.ok("unmount view");
        assert!(shell.ok("check lower").starts_with("Checked 5 files"));

        fs::remove_file(shell.path(CONFIG)).unwrap();
        assert_writable(shell, shell.run_with("mount lower view --recovery-key", master_key(&volume)));
        assert_eq!(shell.read("view/cryptfs.toml"), header);
    });
}

#[test]
fn of_two_sound_headers_one_must_be_named() {
    as_root(|shell| {
        shell.ok("init native --kdf-cost low");
        make(shell, "lower", "", samples);
        fs::copy(shell.path("native/cryptfs.toml"), shell.path("lower/cryptfs.toml")).unwrap();
        shell.refuses(MOUNT, &["both", "--header"]);
        assert_writable(shell, shell.run("mount lower view --header lower/gocryptfs.conf"));
        assert_eq!(shell.read("view/note"), "text");
        shell.ok("unmount view");

        shell.write("native/gocryptfs.conf", "no config");
        shell.ok("mount native view");
        assert_eq!(shell.status("view")["format"], "cryptfs");
    });
}

#[test]
fn the_folder_above_a_volume_is_none() {
    as_root(|shell| {
        make(shell, "above/lower", "-plaintextnames", samples);
        shell.refuses("mount above view --recovery-key", &["no volume"]);
    });
}

#[test]
fn a_root_without_its_iv_is_not_mounted() {
    as_root(|shell| {
        empty(shell, "lower", "");
        shell.write("lower/gocryptfs.diriv", [0; 16]);
        shell.refuses(MOUNT, &["gocryptfs.diriv", "backup"]);
        fs::remove_file(shell.path("lower/gocryptfs.diriv")).unwrap();
        shell.refuses(MOUNT, &["gocryptfs.diriv", "backup"]);
    });
}

#[test]
fn a_reverse_folder_is_refused_and_a_copy_of_its_view_is_a_volume() {
    as_root(|shell| {
        shell.write("clear/folder/note", "text");
        shell.write(format!("clear/{}", super::long_name()), "long");
        shell.sandbox.gocryptfs_volume(shell.path("clear"), "-reverse");
        for line in
            ["mount clear view", "mount clear view --header clear/.gocryptfs.reverse.conf", "check clear"]
        {
            shell.refuses(line, &["reverse mode"]);
        }
        with_gocryptfs(shell, "-reverse clear", |_| shell.program("cp -r theirs lower").succeeds());

        assert!(shell.ok("check lower").starts_with("Checked 2 files"));
        assert_writable(shell, shell.run(MOUNT));
        assert_eq!(shell.read("view/folder/note"), "text");
    });
}
