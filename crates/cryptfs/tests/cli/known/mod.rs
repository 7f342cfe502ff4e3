//! Volumes by name: `open`, `close`, `list` and `forget`, and the secrets that are remembered with a volume.

mod keyring;
mod lifecycle;
mod list_file;
mod secrets;
mod words;

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::Value;
use test_support::{Outcome, Shell, as_root};

const OPEN_NEW: &str = "open --init --kdf-cost low sync/work view";

fn as_user(test: impl FnOnce(&Shell) + Send) {
    as_root(|root| root.as_user(test));
}

/// Runs a command that nobody gives a passphrase.
fn unattended(shell: &Shell, line: &str) -> Outcome {
    Outcome::of(shell.command(line).stdin(Stdio::null()))
}

fn list_path(shell: &Shell) -> PathBuf {
    shell.sandbox.home().join(".config/cryptfs/login.toml")
}

fn list_text(shell: &Shell) -> String {
    fs::read_to_string(list_path(shell)).unwrap()
}

fn listed(shell: &Shell) -> Vec<Value> {
    serde_json::from_value(
        serde_json::from_str::<Value>(&shell.run("list --json").stdout).unwrap()["volumes"].take(),
    )
    .unwrap()
}

/// `NAME:STATE` of each volume.
fn states(shell: &Shell) -> String {
    let word =
        |it: &Value| format!("{}:{}", it["name"].as_str().unwrap_or("-"), it["state"].as_str().unwrap());
    Vec::from_iter(listed(shell).iter().map(word)).join(" ")
}
