//! The life of a container's view, and the commands on its keys.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::io::Errno;
use test_support::{
    Injection, Run, User, as_root, assert_empty, assert_fails, chmod, eventually, mode, names_in, open_rw,
    stat, write_synced,
};

use super::{MOUNT_NEW, debugfs, has_loop_device};

#[test]
fn a_user_makes_one_that_root_mounts_for_them_and_the_storage_sees_no_tree() {
    as_root(|root| {
        let (lower, view) = root.as_user(|user| {
            user.ok("init --kdf-cost low --container 1G lower");
            (user.path("lower"), user.path("view"))
        });
        root.command("mount").args([&lower, &view]).succeeds();
        let mounts = root.program("findmnt --noheadings --output FSTYPE,VFS-OPTIONS").arg(&view).succeeds();
        assert!(
            mounts.lines().last().unwrap().split_whitespace().eq(["ext4", "rw,nosuid,nodev,relatime"]),
            "{mounts}"
        );
        assert_eq!(
            (stat(&view).uid(), root.status(&view)["container"].as_bool()),
            (User::nobody().uid, Some(true))
        );
        User::www_data().run(|| assert_fails(fs::read_dir(&view), Errno::ACCESS));
        root.as_user(|user| {
            assert_empty(&view);
            (0..50).for_each(|number| user.write(format!("view/folder-{number}/letter"), "Dear Ann"));
            chmod(&view, 0o755);
        });
        root.command("unmount").arg(&view).succeeds();
        assert!(!has_loop_device(root));
        // The header, its spare, the marker, the image and the state folder.
        assert_eq!(names_in(&lower).len(), 5);
        assert!(
            stat(&lower).uid() != 0 && root.program("find -uid 0").current_dir(&lower).succeeds().is_empty()
        );

        root.as_user(|user| {
            user.refuses("mount lower view", &["is a container", "needs root", "-o image"]);
            user.ok("check lower");
            user.ok("mount lower view -o image");
            user.ok("unmount view");
            assert_eq!(debugfs(user, "cat folder-7/letter"), "Dear Ann");
        });
        root.command("mount").args([&lower, &view]).succeeds();
        assert_eq!(mode(&view), "700");
    });
}

#[test]
fn a_lock_leaves_no_bare_folder_and_stores_what_was_not_synced() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/letter", "Dear Ann");
        let writer =
            shell.program("sleep 600").stdout(fs::File::create(shell.path("view/log")).unwrap()).spawn();
        let writer = test_support::KillOnDrop(writer.unwrap());
        shell.run("lock view").fails(1, &["open for writing", &writer.label("sleep")]);
        shell.run("unmount view").fails(1, &["in use", &writer.label("sleep")]);
        shell.run("grow lower 1G").fails(1, &["in use", &writer.label("sleep")]);
        drop(writer);

        shell.ok("lock view");
        assert_fails(fs::write(shell.path("view/note"), "clear"), Errno::NOKEY);
        assert!(shell.status("view")["state"] == "locked" && !has_loop_device(shell));
        shell.ok("unlock view");
        assert_eq!(shell.read("view/letter"), "Dear Ann");
    });
}

#[test]
fn both_timeouts_take_the_inner_mount_away() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low --container 64M lower");
        for timeout in ["--idle 1s", "--expire 1s"] {
            shell.ok(&format!("mount lower view {timeout}"));
            eventually("it has locked", || shell.status("view")["state"] == "locked");
            assert_fails(fs::read_dir(shell.path("view")), Errno::NOKEY);
            shell.ok("unmount view");
        }
    });
}

#[test]
fn a_plain_umount_ends_the_daemon_and_a_mount_can_follow_at_once() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        for round in 0..5 {
            shell.write("view/round", round.to_string());
            shell.plain_unmount("view");
            shell.run("mount lower view").quiet_success();
            assert_eq!(shell.read("view/round"), round.to_string());
        }
        let daemon = shell.daemon("view");
        shell.plain_unmount("view");
        daemon.wait_for_exit();
        assert!(!shell.is_mounted("view") && !has_loop_device(shell));
    });
}

#[test]
fn a_mount_can_follow_while_the_daemon_is_still_taking_its_outer_view_away() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/letter", "Dear Ann");
        let injection = Injection::delaying(shell.sandbox, shell.daemon("view"), "umount2");
        shell.plain_unmount("view");
        injection.await_call("umount2");
        shell.run("mount lower view").quiet_success();
        assert_eq!(shell.read("view/letter"), "Dear Ann");
        injection.stop();
    });
}

#[test]
fn with_setuid_the_view_is_the_users_to_lock_unlock_grow_and_unmount() {
    as_root(|root| {
        let (lower, view) = root.as_user(|user| {
            user.ok("init --kdf-cost low --container 64M lower");
            (user.path("lower"), user.path("view"))
        });
        let mut helper = root.command("");
        helper.args([&lower, &view]).args(["-o", "setuid=nobody"]).env_remove("HOME").succeeds();
        root.as_user(|user| {
            user.write("view/letter", "Dear Ann");
            for line in ["lock view", "unlock view", "grow lower 100M", "sync view"] {
                user.ok(line);
            }
            assert_eq!(user.read("view/letter"), "Dear Ann");
            user.ok("unmount view");
            assert_fails(fs::write(view.join("note"), "clear"), Errno::ACCESS);
        });
    });
}

#[test]
fn root_follows_no_link_that_the_owner_has_put_beside_the_image() {
    as_root(|root| {
        root.write("closed/file", "root's");
        root.ok("init --kdf-cost low --container 32M lower");
        root.ok("mount lower view");
        root.ok("unmount view");
        for (name, target) in
            [(".cryptfs/ballast", "closed/new"), (".cryptfs", "closed"), ("container.ext4", "closed/file")]
        {
            root.ok("mount lower image -o image");
            let link = root.path("image").join(name);
            root.program("rm -r").arg(&link).succeeds();
            std::os::unix::fs::symlink(root.path(target), &link).unwrap();
            root.ok("unmount image");
            if name == ".cryptfs/ballast" {
                root.ok("mount lower view");
                root.ok("unmount view");
            } else {
                for line in ["mount lower view", "grow lower 64M"] {
                    root.run(line).fails(1, &["symbolic links"]);
                }
            }
            assert_eq!(
                (names_in(&root.path("closed")), root.read("closed/file")),
                (vec!["file".into()], "root's".into())
            );
            if name == ".cryptfs" {
                root.ok("mount lower image -o image");
                fs::remove_file(link).unwrap();
                root.ok("unmount image");
            }
        }
    });
}

/// A descriptor can span two stored pages. The kernel checks them all before it replays the journal.
#[test]
fn a_group_descriptor_that_a_power_cut_has_left_half_old_is_mended_from_the_journal() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        write_synced(shell.path("view/letter"), "Dear Ann");
        shell.daemon("view").kill();
        assert_eq!(shell.run("unmount view").code, Some(0));
        shell.ok("mount lower image -o image");
        // These are the flags, the checksums and the count of unused inodes of the first group.
        open_rw(shell.path("image/container.ext4")).write_all_at(&[1; 16], 4096 + 16).unwrap();
        shell.ok("unmount image");
        shell.ok("mount lower view");
        assert_eq!(shell.read("view/letter"), "Dear Ann");
    });
}

#[test]
fn a_killed_daemon_leaves_a_dead_view_and_all_that_was_synced() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        write_synced(shell.path("view/letter"), "Dear Ann");
        shell.write("view/draft", "unsynced");
        shell.daemon("view").kill();
        assert_eq!(shell.status("view")["state"], "dead");
        assert_fails(fs::write(shell.path("view/note"), "clear"), Errno::NOTCONN);
        shell.run("mount lower view").warns(&["whose daemon had ended"]);
        assert_eq!(shell.read("view/letter"), "Dear Ann");
        shell.ok("unmount view");
        shell.ok("check lower");
    });
}

#[test]
fn it_covers_its_own_folder_and_opens_by_name_and_read_only() {
    as_root(|shell| {
        shell.ok("open --init --kdf-cost low --container 64M box");
        shell.write("box/letter", "Dear Ann");
        assert!(shell.ok("list").contains("open"));
        shell.ok("close box");
        let stored = shell.program("ls -lR --full-time box").succeeds();
        shell.ok("mount box view -o ro");
        assert_eq!(shell.read("view/letter"), "Dear Ann");
        assert_fails(fs::write(shell.path("view/note"), ""), Errno::ROFS);
        shell.ok("unmount view");
        assert_eq!(shell.program("ls -lR --full-time box").succeeds(), stored);
    });
}

#[test]
fn a_rekey_and_a_rebuilt_header_keep_it_a_container_and_decrypt_leaves_the_image() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/letter", "Dear Ann");
        shell.ok("unmount view");
        let rekeyed = shell.run("rekey lower");
        assert_eq!(rekeyed.code, Some(0), "{rekeyed:#?}");
        shell.program("rm lower/cryptfs.toml lower/cryptfs.toml.spare").succeeds();
        let secrets = format!("{}\n{}\n", rekeyed.recovery_key(), test_support::PASSPHRASE);
        assert_eq!(shell.run_with("key recover lower --kdf-cost low", secrets).code, Some(0));
        shell.ok("mount lower view");
        assert_eq!(shell.read("view/letter"), "Dear Ann");
        shell.ok("unmount view");

        assert!(shell.run("decrypt lower --yes").stderr.contains("inside container.ext4"));
        assert_eq!(names_in(&shell.path("lower")), [".cryptfs", "container.ext4"]);
        assert_eq!(shell.program("debugfs lower/container.ext4 -R").arg("cat letter").succeeds(), "Dear Ann");
    });
}
