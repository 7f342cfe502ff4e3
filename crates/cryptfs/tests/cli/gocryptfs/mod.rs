//! The commands on volumes that the real gocryptfs has made.

mod check;
mod configs;
mod damage;
mod hidden;
mod hints;
mod master_key;
mod mount;
mod own_header;
mod passphrases;
mod passwd;
mod recognition;
mod unverified_configs;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rustix::fs::XattrFlags;
use test_support::{GocryptfsVolume, Outcome, Shell, gocryptfs_program, noise};

use crate::check::fixture::{Fixture, put};

const CONFIG: &str = "lower/gocryptfs.conf";
const MOUNT: &str = "mount lower view";

/// Between them, each cipher and each way to store names.
const KINDS: [&str; 4] = ["", "-xchacha -deterministic-names", "-aessiv -longnamemax 100", "-plaintextnames"];

/// Has gocryptfs make the volume `lower`, and lets `fill` write into its view.
fn make<'a>(
    shell: &'a Shell<'a>,
    lower: &'a str,
    options: &str,
    fill: impl FnOnce(&Path),
) -> (Fixture<'a>, GocryptfsVolume) {
    let volume = empty(shell, lower, options);
    (with_gocryptfs(shell, lower, |view| Fixture::through(shell, lower, view, fill)), volume)
}

/// The real program, with its arguments.
fn gocryptfs(shell: &Shell, line: &str) -> Command {
    let mut command = shell.sandbox.command(gocryptfs_program());
    command.args(line.split_whitespace()).current_dir(shell.path(""));
    command
}

/// Has gocryptfs mount `what`, which may begin with options, for the length of `work`.
fn with_gocryptfs<T>(shell: &Shell, what: &str, work: impl FnOnce(&Path) -> T) -> T {
    let view = shell.sandbox.folder(shell.path("theirs"));
    // It goes into the background only once the view is ready, and may keep a pipe open there.
    let mut mount = gocryptfs(shell, &format!("-q {what} theirs -passfile"));
    assert!(mount.arg(shell.sandbox.passphrase_file()).status().unwrap().success());
    let result = work(&view);
    shell.plain_unmount("theirs");
    result
}

/// Replaces whatever has that name.
fn empty(shell: &Shell, lower: &str, options: &str) -> GocryptfsVolume {
    let _ = fs::remove_dir_all(shell.path(lower));
    shell.sandbox.gocryptfs_volume(shell.path(lower), options)
}

fn long_name() -> String {
    "long".repeat(50)
}

/// One of each kind of thing.
fn samples(view: &Path) {
    put(view, "note", "text");
    put(view, "empty", "");
    put(view, "folder/blocks", noise(1, 20_000));
    put(view, long_name(), "long");
    put(view, "middling".repeat(12), "middling");
    symlink("folder/blocks", view.join("link")).unwrap();
    set_attribute(&view.join("note"), "user.colour", b"green");
}

fn set_attribute(path: &Path, name: &str, value: &[u8]) {
    rustix::fs::setxattr(path, name, value, XattrFlags::empty()).unwrap();
}

fn edit_config(shell: &Shell, from: &str, to: &str) {
    let text = shell.read(CONFIG);
    assert!(text.contains(from), "{text}");
    shell.write(CONFIG, text.replace(from, to));
}

/// The master key on one line.
fn master_key(volume: &GocryptfsVolume) -> String {
    let words = volume.init_output().split(|it: char| it.is_whitespace() || it == 'm' || it == '\x1b');
    let key: String = words
        .filter(|word| word.len() >= 35 && word.matches('-').count() >= 3 && !word.contains('/'))
        .collect();
    assert_eq!(key.len(), 71, "{}", volume.init_output());
    key
}

/// Sees that a mount has worked, can be written to, and has said only what it must.
#[track_caller]
fn assert_writable(shell: &Shell, mounted: Outcome) {
    mounted.warns(&["gocryptfs volume", "crash"]);
    assert_eq!(shell.status("view")["options"][0], "rw");
}

#[track_caller]
fn assert_read_only(shell: &Shell, mounted: Outcome, why: &str) {
    mounted.warns(&["read-only", why]);
    let refused = fs::write(shell.path("view/new"), "text").unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
}
