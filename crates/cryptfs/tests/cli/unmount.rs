//! `cryptfs unmount`, and views whose daemon has died.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use test_support::{
    Daemon, KillOnDrop, MOUNT_NEW, Run, Shell, User, as_both, as_root, eventually, require_tool,
};

/// It may still wait to be reaped.
fn has_ended(daemon: Daemon) -> bool {
    !fs::read_to_string(daemon.proc("status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

/// A program in a mount namespace of its own, which has a copy of every view.
fn sleeper_in_new_namespace(shell: &Shell, folder: &str) -> KillOnDrop {
    let sleeper = KillOnDrop(
        shell.program("unshare --mount sleep 600").current_dir(shell.path(folder)).spawn().unwrap(),
    );
    let name = format!("/proc/{}/comm", sleeper.0.id());
    eventually("the namespace exists", || fs::read_to_string(&name).unwrap() == "sleep\n");
    sleeper
}

#[test]
fn it_returns_when_the_daemon_has_gone() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/large", vec![1; 8 << 20]);
        let daemon = shell.daemon("view");
        shell.ok("unmount view");
        assert!(has_ended(daemon) && !shell.is_mounted("view"));
    });
}

#[test]
fn a_busy_view_names_the_programs() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        symlink(require_tool("sleep"), shell.path("sl\x1b[2Jeep")).unwrap();
        let mut writer = shell.sandbox.command(shell.path("sl\x1b[2Jeep"));
        let running = KillOnDrop(
            writer.arg("600").stdout(File::create(shell.path("view/out")).unwrap()).spawn().unwrap(),
        );
        drop(writer);
        let worker = shell.sleeper_in("view");
        shell.refuses("unmount view", &[&running.label(r"sl\u{1b}[2Jeep"), &worker.label("sleep")]);
        drop((running, worker));
        shell.ok("unmount view");
    });
}

#[test]
fn only_cryptfs_views_are_unmounted() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.sandbox.tmpfs(shell.path("view/inner"), 1);
        for path in ["absent", ".", "view/inner"] {
            shell.refuses(&format!("unmount {path}"), &["not a Cryptfs view", "cryptfs status"]);
        }
        shell.refuses("unmount view", &["view/inner is mounted inside"]);
        shell.sandbox.tmpfs(shell.path("view"), 1);
        shell.refuses("unmount view", &["not a Cryptfs view"]);
    });
}

#[test]
fn root_may_unmount_a_users_view_and_a_stranger_may_not() {
    as_root(|root| {
        let worker = root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            shell.sleeper_in("view")
        });
        User::www_data().run(|| root.refuses("unmount ../user/view", &["mounted by nobody"]));
        root.refuses("unmount ../user/view", &[&worker.label("sleep")]);
        drop(worker);
        root.ok("unmount ../user/view");
    });
}

#[test]
fn a_dead_view_is_cleared_by_the_next_mount_or_unmount() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        for view in ["view", "lower"] {
            let kill = || {
                // The kernel goes on answering this from its cache.
                fs::metadata(shell.path(view)).unwrap();
                let worker = shell.sleeper_in(view);
                shell.daemon(view).kill();
                assert_eq!(shell.status(view)["state"], "dead");
                worker
            };
            shell.ok(&format!("mount lower {view}"));
            let _first = kill();
            shell.run(&format!("mount lower/ {view}/")).warns(&["cleared", "ended"]);
            shell.write(format!("{view}/note"), "text");
            let _second = kill();
            shell.run(&format!("unmount {view}/")).warns(&["cleared", "ended"]);
            assert!(!shell.is_mounted(view));
        }
    });
}

#[test]
fn root_clears_a_users_dead_view() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            shell.daemon("view").kill();
        });
        assert_eq!(root.status("../user/view")["state"], "unreachable");
        root.run("unmount ../user/view").warns(&["no daemon"]);
        root.refuses("unmount ../user/view", &["not a Cryptfs view"]);
    });
}

#[test]
fn a_suspended_daemon_is_not_taken_for_dead() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let paused = shell.daemon("view").pause();
        assert_eq!(shell.status("view")["state"], "unreachable");
        shell.run("mount lower view").fails(1, &["already mounted"]);
        shell.run("unmount view").fails(1, &["does not answer", "kill -CONT"]);
        drop(paused);
        shell.ok("unmount view");
    });
}

#[test]
fn a_bind_mount_keeps_the_daemon_and_is_named() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let daemon = shell.daemon("view");
        shell.program("mount --mkdir --bind view alias").succeeds();
        shell.run("unmount view").warns(&["still mounted", "alias"]);
        shell.write("alias/note", "text");
        shell.ok("unmount alias");
        assert!(has_ended(daemon));
    });
}

#[test]
fn a_copy_in_another_namespace_keeps_the_key_only_while_it_is_used() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/note", "text");
        let (daemon, _outside) = (shell.daemon("view"), sleeper_in_new_namespace(shell, "."));
        shell.ok("unmount view");
        assert!(has_ended(daemon));

        shell.ok("mount lower view");
        assert_eq!(shell.read("view/note"), "text");
        let (daemon, inside) = (shell.daemon("view"), sleeper_in_new_namespace(shell, "view"));
        shell.run("unmount view").fails(1, &["another mount namespace", &inside.label("sleep")]);
        drop(inside);
        daemon.wait_for_exit();
    });
}

#[test]
fn a_failed_last_sync_is_reported() {
    as_root(|shell| {
        // A disk that promises more room than it has.
        let backing = shell.sandbox.tmpfs(shell.path("backing"), 4);
        File::create_new(backing.join("disk")).unwrap().set_len(64 << 20).unwrap();
        let mut mkfs = shell.sandbox.command(require_tool("mkfs.ext4"));
        mkfs.args(["-q", "-O", "^has_journal", "-e", "continue"]).arg(backing.join("disk")).succeeds();
        shell.program("mount --mkdir -o loop backing/disk lower").succeeds();
        shell.ok(MOUNT_NEW);

        // Below the view, so that only the last sync can meet the failure.
        shell.write("lower/filler", vec![1; 8 << 20]);
        shell
            .run("unmount view")
            .fails(1, &["last sync", "could not be synced", "any file on that file system"]);
        assert!(!shell.is_mounted("view"));
    });
}
