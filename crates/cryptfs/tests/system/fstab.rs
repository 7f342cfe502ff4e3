//! The real mount(8) and umount(8), with and without lines in `/etc/fstab`.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use test_support::{Outcome, Run, User};

use crate::machine::*;

#[test]
fn mount_t_reads_the_passphrase_and_umount_ends_the_daemon() {
    with_each_helper(|root| {
        prepare(root);
        fs::write("/run/wrong", "wrong").unwrap();
        run(root, "mount -t fuse.cryptfs lower view -o passphrase-file=/run/wrong").fails(12, &["wrong"]);
        Outcome::of(&mut fed(root, "mount -t fuse.cryptfs lower view")).quiet_success();
        root.write("view/note", "text");
        umount(root);
        root.ok("mount lower view");
        assert_eq!(root.read("view/note"), "text");
        umount(root);
    });
}

#[test]
fn a_line_can_name_a_passphrase_command() {
    with_each_helper(|root| {
        prepare(root);
        let file = root.sandbox.passphrase_file();
        set_fstab(&line(
            root,
            &format!(r#"noauto,passphrase-command="cut\040-c1-2,3-\040'{}'""#, file.display()),
        ));
        run(root, "mount view").quiet_success();
        root.write("view/note", "text");
        umount(root);
    });
}

#[test]
fn the_usual_options_are_taken() {
    with_each_helper(|root| {
        prepare(root);
        for (given, expected) in [
            ("defaults", json!(["rw", "nosuid", "nodev"])),
            ("noauto,nofail,_netdev,noatime,nodiratime", json!(["rw", "nosuid", "nodev", "noatime"])),
            ("auto,nouser,relatime,lazytime,async,ro,comment=text", json!(["ro", "nosuid", "nodev"])),
            ("x-systemd.automount,x-systemd.idle-timeout=1min,X-a=b", json!(["rw", "nosuid", "nodev"])),
            ("users", json!(["rw", "nosuid", "nodev", "noexec"])),
            ("user=nobody", json!(["rw", "nosuid", "nodev"])),
            ("owner,allow_other,strict", json!(["rw", "allow_other", "nosuid", "nodev", "strict"])),
            ("suid,dev", json!(["rw", "nosuid", "nodev"])),
            ("cryptfs.suid,cryptfs.dev", json!(["rw"])),
        ] {
            set_fstab(&line(root, &format!("{given},{}", passphrase_option(root))));
            run(root, "mount view").quiet_success();
            assert_eq!(root.status("view")["options"], expected, "{given}");
            umount(root);
        }
        fed(root, "mount view -o cryptfs.shared").succeeds();
        assert_eq!(root.status("view")["shared"], true);
        umount(root);
    });
}

#[test]
fn options_that_would_not_be_obeyed_are_refused() {
    with_each_helper(|root| {
        prepare(root);
        for name in ["sync", "dirsync", "strictatime", "nosymfollow", "allow_root", "uid=5", "init"] {
            let mut mount = fed(root, &format!("mount -t fuse.cryptfs lower view -o {name}"));
            let name = name.split('=').next().unwrap();
            root.unchanged_by(|| Outcome::of(&mut mount)).fails(2, &[name, "not supported"]);
        }
        root.ok("mount lower view");
        root.unchanged_by(|| run(root, "mount -o remount,ro view")).fails(2, &["remounted", "unmount"]);
        root.write("view/note", "still writable");
        umount(root);
    });
}

#[test]
fn mount_a_mounts_once_however_the_source_is_spelt() {
    with_each_helper(|root| {
        prepare(root);
        let _ = symlink("lower", root.path("link"));
        let (option, view) = (passphrase_option(root), root.path("view"));
        for (source, kind) in
            [("{}/lower", "fuse.cryptfs"), ("{}/link/", "fuse.cryptfs"), ("cryptfs#{}/lower", "fuse")]
        {
            let source = source.replace("{}/", &root.path("").to_string_lossy());
            set_fstab(&format!("{source} {} {kind} {option} 0 0\n", view.display()));
            run(root, "mount -a").quiet_success();
            root.unchanged_by(|| root.program("mount -a").succeeds());
            run(root, "mount view -o ro").fails(1, &["already mounted"]);
            run(root, "mount view -o strict").fails(1, &["already mounted"]);
            run(root, "mount view -o name=other").fails(1, &["already shows"]);
            umount(root);
        }
    });
}

#[test]
fn a_user_mounts_and_unmounts_a_user_line() {
    with_each_helper(|root| {
        let [open, suid] = root.as_user(|shell| {
            prepare(shell);
            ["noauto,user,exec,suid,dev", "user,cryptfs.suid"].map(|options| line(shell, options))
        });
        let mount = || root.as_user(|shell| Outcome::of(fed(shell, "mount").arg(shell.path("view"))));
        set_fstab(&suid);
        mount().fails(1, &["only root"]);
        set_fstab(&open);
        mount().quiet_success();
        root.as_user(|shell| {
            let status = shell.status("view");
            assert_eq!(status["uid"], User::nobody().uid);
            assert_eq!(status["options"], json!(["rw", "nosuid", "nodev"]));
            shell.write("view/note", "text");
            umount(shell);
        });
    });
}

#[test]
fn root_mounts_as_the_user_that_setuid_names() {
    with_each_helper(|root| {
        set_fstab(&root.as_user(|shell| {
            prepare(shell);
            line(shell, "setuid=nobody")
        }));
        Outcome::of(&mut fed(root, "mount -a")).quiet_success();
        root.as_user(|shell| {
            assert_eq!(shell.status("view")["uid"], User::nobody().uid);
            shell.write("view/note", "text");
            umount(shell);
        });
    });
}

#[test]
fn drop_privileges_is_refused_with_the_way_out() {
    installed(|root| {
        prepare(root);
        let line = "mount -t fuse.cryptfs lower view -o drop_privileges";
        run(root, line).fails(2, &["drop_privileges", "umount", "setuid="]);
        run(root, "umount view").quiet_success();
        link_helpers(root);
        root.unchanged_by(|| run(root, line)).fails(2, &["drop_privileges", "setuid="]);
    });
}

#[test]
fn a_link_obeys_the_flags_of_mount_and_nofail() {
    installed(|root| {
        link_helpers(root);
        fs::create_dir(root.path("view")).unwrap();
        set_fstab(&line(root, "defaults"));
        assert_ne!(run(root, "mount -a").code, Some(0));
        set_fstab(&line(root, "nofail"));
        assert_notes(&root.unchanged_by(|| run(root, "mount -a")), "nothing is mounted");

        prepare(root);
        root.unchanged_by(|| fed(root, "mount -f -t cryptfs lower view").succeeds());
        assert_eq!(run(root, "mount -f -t cryptfs lower view -o scope=none").code, Some(2));
        run(root, "mount -N 1 -t cryptfs lower view").fails(2, &["another namespace"]);
        run(root, "mount -s -t cryptfs lower view -o remount").fails(2, &["remounted"]);
        assert_notes(&Outcome::of(&mut fed(root, "mount -snv -t cryptfs lower view -o sync,ro")), "\"sync\"");
        assert_eq!(root.status("view")["options"][0], "ro");
    });
}

#[test]
fn paths_reach_the_program_as_they_are() {
    with_each_helper(|root| {
        let (lower, header) = (root.path("lower/it's $HOME #1"), root.path("lower/a b,c=d"));
        fs::create_dir_all(&lower).unwrap();
        root.command("init --kdf-cost low --header").args([&header, &lower]).succeeds();
        let [spelt, header] = [&lower, &header].map(|path| path.to_string_lossy().replace(' ', "\\040"));
        set_fstab(&format!("{spelt} {spelt} fuse.cryptfs header=\"{header}\",force 0 0\n"));
        for _ in 0..2 {
            Outcome::of(&mut fed(root, "mount -a")).quiet_success();
        }
        assert_eq!(root.status(&lower)["lower"].as_str(), lower.to_str());
        root.command("unmount").arg(&lower).succeeds();
    });
}
