//! What people expect of any command: `--version`, `--quiet`, `--json` and `NO_COLOR`.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use test_support::{
    KillOnDrop, MOUNT_NEW, Outcome, PASSPHRASE, Run, Shell, as_root, eventually, flip, require_tool,
};

use crate::offline::sample::stored;

/// What a line of shell shows on a terminal, where `$CRYPTFS` is the program.
fn on_terminal(shell: &Shell, line: &str) -> String {
    require_tool("script");
    let mut script = shell.program("script -qec");
    script.args([line, "/dev/null"]).env("CRYPTFS", shell.sandbox.binary()).env("TERM", "xterm");
    // At the end of its input, `script` would type Ctrl-D.
    script.env("PASSPHRASE", shell.sandbox.passphrase_file()).stdin(Stdio::piped()).succeeds()
}

#[test]
fn the_version_is_one_line_under_every_name() {
    as_root(|shell| {
        let expected = format!("cryptfs {}\n", env!("CARGO_PKG_VERSION"));
        symlink(shell.sandbox.binary(), shell.path("mount.cryptfs")).unwrap();
        for flag in ["--version", "-V"] {
            assert_eq!(shell.ok(flag), expected);
            assert_eq!(shell.sandbox.command(shell.path("mount.cryptfs")).arg(flag).succeeds(), expected);
        }
    });
}

#[test]
fn only_help_on_a_terminal_has_styles_and_no_color_takes_them_away() {
    as_root(|shell| {
        assert!(on_terminal(shell, "$CRYPTFS --help").contains('\x1b'));
        assert!(!on_terminal(shell, "NO_COLOR=1 $CRYPTFS --help").contains('\x1b'));
        assert!(!shell.ok("--help").contains('\x1b'));
        let error = on_terminal(shell, "! NO_COLOR=1 $CRYPTFS mont && ! NO_COLOR=1 $CRYPTFS lock absent");
        assert!(error.matches("error").count() == 2 && !error.contains('\x1b'), "{error}");
    });
}

#[test]
fn quiet_leaves_only_what_was_asked_for() {
    as_root(|shell| {
        shell.write("dir/note", "kept");
        shell.write("other", "another long passphrase\n");
        let key = shell.ok("-q encrypt dir --kdf-cost low");
        assert!(key.starts_with("CRYPTFS1") && key.len() == 71, "{key}");
        assert_eq!(shell.ok("key show-recovery dir"), key);
        assert_eq!(shell.ok("init -q fresh --kdf-cost low").len(), 71);
        assert_eq!(shell.ok("rekey dir --quiet").len(), 71);
        for line in [
            "key add dir --label other --new-passphrase-file other --kdf-cost low",
            "key remove dir --label other",
            "key merge dir",
            "check dir",
            "encrypt dir",
            "import dir --retired",
            "mount dir",
            "unmount dir",
            "dir dir -o ro",
            "unmount dir",
        ] {
            let outcome = shell.run(&format!("{line} -q"));
            assert_eq!((outcome.cover_note.clone(), outcome.quiet_success()), Default::default(), "{line}");
        }
        assert!(!shell.ok("-q key list dir").contains("--verify"));
        assert_eq!(shell.ok("-q ls dir"), "note\n");
        assert_eq!(shell.ok("-q run -q dir -- cat dir/note"), "kept");
        assert_eq!(shell.ok("-q check dir --json"), shell.ok("check dir --json"));

        let export = "$CRYPTFS export dir --passphrase-file $PASSPHRASE";
        assert!(on_terminal(shell, &format!("{export} loud")).contains("1 file"));
        assert_eq!(on_terminal(shell, &format!("{export} silent -q")), "");
    });
}

#[test]
fn quiet_hides_no_error_warning_or_fault() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/note", "kept");
        shell.ok("unmount view");
        shell.run_with("-q ls lower", "wrong\n").fails(12, &["passphrase"]);
        flip(&stored(shell, "lower", "note"), 100);
        let found = shell.run("-q check lower");
        assert!(found.code == Some(26) && found.stdout.contains("note"), "{found:#?}");
        shell.write("lower/clear", "");
        shell.run("-q mount lower view").warns(&["unencrypted"]);
    });
}

#[test]
fn json_is_all_or_nothing_and_a_reader_may_leave() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        for line in ["key list lower --verify", "ls lower", "check lower", "locate lower x", "status lower"] {
            let failed = shell.run_with(&format!("{line} --json"), "wrong\n");
            assert!(failed.code != Some(0) && failed.stdout.is_empty(), "{failed:#?}");
        }
        for line in ["key list lower", "ls lower", "check lower", "status"] {
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            Outcome::of(shell.command(&format!("{line} --json")).stdout(writer)).quiet_success();
        }
    });
}

#[test]
fn no_command_prints_a_recovery_key_into_the_encrypted_folder() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        shell.write("clear/note", "");
        for (line, log) in [
            ("rekey lower", "lower/log"),
            ("key show-recovery lower", "lower/log"),
            ("encrypt clear --kdf-cost low", "clear/log"),
        ] {
            let file = File::create(shell.path(log)).unwrap();
            shell.unchanged_by(|| Outcome::of(shell.command(line).stdout(file))).fails(1, &["inside"]);
            let mut tee = shell.program("tee");
            let mut tee =
                KillOnDrop(tee.arg(log).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
            eventually("tee has opened its file", || {
                fs::exists(format!("/proc/{}/fd/3", tee.0.id())).unwrap()
            });
            let piped = Outcome::of(shell.command(line).stdout(tee.0.stdin.take().unwrap()));
            assert!(piped.code == Some(1) && shell.read(log).is_empty(), "{piped:#?}");
            fs::remove_file(shell.path(log)).unwrap();
        }
    });
}

#[test]
fn a_flag_is_refused_where_it_would_do_nothing_and_anothers_arguments_are_its_own() {
    as_root(|shell| {
        let hash = "0123456789abcdef".repeat(2);
        shell.run(&format!("init lower --accept-key {hash}")).fails(2, &["--accept-key"]);
        shell.ok("init lower --kdf-cost low");
        assert_eq!(shell.run("import lower from --force").code, Some(2));
        let echoed = shell.run_with(&format!("run lower -- echo {hash}-{hash}"), format!("{PASSPHRASE}\n"));
        assert_eq!(echoed.quiet_success(), format!("{hash}-{hash}\n"));
        shell.run(&format!("mount -- lower {hash}-{hash}")).fails(2, &["argument"]);
    });
}
