//! Creating volumes, and the command line's shape.

use std::fs::{self, File};

use test_support::{MOUNT_NEW, Outcome, as_both, as_root, names_in};

#[test]
fn the_recovery_key_is_shown_once_with_its_purpose() {
    as_both(|shell| {
        let created = shell.run("init lower --kdf-cost low");
        let key = created.recovery_key().to_owned();
        let text = created.quiet_success();
        assert_eq!(text.matches(&key).count(), 1);
        assert!(text.contains("is lost") && text.contains("--recovery-key"), "{text}");
        assert_eq!(shell.ok("mount --init lower view"), "");
    });
}

#[test]
fn the_daemon_never_holds_the_memory_of_the_default_cost() {
    as_root(|shell| {
        shell.ok("mount --init lower view");
        let status = fs::read_to_string(shell.daemon("view").proc("status")).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 64 << 10, "{peak}");
    });
}

#[test]
fn a_cheaper_guess_for_lack_of_memory_is_not_kept_quiet() {
    as_root(|shell| {
        let mut init = shell.program("prlimit --as=200000000");
        init.arg(shell.sandbox.binary()).args(["init", "lower", "--passphrase-file"]);
        Outcome::of(init.arg(shell.sandbox.passphrase_file())).warns(&["memory is short", "128 MiB"]);
    });
}

#[test]
fn an_occupied_folder_is_refused() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        shell.refuses("init lower", &["already a volume", "cryptfs mount"]);
        shell.write("papers/letter", "clear");
        shell.refuses("init papers", &["not empty", "letter"]);
        shell.refuses("mount --init papers view", &["not empty", "letter"]);

        shell.ok("mount lower");
        shell.refuses("init lower", &["already a volume"]);
        shell.refuses("mount --init lower", &["already mounted"]);
    });
}

#[test]
fn a_header_that_is_spelt_as_a_folder_is_refused_before_a_recovery_key_is_shown() {
    as_both(|shell| {
        shell.write("papers/letter", "clear");
        for command in ["init lower", "mount --init lower view", "encrypt papers"] {
            for header in ["absent/", "absent/."] {
                let outcome = shell.run(&format!("{command} --kdf-cost low --header {header}"));
                assert_eq!(outcome.stdout, "");
                outcome.fails(1, &[header, "names a folder"]);
            }
        }
        assert!(!shell.path("lower").exists() && !shell.path("absent").exists());
        assert_eq!(names_in(&shell.path("papers")), ["letter"]);
    });
}

#[test]
fn check_does_not_take_an_empty_marker_or_an_intent_log_for_another_programs() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        let report = shell.ok("check lower");
        shell.write("lower/cryptfs.moving", "");
        shell.write("lower/._cryptfs-intent-0123456789abcdef", "");
        assert_eq!(shell.ok("check lower"), report);
        shell.write("lower/cryptfs.notes.moving", "text");
        assert!(shell.ok("check lower").contains("Passed over 1 name"));
    });
}

#[test]
fn mount_init_creates_in_an_absent_or_empty_folder_and_otherwise_only_mounts() {
    as_both(|shell| {
        shell.run(MOUNT_NEW).recovery_key();
        shell.write("view/note", "kept");
        shell.ok("unmount view");
        assert_eq!(shell.ok(MOUNT_NEW), "");
        assert_eq!(shell.read("view/note"), "kept");

        fs::create_dir(shell.path("empty")).unwrap();
        shell.run("mount empty --init --kdf-cost low").recovery_key();
        assert!(shell.is_mounted("empty"));
    });
}

#[test]
fn the_cipher_and_name_limit_take_effect() {
    as_root(|shell| {
        for cipher in ["aegis-256", "xchacha20-poly1305"] {
            shell.ok(&format!("mount --init {cipher} view --kdf-cost low --cipher {cipher} --name-limit 80"));
            assert_eq!(shell.status("view")["cipher"], cipher);
            shell.write(format!("view/{}", "n".repeat(100)), "");
            shell.ok("unmount view");
            assert!(
                fs::read_dir(shell.path(cipher)).unwrap().all(|entry| entry.unwrap().file_name().len() <= 80)
            );
        }
    });
}

#[test]
fn the_recovery_key_survives_a_failed_mount() {
    as_root(|shell| {
        // Every check passes, and only mount(2) itself is refused.
        let mut mount = shell.program("setpriv --bounding-set -sys_admin");
        mount.arg(shell.sandbox.binary()).args(MOUNT_NEW.split(' '));
        let failed = Outcome::of(mount.stdin(File::open(shell.sandbox.passphrase_file()).unwrap()));
        failed.fails(1, &["cannot mount on"]);
        assert!(!shell.path("view").exists());
        shell.run_with("mount lower view --recovery-key", failed.recovery_key()).quiet_success();
    });
}

#[test]
fn a_closed_standard_output_loses_nothing_and_does_not_panic() {
    as_root(|shell| {
        let closed = |line| {
            let (_, unread) = std::io::pipe().unwrap();
            Outcome::of(shell.command(line).stdout(unread))
        };
        let created = closed(MOUNT_NEW);
        created.warns(&["recovery key was not shown", "show-recovery"]);
        assert!(!created.stderr.contains("CRYPTFS1"), "standard error may be a log");
        for line in ["status", "status --json", "--help", "--version"] {
            closed(line).quiet_success();
        }
        let full = File::options().write(true).open("/dev/full").unwrap();
        Outcome::of(shell.command("status").stdout(full)).fails(1, &["standard output"]);
    });
}

#[test]
fn usage_errors_exit_with_2_and_change_nothing() {
    as_root(|shell| {
        for line in [
            "",
            "frobnicate",
            "init",
            "init lower --cipher rot13",
            "init lower --name-limit 54",
            "init lower --name-limit 300",
            "init lower --kdf-cost none",
            "mount --init lower view -o ro,colour",
            "mount --init lower view --scope machine",
            "mount --init lower view --recovery-key",
            "mount lower view --cipher aegis-256",
            "mount lower view --allow-short-passphrase",
            "unmount",
            "unmount view \x1b[2J\u{9b}",
        ] {
            let outcome = shell.unchanged_by(|| shell.run(line));
            assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(2), ""), "{line}");
            assert!(
                !outcome.stderr.is_empty() && !outcome.stderr.contains(['\x1b', '\u{9b}']),
                "{outcome:?}"
            );
        }
    });
}
