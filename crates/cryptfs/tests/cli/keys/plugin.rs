//! An age plugin's recipient, with the program in `examples`.

use std::fs;

use age_core::primitives::bech32_encode;
use test_support::{Outcome, PASSPHRASE, Shell, as_root};

use super::{ADD, labels, volume};
use crate::prompts::PtyCommand;

const PROGRAM: &str = "age-plugin-testtoken";

/// Puts the plugin into `bin`, and its identity into `token`. Gives its recipient.
pub fn install(shell: &Shell) -> String {
    let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(PROGRAM);
    if !built.exists() {
        test_support::skip("the examples are not built; scripts/test builds them");
    }
    fs::create_dir(shell.path("bin")).unwrap();
    fs::copy(built, shell.path("bin").join(PROGRAM)).unwrap();
    shell.write("token", age::plugin::Identity::default_for_plugin("testtoken").unwrap().to_string());
    bech32_encode(bech32::Hrp::parse("age1testtoken").unwrap(), b"serial 1")
}

fn command(shell: &Shell, line: &str) -> std::process::Command {
    let mut command = shell.command(line);
    command.env("PATH", format!("{}:/usr/bin:/bin", shell.path("bin").display()));
    command.env("TESTTOKEN_LOG", shell.path("runs"));
    command
}

/// Runs a command with the installed plugin in reach.
pub fn run(shell: &Shell, line: &str, input: &str) -> Outcome {
    Outcome::fed(&mut command(shell, line), input)
}

#[test]
fn a_token_opens_with_its_pin() {
    as_root(|shell| {
        volume(shell);
        run(shell, &format!("{ADD} --recipient {}", install(shell)), PASSPHRASE).quiet_success();
        assert_eq!(labels(shell), ["passphrase", "plugin"]);
        run(shell, "mount lower view --identity token", "1998\n").quiet_success();
        assert_eq!(shell.read("view/note"), "kept");
        shell.ok("unmount view");

        let check = "check lower --identity token";
        PtyCommand::of(command(shell, check)).answer("PIN of the token", "1998").finish().quiet_success();
        run(shell, check, "0000\n").fails(1, &["plugin failed", "wrong PIN"]);
    });
}

#[test]
fn a_plugin_that_is_missing_or_fails_changes_nothing() {
    as_root(|shell| {
        volume(shell);
        let add = format!("{ADD} --recipient {}", install(shell));
        shell.unchanged_by(|| shell.run(&add)).fails(1, &[PROGRAM, "missing", "PATH"]);
        shell.refuses("mount lower view --identity token", &[PROGRAM, "missing"]);
        let unplugged = Outcome::of(command(shell, &add).env("TESTTOKEN_UNPLUGGED", "1"));
        unplugged.fails(1, &["not plugged in\\u{1b}"]);
        assert_eq!(labels(shell), ["passphrase"]);
    });
}

#[test]
fn rekey_needs_the_plugin_and_not_the_token() {
    as_root(|shell| {
        volume(shell);
        run(shell, &format!("{ADD} --recipient {}", install(shell)), PASSPHRASE).quiet_success();
        shell.unchanged_by(|| shell.run("rekey lower")).fails(1, &[PROGRAM, "missing"]);
        run(shell, "rekey lower", PASSPHRASE).quiet_success();
        assert_eq!(run(shell, "cat lower note --identity token", "1998\n").quiet_success(), "kept");
    });
}

#[test]
fn a_header_alone_starts_no_plugin() {
    as_root(|shell| {
        volume(shell);
        run(shell, &format!("{ADD} --recipient {}", install(shell)), PASSPHRASE).quiet_success();
        fs::remove_file(shell.path("runs")).unwrap();
        super::age_key(shell, "eve");
        for line in ["key list lower --verify", "check lower", "key remove lower --label plugin"] {
            run(shell, &format!("{line} --identity eve"), "").fails(12, &["wrong"]);
            run(shell, line, PASSPHRASE).quiet_success();
        }
        assert!(!shell.path("runs").exists());
    });
}
