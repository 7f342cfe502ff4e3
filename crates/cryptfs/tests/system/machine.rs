//! A machine on which Cryptfs is installed, made of mounts that only the test sees.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rustix::mount::{MountFlags, mount, mount_bind};
use test_support::{Outcome, Shell, User, as_root, require_tool, skip};

const FSTAB: &str = "/etc/fstab";
const PASSWD: &str = "/etc/passwd";

/// Runs `test` as root, with `cryptfs` on the default path, and an empty `/run` and `/etc/fstab`.
pub fn installed(test: impl FnOnce(&Shell)) {
    as_root(|root| {
        require_tool("mount.fuse3");
        if !Path::new(FSTAB).exists() {
            skip("this machine has no /etc/fstab to cover");
        }
        cover("/run");
        cover("/usr/local/bin");
        symlink(root.sandbox.binary(), "/usr/local/bin/cryptfs").unwrap();
        fs::write("/run/fstab", "").unwrap();
        mount_bind("/run/fstab", FSTAB).unwrap();
        move_homes(root);
        test(root);
    });
}

/// `mount(8)` passes no `HOME` on, so its helper would keep its state in the accounts' real homes.
fn move_homes(root: &Shell) {
    let home = |shell: &Shell| (User::current().uid.to_string(), shell.sandbox.home().display().to_string());
    let (homes, mut accounts) = ([home(root), root.as_user(home)], String::new());
    for line in fs::read_to_string(PASSWD).unwrap().lines() {
        let mut fields: Vec<_> = line.split(':').collect();
        if let Some((_, home)) = homes.iter().find(|(uid, _)| fields.get(2) == Some(&uid.as_str())) {
            fields[5] = home;
        }
        accounts += &(fields.join(":") + "\n");
    }
    fs::write("/run/passwd", accounts).unwrap();
    mount_bind("/run/passwd", PASSWD).unwrap();
}

/// Runs `test` with `mount.fuse3` as the helper, then with links that take its place.
pub fn with_each_helper(test: impl Fn(&Shell)) {
    installed(|root| {
        test(root);
        for folder in [root.path(""), root.sandbox.join("user")] {
            let _ = fs::remove_dir_all(folder.join("lower"));
        }
        println!("now with links");
        link_helpers(root);
        test(root);
    });
}

/// Hides a folder of the machine under an empty one.
pub fn cover(folder: &str) {
    mount("tmpfs", folder, "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
}

/// Adds `mount.cryptfs` and `mount.fuse.cryptfs` to `/sbin`.
pub fn link_helpers(root: &Shell) {
    fs::create_dir("/run/links").unwrap();
    for name in ["mount.cryptfs", "mount.fuse.cryptfs"] {
        symlink(root.sandbox.binary(), Path::new("/run/links").join(name)).unwrap();
    }
    let layers = c"lowerdir=/run/links:/sbin";
    if let Err(error) = mount("overlay", "/sbin", "overlay", MountFlags::RDONLY, layers) {
        skip(&format!("cannot mount an overlay on /sbin: {error}"));
    }
}

/// Makes the volume `lower` and the folder `view`.
pub fn prepare(shell: &Shell) {
    shell.ok("init --kdf-cost low lower");
    fs::create_dir_all(shell.path("view")).unwrap();
}

/// The line of fstab for what [`prepare`] made.
pub fn line(shell: &Shell, options: &str) -> String {
    format!("{} {} fuse.cryptfs {options} 0 0\n", shell.path("lower").display(), shell.path("view").display())
}

pub fn set_fstab(lines: &str) {
    fs::write(FSTAB, lines).unwrap();
}

/// The option that names the passphrase's file.
pub fn passphrase_option(shell: &Shell) -> String {
    format!("passphrase-file={}", shell.sandbox.passphrase_file().display())
}

/// Another program, with the passphrase on standard input.
pub fn fed(shell: &Shell, line: &str) -> Command {
    let mut command = shell.program(line);
    command.stdin(File::open(shell.sandbox.passphrase_file()).unwrap());
    command
}

/// Runs another program with no input.
pub fn run(shell: &Shell, line: &str) -> Outcome {
    Outcome::of(&mut shell.program(line))
}

/// Unmounts `view` with umount(8), and waits for its daemon to end.
pub fn umount(shell: &Shell) {
    let daemon = shell.daemon("view");
    Outcome::of(shell.program("umount").arg(shell.path("view"))).quiet_success();
    assert!(!shell.is_mounted("view"));
    daemon.wait_for_exit();
}

/// Checks that a program succeeded with a note that holds `words`.
#[track_caller]
pub fn assert_notes(outcome: &Outcome, words: &str) {
    let is_it = |line: &str| line.starts_with("cryptfs: note: ") && line.contains(words);
    assert!(outcome.code == Some(0) && outcome.stderr.lines().any(is_it), "{outcome:#?}");
}
