//! Containers, through real loop devices. What cuts programs off from one shuts a file system down, and so is in
//! `tests/kernel/container.rs`, for a guest.

mod check;
mod mounting;
mod refusals;
mod room;
mod two_machines;

use std::fs;
use std::path::PathBuf;

use test_support::{Run, Shell, stat};

const MOUNT_NEW: &str = "mount --init --kdf-cost low --container 64M lower view";

/// The stored image, which is the largest entry of `lower`.
fn stored_image(shell: &Shell, lower: &str) -> PathBuf {
    let entries = fs::read_dir(shell.path(lower)).unwrap().map(|entry| entry.unwrap().path());
    entries.max_by_key(|path| stat(path).len()).unwrap()
}

/// Runs a request of `debugfs` on the image of `lower`, which must not be mounted.
fn debugfs(shell: &Shell, request: &str) -> String {
    shell.ok("mount lower image -o image");
    let output = shell.program("debugfs -w image/container.ext4 -R").arg(request).succeeds();
    shell.ok("unmount image");
    output
}

/// Whether a loop device is set up on an image of this test.
fn has_loop_device(shell: &Shell) -> bool {
    shell.program("losetup --list").succeeds().contains(shell.sandbox.root().to_str().unwrap())
}
