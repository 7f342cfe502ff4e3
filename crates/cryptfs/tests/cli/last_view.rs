//! `mount DIR` without a view does not cover a volume that has had one.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use test_support::{MOUNT_NEW, Run, Shell, as_both, as_root, is_mounted};

#[track_caller]
fn assert_mounts_on(shell: &Shell, line: &str, view: &str) {
    let mounted = shell.run(line);
    assert!(mounted.code == Some(0) && shell.is_mounted(view), "{mounted:?}");
    shell.ok(&format!("unmount {view}"));
}

#[test]
fn it_takes_the_last_view_and_covers_only_on_purpose() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.ok("unmount view");
        let mounted = shell.run("mount lower");
        assert!(mounted.stderr.contains("view, as it was last time"), "{mounted:?}");
        assert!(shell.is_mounted("view") && !shell.is_mounted("lower"));
        shell.refuses("mount -q lower", &["already mounted"]);
        shell.ok("unmount view");

        assert_mounts_on(shell, "mount lower other", "other");
        shell.ok("run lower -- true");
        assert_eq!(shell.run_with("mount lower third", "wrong").code, Some(12));
        assert_eq!(shell.run("rekey lower").code, Some(0));
        assert_mounts_on(shell, "mount lower", "other");
        assert_mounts_on(shell, "mount lower lower", "lower");
        assert_mounts_on(shell, "mount lower", "lower");
    });
}

#[test]
fn the_view_follows_a_volume_that_has_moved_and_neither_a_copy_nor_a_new_one() {
    as_root(|shell| {
        assert_mounts_on(shell, MOUNT_NEW, "view");
        shell.program("cp -a lower backup").succeeds();
        assert_mounts_on(shell, "mount backup", "backup");
        assert_mounts_on(shell, "mount backup peek", "peek");
        fs::rename(shell.path("lower"), shell.path("moved")).unwrap();
        assert_mounts_on(shell, "mount moved", "view");
        assert_mounts_on(shell, "mount --init --kdf-cost low lower", "lower");

        fs::remove_dir_all(shell.path("moved")).unwrap();
        shell.ok("init --kdf-cost low moved");
        assert_mounts_on(shell, "mount moved", "moved");
    });
}

#[test]
fn a_gocryptfs_volume_keeps_its_view_through_a_move_and_a_migration_and_any_name_will_do() {
    as_root(|shell| {
        shell.sandbox.gocryptfs_volume(shell.path("first"), "");
        let view = shell.path(OsStr::from_bytes(b"vi\xffew"));
        shell.command("mount first").arg(&view).succeeds();
        for mut change in [shell.program("mv first lower"), shell.command("encrypt --kdf-cost low lower")] {
            shell.command("unmount").arg(&view).succeeds();
            change.succeeds();
            shell.command("mount lower").succeeds();
            assert!(is_mounted(&view));
        }
    });
}
