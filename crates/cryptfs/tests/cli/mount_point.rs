//! The mount point itself refuses writes once its view has gone, however that happened.

use std::fs::{self};
use std::io::ErrorKind;

use rustix::process::Signal;
use test_support::{MOUNT_NEW, Outcome, PASSPHRASE, Run, Shell, as_both, as_root, chmod, gocryptfs_program};

use crate::prompts::PtyCommand;

#[track_caller]
fn assert_refuses_saves(shell: &Shell) {
    assert!(!shell.is_mounted("view"));
    assert_eq!(fs::write(shell.path("view/late"), "").unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[test]
fn it_refuses_saves_after_every_ending_until_the_next_mount() {
    as_root(|root| {
        root.as_user(|shell| {
            let by_signal = |signal| {
                let daemon = shell.daemon("view");
                daemon.signal(signal);
                daemon.wait_for_exit();
            };
            let endings: [&dyn Fn(); 5] = [
                &|| drop(shell.ok("unmount view")),
                &|| shell.plain_unmount("view"),
                &|| by_signal(Signal::INT),
                &|| by_signal(Signal::TERM),
                // A crash or a power cut leaves the daemon no time for anything.
                &|| {
                    by_signal(Signal::KILL);
                    shell.plain_unmount("view");
                },
            ];
            fs::create_dir(shell.path("view")).unwrap();
            for end in endings {
                assert_eq!(shell.run(MOUNT_NEW).code, Some(0));
                shell.write("view/note", "text");
                end();
                assert_refuses_saves(shell);
            }
        });
    });
}

#[test]
fn copiers_do_not_make_it_writable() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            shell.ok("unmount view");
            shell.write("papers/letter", "text");
            shell.program("tar -C papers -cf papers.tar .").succeeds();
            for line in ["rsync -a papers/ view/", "cp -a papers/. view/", "tar -C view -xf papers.tar"] {
                assert!(!shell.program(line).output().unwrap().status.success(), "{line}");
                assert_refuses_saves(shell);
            }
        });
    });
}

#[test]
fn what_enters_the_folder_while_the_prompt_stands_open_is_noticed() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low lower");
        let prompt = PtyCommand::start(shell, "mount lower view").waiting_at("Passphrase");
        shell.write("view/early", "clear text");
        let adopt =
            format!("`cryptfs adopt {} {}`", shell.path("lower").display(), shell.path("view").display());
        prompt.answer("", PASSPHRASE).finish().fails(1, &["not empty", &adopt]);

        let prompt = PtyCommand::start(shell, "mount lower lower").waiting_at("Passphrase");
        let worker = shell.sleeper_in("lower");
        prompt.answer("", PASSPHRASE).finish().fails(1, &[&worker.label("sleep")]);
    });
}

#[test]
fn roots_view_in_a_folder_open_to_all_refuses_them_afterwards() {
    as_root(|root| {
        fs::create_dir(root.path("view")).unwrap();
        chmod(root.path("view"), 0o1777);
        root.ok(MOUNT_NEW);
        root.ok("unmount view");
        root.as_user(|_| assert_refuses_saves(root));
    });
}

#[test]
fn a_folder_that_cannot_be_protected_is_named() {
    as_root(|root| {
        fs::create_dir(root.path("view")).unwrap();
        chmod(root.path("view"), 0o777);
        let line = format!("mount --init --kdf-cost low lower {}", root.path("view").display());
        root.as_user(|shell| shell.run(&line).warns(&["cannot be write-protected"]));
    });
}

#[test]
fn gocryptfs_can_mount_its_own_volume_there_afterwards() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            shell.ok("unmount view");
            shell.sandbox.gocryptfs_volume(shell.path("theirs"), "");
            assert_eq!(shell.run("mount theirs view").code, Some(0));
            shell.write("view/note", "text");
            shell.daemon("view").kill();
            shell.plain_unmount("view");

            let mut mount = shell.sandbox.command(gocryptfs_program());
            mount.args(["-q", "-passfile"]).arg(shell.sandbox.passphrase_file());
            assert!(mount.arg(shell.path("theirs")).arg(shell.path("view")).status().unwrap().success());
            assert_eq!(shell.read("view/note"), "text");
            shell.plain_unmount("view");
        });
    });
}

#[test]
fn a_wrong_passphrase_leaves_a_dead_view_in_place() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low lower");
        for view in ["view", "lower"] {
            let mount = format!("mount lower {view}");
            shell.ok(&mount);
            shell.write(format!("{view}/note"), "text");
            shell.ok(&format!("sync {view}"));
            shell.daemon(view).kill();
            let assert_dead = || {
                assert_eq!(shell.status(view)["state"], "dead");
                let saved = fs::write(shell.path(view).join("late"), "");
                assert_eq!(saved.unwrap_err().kind(), ErrorKind::NotConnected);
            };
            let prompt = PtyCommand::start(shell, &mount).waiting_at("Passphrase");
            assert_dead();
            let said = prompt.answer("", "a").answer("Passphrase", "b").answer("Passphrase", "c").finish();
            assert_eq!(said.code, Some(12), "{said:#?}");
            assert_dead();

            shell.run(&mount).warns(&["cleared the view"]);
            assert_eq!(shell.read(&format!("{view}/note")), "text");
            shell.ok(&format!("unmount {view}"));
            assert!(!shell.is_mounted(view));
        }
    });
}

#[test]
fn a_dead_cover_outlasts_a_mount_that_fails_after_the_passphrase_and_a_run() {
    as_both(|shell| {
        shell.write("lower/.stfolder/id", "");
        shell.ok("mount --init --kdf-cost low lower --force");
        shell.daemon("lower").kill();
        let failed = shell.run("mount lower");
        assert!(failed.code == Some(1) && failed.stderr.contains("Syncthing"), "{failed:?}");
        assert_eq!(shell.status("lower")["state"], "dead");
        assert_eq!(shell.run("run lower -- touch lower/note").code, Some(0));
        assert_eq!(shell.status("lower")["state"], "dead");
    });
}

#[test]
fn a_program_in_the_folder_is_treated_as_under_a_covering_mount() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low lower");
        fs::create_dir(shell.path("view")).unwrap();
        let worker = shell.sleeper_in("view");
        shell.refuses("mount lower view", &[&worker.label("sleep"), "--force"]);
        shell.run("mount lower view --force").warns(&[&worker.label("sleep")]);
        shell.ok("unmount view");
        drop(worker);
        shell.program("chmod u+x view").succeeds();

        let mut script = shell.program("sh -c");
        script.arg(r#"echo "$1" | "$0" mount ../lower .; exit"#).arg(shell.sandbox.binary()).arg(PASSPHRASE);
        Outcome::of(script.current_dir(shell.path("view"))).warns(&["your shell", "cd "]);
    });
}

#[test]
fn a_person_whose_shell_is_in_the_folder_is_told_to_leave_it() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low lower");
        fs::create_dir(shell.path("view")).unwrap();
        for folder in ["view", "lower"] {
            let mut mount = shell.command("mount ../lower .");
            mount.current_dir(shell.path(folder));
            PtyCommand::of(mount).finish().fails(1, &["your shell is inside", "cd .."]);
        }
    });
}
