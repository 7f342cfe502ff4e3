//! Views, mount options, and machines that lack something.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use test_support::{MOUNT_NEW, Outcome, Run, User, as_both, as_root, chmod};

#[test]
fn a_missing_view_is_made_private_and_works_when_mount_returns() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low lower");
        shell.ok("mount --scope user lower new/view");
        shell.write("new/view/note", "text");
        shell.ok("unmount new/view/");
        assert_eq!(fs::read_dir(shell.path("new/view")).unwrap().count(), 0);
        assert_eq!(fs::metadata(shell.path("new/view")).unwrap().permissions().mode() & 0o777, 0o400);

        symlink("new/view", shell.path("link")).unwrap();
        shell.ok("mount lower link");
        assert_eq!(shell.read("new/view/note"), "text");
        shell.ok("unmount link");
    });
}

#[test]
fn the_view_is_its_owners_from_the_first_call() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        chmod(shell.path("view"), 0o750);
        assert_eq!(fs::metadata(shell.path("lower")).unwrap().permissions().mode() & 0o777, 0o750);
    });
}

#[test]
fn unsuitable_views_are_refused() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.ok("init other --kdf-cost low");
        shell.write("full/.hidden", "");
        symlink("other", shell.path("link")).unwrap();
        symlink("loop", shell.path("loop")).unwrap();

        shell.refuses("mount other full", &["not empty"]);
        shell.refuses("mount --init new full --force", &["not empty"]);
        shell.refuses("mount other full/.hidden", &["Not a directory"]);
        shell.refuses("mount other other/view", &["inside the encrypted folder"]);
        shell.refuses("mount other link/a/../view", &["inside the encrypted folder"]);
        shell.refuses("mount --init new new/view", &["inside the encrypted folder"]);
        shell.refuses("mount --init new/lower new", &["inside the view"]);
        shell.refuses("mount other view", &["already shows"]);
        shell.refuses("mount other loop", &["symbolic links"]);
    });
}

#[test]
fn a_bind_mount_does_not_hide_that_the_view_is_inside() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        shell.program("mount --mkdir --bind lower alias").succeeds();
        shell.refuses("mount lower alias/view", &["inside the encrypted folder"]);
    });
}

#[test]
fn a_volume_can_be_stored_in_another() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.ok("mount --init --kdf-cost low view inner");
        shell.write("inner/note", "text");
        shell.ok("unmount inner");
        shell.ok("unmount view");
    });
}

#[test]
fn options_reach_the_kernel_and_the_later_of_two_counts() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        for (given, expected) in [
            ("", json!(["rw", "nosuid", "nodev"])),
            ("-o suid,dev -o allow_other", json!(["rw", "allow_other"])),
            ("-oro,noexec,noatime", json!(["ro", "nosuid", "nodev", "noexec", "noatime"])),
            ("-o ro,suid,dev,noexec,noatime -o rw,nosuid,nodev,exec,atime", json!(["rw", "nosuid", "nodev"])),
        ] {
            shell.ok(&format!("mount {given} lower view"));
            assert_eq!(shell.status("view")["options"], expected, "{given}");
            shell.ok("unmount view");
        }
        shell.ok("mount lower view -o shared");
        assert_eq!(shell.status("view")["shared"], true);
    });
}

#[test]
fn read_only_storage_gives_a_read_only_view() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("lower"), 4);
        shell.ok(MOUNT_NEW);
        shell.write("view/note", "text");
        shell.ok("unmount view");
        shell.program("mount -o remount,ro").arg(shell.path("lower")).succeeds();

        shell.ok("mount lower view -o ro");
        assert_eq!(shell.read("view/note"), "text");
        shell.refuses("mount lower second -o ro", &["already mounted"]);
        shell.ok("unmount view");
        shell.run("mount lower view").warns(&["read-only"]);
        assert_eq!(File::create(shell.path("view/new")).unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
    });
}

#[test]
fn what_an_ordinary_user_may_not_do_is_explained() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.refuses("mount --init lower view -o allow_other", &["user_allow_other"]);
            shell.refuses("mount --init lower view -o suid", &["only root", "suid"]);
            shell.refuses("mount --init lower view -o dev", &["only root", "dev"]);
            shell.refuses("mount --init lower ../root/view", &["as a view", "Permission denied"]);
            let mut without_helper = shell.command(MOUNT_NEW);
            without_helper.env("PATH", shell.path("nowhere"));
            shell.unchanged_by(|| Outcome::of(&mut without_helper)).fails(1, &["fusermount3", "fuse3"]);
        });
        root.sandbox.permit_allow_other();
        let note = root.as_user(|shell| {
            shell.ok("mount --init --kdf-cost low lower view -o allow_other");
            shell.write("view/note", "for all");
            chmod(shell.path("view"), 0o755);
            shell.path("view/note")
        });
        assert_eq!(User::www_data().run(|| fs::read(note)).unwrap(), b"for all");
    });
}

#[test]
fn a_missing_or_forbidden_fuse_device_is_explained() {
    as_root(|root| {
        root.program("mount -t tmpfs -o mode=755 tmpfs /dev").succeeds();
        root.refuses(MOUNT_NEW, &["/dev/fuse", "modprobe"]);
        File::create_new("/dev/fuse").unwrap();
        root.as_user(|shell| shell.refuses(MOUNT_NEW, &["/dev/fuse", "Permission denied", "administrator"]));
    });
}

#[test]
fn a_header_inside_the_view_is_refused() {
    as_root(|shell| {
        fs::create_dir(shell.path("view")).unwrap();
        shell.refuses("mount --init --header view/header lower view", &["lies inside the view", "hide it"]);
    });
}
