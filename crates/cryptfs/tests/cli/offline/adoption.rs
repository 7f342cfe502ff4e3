//! `cryptfs adopt`, and the question that `decrypt` asks.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};

use test_support::{Outcome, PASSPHRASE, Run, Shell, as_both, as_root, chmod, descendants};

use super::moves::traced;
use super::strays::volume;
use crate::check::fixture::tree;
use crate::prompts::PtyCommand;

fn mode(shell: &Shell, path: &str) -> u32 {
    shell.path(path).symlink_metadata().unwrap().mode() & 0o7777
}

#[track_caller]
fn assert_no_clear_text(shell: &Shell) {
    let is_clear = |path: &_| fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"SECRET"));
    assert_eq!(descendants(&shell.path("lower")).into_iter().find(is_clear), None);
}

#[test]
fn each_file_goes_to_the_clear_path_of_its_folder_mounted_or_not() {
    as_both(|shell| {
        for (is_native, view) in [(true, ""), (true, "view"), (true, "lower"), (false, ""), (false, "view")] {
            let deep = volume(shell, is_native);
            shell.write("lower/new/inner/file", "SECRET 1");
            shell.write(deep.join("deep"), "SECRET 2");
            shell.write(deep.join("kept"), "SECRET 3");
            symlink(shell.path("in"), shell.path("lower/link")).unwrap();
            if !view.is_empty() {
                assert_eq!(shell.run(&format!("mount lower {view}")).code, Some(0));
            }
            let outcome = shell.run("adopt lower --yes");
            assert!(outcome.code == Some(0) && outcome.stderr.contains("kept.conflict-"), "{outcome:#?}");
            assert!(outcome.stdout.contains("  a/b/deep\n") && outcome.stdout.contains("linger"));
            if !view.is_empty() {
                assert_eq!(shell.read(&format!("{view}/a/b/deep")), "SECRET 2");
                shell.ok(&format!("unmount {view}"));
            }
            assert_no_clear_text(shell);
            shell.ok("export lower out");
            let out = tree(&shell.path("out"));
            let files = Vec::from_iter(
                out.values().filter(|it| !it.is_empty()).map(|it| str::from_utf8(it).unwrap()),
            );
            assert_eq!(
                files,
                ["SECRET 2", "kept", "SECRET 3", shell.path("in").to_str().unwrap(), "SECRET 1"]
            );
            assert_eq!(shell.read("in/a/b/kept"), "kept");
            shell.program("rm -r lower out").succeeds();
        }
    });
}

#[test]
fn it_lists_and_asks_and_takes_only_what_it_has_listed() {
    as_root(|shell| {
        volume(shell, true);
        shell.write("lower/folder/mine", "SECRET");
        let listed = shell.unchanged_by(|| shell.run_with("adopt lower", ""));
        listed.fails(1, &["--yes"]);
        assert!(listed.stdout.ends_with("  folder/mine\n"), "{listed:#?}");

        let start = || PtyCommand::start(shell, "adopt lower").answer("Passphrase", PASSPHRASE);
        shell.unchanged_by(|| start().answer("[y/N]", "").finish()).fails(1, &["nothing was changed"]);
        let mut asking = start().waiting_at("[y/N]");
        shell.write("lower/folder/planted", "");
        asking = asking.answer("", "y");
        asking.finish().fails(1, &["still holds", "folder/planted"]);
        assert_eq!(shell.run("ls lower folder").stdout, "mine\n");
    });
}

#[test]
fn planted_files_gain_no_privilege_and_change_nothing_that_is_there() {
    as_root(|shell| {
        volume(shell, true);
        let folder_mode = mode(shell, "in/a");
        shell.write("lower/a/shell", "SECRET");
        chmod(shell.path("lower/a/shell"), 0o6755);
        chmod(shell.path("lower/a"), 0o777);
        shell.program("mknod lower/null c 1 3").succeeds();
        let outcome = shell.run("adopt lower --yes");
        assert!(outcome.code == Some(1) && outcome.stderr.contains("null: left out"), "{outcome:#?}");
        fs::remove_file(shell.path("lower/null")).unwrap();
        shell.ok("export lower out");
        assert_eq!([mode(shell, "out/a"), mode(shell, "out/a/shell")], [folder_mode, 0o755]);
        assert!(!shell.path("out/null").exists());
    });
}

#[test]
fn a_file_that_is_open_for_writing_or_opens_the_volume_stays() {
    as_root(|shell| {
        volume(shell, true);
        shell.write("lower/secret", PASSPHRASE);
        shell.refuses("adopt lower --yes --passphrase-file lower/secret", &["locked in it"]);
        let writer = File::options().append(true).open(shell.path("lower/secret")).unwrap();
        let outcome = shell.run("adopt lower --yes");
        assert!(outcome.code == Some(1) && outcome.stderr.contains("open for writing"), "{outcome:#?}");
        assert_eq!(shell.read("lower/secret"), PASSPHRASE);
        drop(writer);
        shell.ok("adopt lower --yes");
    });
}

#[test]
fn a_bare_view_is_emptied_and_keeps_its_mode() {
    as_both(|shell| {
        volume(shell, true);
        shell.write("view/a/saved", "SECRET");
        shell.write("view/.DS_Store", "litter");
        chmod(shell.path("view"), 0o400);
        shell.ok("adopt lower view --yes");
        assert_eq!((descendants(&shell.path("view")).len(), mode(shell, "view")), (0, 0o400));
        chmod(shell.path("view"), 0o700);
        shell.ok("mount lower view");
        assert_eq!(shell.read("view/a/saved"), "SECRET");
        shell.refuses("adopt lower view --yes", &["is mounted on"]);
        shell.refuses("adopt lower view/a --yes", &["encrypted already"]);
        shell.ok("lock view");
        shell.write("lower/late", "SECRET");
        shell.run("adopt lower --yes").fails(1, &["locked", "cryptfs unlock"]);
        shell.ok("unmount view");
    });
}

#[test]
fn a_kill_at_any_rename_or_deletion_is_mended_by_the_same_command() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("lower"), 16);
        let deep = volume(shell, true);
        for call in ["renameat2", "unlinkat"] {
            for when in 1.. {
                let (top, nested) = (format!("{call}-{when}/file"), format!("{call}-{when}"));
                shell.write(format!("lower/{top}"), "SECRET 1");
                shell.write(deep.join(&nested), "SECRET 2");
                let fault = format!("-o trace -e trace={call} -e inject={call}:signal=KILL:when={when}");
                let first = Outcome::of(&mut traced(shell, &fault, "adopt lower --yes"));
                shell.ok("adopt lower --yes");
                assert_no_clear_text(shell);
                assert_eq!(shell.ok(&format!("cat lower {top} a/b/{nested}")), "SECRET 1SECRET 2");
                if first.code == Some(0) {
                    assert!(when > 2);
                    break;
                }
            }
        }
        assert!(!shell.ok("ls -R lower").contains("conflict"));
    });
}

#[test]
fn decrypt_asks_on_a_terminal_before_the_passphrase() {
    as_root(|shell| {
        volume(shell, true);
        shell.write("secret", PASSPHRASE);
        for line in ["decrypt lower", "decrypt lower --passphrase-file secret"] {
            let refused =
                shell.unchanged_by(|| PtyCommand::start(shell, line).answer("cryptfs mount", "").finish());
            refused.fails(1, &["stays encrypted", "cryptfs mount"]);
        }
        let session = PtyCommand::start(shell, "decrypt lower").answer("[y/N]", "y");
        session.answer("Passphrase", PASSPHRASE).finish().quiet_success();
        assert_eq!(shell.read("lower/a/b/kept"), "kept");
        shell.ok("encrypt lower --kdf-cost low");
        PtyCommand::start(shell, "decrypt lower --yes --passphrase-file secret").finish().quiet_success();
        assert_eq!(shell.read("lower/a/b/kept"), "kept");
    });
}

#[test]
fn decrypt_finds_a_mount_that_came_during_its_question_before_it_asks_for_the_passphrase() {
    as_root(|shell| {
        volume(shell, true);
        shell.write("secret", "not the passphrase");
        let session = PtyCommand::start(shell, "decrypt lower --passphrase-file secret").waiting_at("[y/N]");
        shell.ok("mount lower view");
        session.answer("", "y").finish().fails(1, &["is mounted on"]);
        shell.ok("unmount view");
    });
}
