//! Several keys in one lower folder.

mod check;
mod naming;
mod views;

use std::fs;
use std::path::{Path, PathBuf};

use test_support::Shell;

/// The flag for a key. The empty name stands for the key without one.
fn flag(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!("--name {name}") }
}

/// Adds a key to `lower`, lets `fill` write into its view, and gives its recovery key.
fn add_key(shell: &Shell, name: &str, fill: impl FnOnce(&Path)) -> String {
    let created = shell.run(&format!("mount --init --kdf-cost low lower view {}", flag(name)));
    let recovery_key = created.recovery_key().to_owned();
    created.quiet_success();
    fill(&shell.path("view"));
    shell.ok("unmount view");
    recovery_key
}

/// Likewise, with files that say whose they are.
fn add_key_with_notes(shell: &Shell, name: &str, count: usize) -> String {
    add_key(shell, name, |view| (0..count).for_each(|n| fs::write(view.join(n.to_string()), name).unwrap()))
}

fn copies(shell: &Shell, name: &str) -> [PathBuf; 2] {
    let header = format!("lower/cryptfs.{name}.toml").replace("..", ".");
    [shell.path(&header), shell.path(header + ".spare")]
}

fn lose_header(shell: &Shell, name: &str) {
    copies(shell, name).iter().for_each(|copy| fs::remove_file(copy).unwrap());
}

fn long_name() -> String {
    "long".repeat(50)
}

/// The entry at the top of the lower folder for one at the top of a view.
fn stored(lower: &Path, clear: &Path) -> PathBuf {
    use std::os::unix::fs::MetadataExt;
    let inode = |path: &Path| path.symlink_metadata().unwrap().ino();
    fs::read_dir(lower).unwrap().map(|it| it.unwrap().path()).find(|it| inode(it) == inode(clear)).unwrap()
}
