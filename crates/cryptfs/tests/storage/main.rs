//! Volumes on storage that lacks features, or departs from POSIX.

mod crash_risk;
mod exfat;
mod identity;
mod init;
mod offline;
mod rclone;
mod views;
mod workload;

use std::path::Path;
use std::process::Command;

use test_support::Sandbox;

/// `cryptfs VERB DIR`, with the passphrase.
fn cryptfs(sandbox: &Sandbox, verb: &str, dir: &Path) -> Command {
    let mut command = sandbox.cryptfs();
    command.args(verb.split(' ')).arg(dir).arg("--passphrase-file").arg(sandbox.passphrase_file());
    if matches!(verb, "init" | "encrypt" | "mount --init") {
        command.args(["--kdf-cost", "low"]);
    }
    command
}

/// What a command writes to standard error, once it has ended with `code`.
#[track_caller]
fn said(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{command:?}: {text}");
    text
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
