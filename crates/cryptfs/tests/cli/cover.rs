//! Mounts that cover their own folder.

use std::fs::{self, File};

use test_support::{KillOnDrop, Outcome, PASSPHRASE, as_both, as_root};

#[test]
fn without_a_view_the_folder_itself_shows_the_clear_text() {
    as_both(|shell| {
        let mounted = shell.run("mount --init --kdf-cost low lower");
        assert!(mounted.cover_note.contains("backup") && mounted.cover_note.contains("--ciphertext"));
        mounted.quiet_success();
        shell.write("lower/note", "text");
        assert_eq!(fs::read_dir(shell.path("lower")).unwrap().count(), 1);
        shell.refuses("mount lower view", &["already mounted"]);
        shell.ok("unmount lower");
        assert!(!shell.path("lower/note").exists());

        shell.ok("mount lower ./lower/");
        assert_eq!(shell.read("lower/note"), "text");
    });
}

#[test]
fn a_program_inside_the_folder_is_named_unless_forced() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        let header = File::open(shell.path("lower/cryptfs.toml")).unwrap();
        let reader = KillOnDrop(shell.program("sleep 600").stdin(header).spawn().unwrap());
        let worker = shell.sleeper_in("lower");
        let (reader, worker) = (&reader.label("sleep"), &worker.label("sleep"));
        shell.refuses("mount lower", &[reader, worker, "--force"]);

        shell.ok("mount lower view");
        shell.ok("unmount view");
        shell.run("mount lower lower --force").warns(&[reader, worker, "unencrypted"]);
        assert!(shell.is_mounted("lower"));
    });
}

#[test]
fn a_folder_with_a_longer_name_is_not_inside() {
    as_root(|shell| {
        shell.write("lower2/file", "");
        let _neighbour = shell.sleeper_in("lower2");
        shell.ok("mount --init --kdf-cost low lower");
    });
}

#[test]
fn the_callers_own_shell_and_pipeline_only_get_a_warning() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        let mut script = shell.program("sh -c");
        // The feeder lives until the mount has been made.
        script.arg(r#"{ echo "$1"; while echo; do :; done 2>&-; } | "$0" mount .; exit"#);
        script.arg(shell.sandbox.binary()).arg(PASSPHRASE).current_dir(shell.path("lower"));
        Outcome::of(&mut script).warns(&["your shell", "cd "]);
        assert!(shell.is_mounted("lower"));
    });
}
