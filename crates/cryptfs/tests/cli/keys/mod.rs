//! Slots, the `key` commands, and trust in headers.

mod commands;
mod kinds;
mod passwd;
pub mod plugin;
mod recover;
mod recovery_text;
mod ssh_formats;
mod threshold;
mod trust;

use std::fs;

use age::secrecy::ExposeSecret;
use serde_json::Value;
use test_support::{MOUNT_NEW, Outcome, PASSPHRASE, Run, Shell};

const COPIES: [&str; 2] = ["lower/cryptfs.toml", "lower/cryptfs.toml.spare"];
const ADD: &str = "key add lower --kdf-cost low";
const SECOND: &str = "the second member's passphrase";

/// Leaves the unmounted volume `lower` with one file, and gives its recovery key.
fn volume(shell: &Shell) -> String {
    let created = shell.run(MOUNT_NEW);
    shell.write("view/note", "kept");
    shell.ok("unmount view");
    created.recovery_key().into()
}

/// Checks that these flags and this input show the volume's file.
#[track_caller]
fn opens(shell: &Shell, flags: &str, input: &str) {
    shell.run_with(&format!("mount lower view {flags}"), input).quiet_success();
    assert_eq!(shell.read("view/note"), "kept");
    shell.ok("unmount view");
}

#[track_caller]
fn try_mount(shell: &Shell, flags: &str, input: &str) -> Outcome {
    shell.unchanged_by(|| shell.run_with(&format!("mount lower view {flags}"), input))
}

#[track_caller]
fn add_second(shell: &Shell) {
    shell.run_with(&format!("{ADD} --label second"), format!("{PASSPHRASE}\n{SECOND}\n")).quiet_success();
}

#[track_caller]
fn list(shell: &Shell, flags: &str) -> Value {
    serde_json::from_str(&shell.ok(&format!("key list lower --json {flags}"))).unwrap()
}

#[track_caller]
fn labels(shell: &Shell) -> Vec<String> {
    let slots = list(shell, "")["slots"].take();
    slots.as_array().unwrap().iter().map(|slot| slot["label"].as_str().unwrap().into()).collect()
}

/// Writes an identity file as `age-keygen` does, and gives its recipient.
#[allow(deprecated)]
pub fn age_key(shell: &Shell, name: &str) -> String {
    let identity = age::x25519::Identity::generate();
    let recipient = identity.to_public().to_string();
    shell.write(name, format!("# public key: {recipient}\n{}\n", identity.to_string().expose_secret()));
    recipient
}

/// Makes `name` and `name.pub`.
pub fn ssh_key(shell: &Shell, name: &str, flags: &str, passphrase: &str) {
    test_support::require_tool("ssh-keygen");
    shell.program(&format!("ssh-keygen -q -f {name} {flags}")).args(["-N", passphrase]).succeeds();
}

fn key_file(shell: &Shell, name: &str) {
    shell.write(name, [b"\0\xff\n\r", name.as_bytes(), &[7; 32], b"\n"].concat());
}

fn put_header(shell: &Shell, text: &str) {
    COPIES.iter().for_each(|copy| shell.write(copy, text));
}

fn lose_header(shell: &Shell) {
    COPIES.iter().for_each(|copy| fs::remove_file(shell.path(copy)).unwrap());
}
