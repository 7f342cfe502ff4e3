//! Passphrase commands, askpass programs, and the ways to unlock that the list remembers.

use std::fs;

use test_support::{PASSPHRASE, Run, chmod};

use super::*;
use crate::prompts::PtyCommand;

fn with_command(shell: &Shell, line: &str, command: &str) -> Outcome {
    Outcome::of(shell.command(line).args(["--passphrase-command", command]).stdin(Stdio::null()))
}

#[test]
fn a_passphrase_command_gives_its_first_line_if_it_succeeds() {
    as_user(|shell| {
        let pass = format!("echo '{PASSPHRASE}'");
        with_command(shell, "init --kdf-cost low lower", &pass).quiet_success();
        shell.ok("ls lower");
        // A password manager prints more lines, and may leave an agent behind that has the pipe open.
        for rest in ["seq 100000", "sleep 600 2>&- &"] {
            with_command(shell, "ls lower", &format!("{pass}; {rest}")).quiet_success();
        }
        for (command, code, words) in [
            (format!("{pass}; exit 3"), 1, "exit status: 3"),
            (format!("{pass}; yes 2>&-"), 1, "more than 1 MiB"),
            ("true".into(), 1, "read from the passphrase command"),
            ("echo wrong".into(), 12, "wrong passphrase"),
        ] {
            let said = with_command(shell, "ls lower", &command);
            said.fails(code, &[words]);
            assert!(!said.stderr.contains(PASSPHRASE));
        }
        shell.sandbox.gocryptfs_volume(shell.path("old"), "");
        with_command(shell, "ls old", &pass).quiet_success();
    });
}

#[test]
fn a_remembered_command_opens_the_volume_and_gives_way_to_a_prompt_if_it_fails() {
    as_user(|shell| {
        shell.write("store", PASSPHRASE);
        with_command(shell, OPEN_NEW, &format!("cat {}", shell.path("store").display())).quiet_success();
        for line in ["lock work", "unlock work", "close work", "check work", "open work", "close work"] {
            unattended(shell, line).quiet_success();
        }
        shell.run_with("check work", "wrong").fails(12, &["wrong passphrase"]);
        shell.unchanged_by(|| unattended(shell, "decrypt -q view")).fails(1, &["passphrase is empty"]);
        unattended(shell, "open work").quiet_success();
        let before = list_text(shell);
        with_command(shell, "open work view", "echo wrong").fails(12, &["wrong passphrase"]);
        assert_eq!(list_text(shell), before);
        shell.ok("close work");
        // The first line of a pipe stays the old passphrase, and never becomes the new one.
        shell.run_with("key change work", format!("{PASSPHRASE}\nanother long passphrase\n")).quiet_success();
        unattended(shell, "open work").fails(12, &["wrong passphrase"]);
        let typed = PtyCommand::start(shell, "open work").answer("Passphrase for", "another long passphrase");
        typed.finish().warns(&["wrong passphrase", "this time"]);
    });
}

#[test]
fn an_identity_is_remembered_and_a_pipe_or_recovery_key_is_not() {
    as_user(|shell| {
        let created = shell.run("init --kdf-cost low sync/work");
        shell.program("ssh-keygen -q -t ed25519 -f ann -N").arg("").succeeds();
        shell.ok("key add sync/work --recipient ann.pub");
        shell.ok("open sync/work view --passphrase-file /dev/stdin");
        shell.ok("close work");
        shell.run_with("open work view --recovery-key", created.recovery_key()).quiet_success();
        shell.ok("close work");
        assert!(!list_text(shell).contains("stdin") && !list_text(shell).contains("recovery"));

        unattended(shell, "open work view --identity ann").quiet_success();
        shell.ok("close work");
        Outcome::of(shell.command("open work").current_dir(shell.sandbox.home()).stdin(Stdio::null()))
            .quiet_success();
        shell.ok("close work");
        fs::remove_file(shell.path("ann")).unwrap();
        shell.run("open work").warns(&["cannot read", "ann"]);
    });
}

#[test]
fn without_a_terminal_an_askpass_program_is_asked_three_times() {
    as_user(|shell| {
        shell.write("ask", "#!/bin/sh\necho \"$1\" >>asked; sed -n \"$(wc -l <asked)p\" answers | grep .\n");
        chmod(shell.path("ask"), 0o700);
        let ask = |line: &str, variables: &[&str], answers: &[&str]| {
            shell.write("asked", "");
            shell.write("answers", answers.join("\n"));
            let mut command = shell.command(line);
            let said = Outcome::of(
                command.envs(variables.iter().map(|it| (it, shell.path("ask")))).stdin(Stdio::null()),
            );
            (said.code.unwrap(), shell.read("asked").lines().count())
        };
        let own = &["CRYPTFS_ASKPASS"];
        assert_eq!(ask("init --kdf-cost low lower", own, &[PASSPHRASE, PASSPHRASE]), (0, 2));
        assert_eq!(ask("ls lower", own, &["a", "b", PASSPHRASE]), (0, 3));
        assert!(shell.read("asked").starts_with("Passphrase for /"));
        assert_eq!(ask("ls lower", own, &["a", "b", "c", PASSPHRASE]), (12, 3));
        assert_eq!(ask("ls lower", own, &[]), (1, 1), "a dialog that is closed does not come back");
        assert_eq!(ask("ls lower", &["SSH_ASKPASS", "DISPLAY"], &[PASSPHRASE]), (0, 1));
        assert_eq!(ask("ls lower", &["SSH_ASKPASS"], &[PASSPHRASE]), (1, 0), "there is no display");
        Outcome::fed(shell.command("ls lower").env(own[0], shell.path("ask")), "wrong").fails(12, &["wrong"]);
    });
}
