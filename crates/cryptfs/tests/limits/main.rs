//! Input that is huge, endless or costly, given to the real binary with too little memory to hold it.

mod gocryptfs;
mod headers;
mod secrets;

use std::fs::{self, File};
use std::process::{Command, Stdio};

use test_support::{MOUNT_NEW, Outcome, Shell, as_root};

/// `cryptfs` within this many MiB of address space.
fn limited(shell: &Shell, mebibytes: u64, line: &str) -> Command {
    let mut command = shell.program(&format!("prlimit --as={}", mebibytes << 20));
    command.arg(shell.sandbox.binary()).args(line.split(' '));
    // Each of glibc's arenas reserves 64 MiB.
    command.env("MALLOC_ARENA_MAX", "1").stdin(File::open(shell.sandbox.passphrase_file()).unwrap());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Enough to read a header and try a cheap slot.
const SMALL: u64 = 48;
/// Enough for a daemon's threads and buffers.
const DAEMON: u64 = 1024;

/// Lengthens a file to 64 GiB without using the disk.
fn inflate(shell: &Shell, name: &str) {
    File::options().append(true).create(true).open(shell.path(name)).unwrap().set_len(64 << 30).unwrap();
}

#[test]
fn a_huge_side_file_costs_only_its_own_name() {
    as_root(|shell| {
        let created = shell.run(MOUNT_NEW);
        shell.write(format!("view/{}", "n".repeat(200)), "hidden");
        shell.ok("unmount view");
        let names = |folder| fs::read_dir(shell.path(folder)).unwrap().map(|it| it.unwrap().file_name());
        let side = names("lower").find(|name| name.as_encoded_bytes().ends_with(b".name")).unwrap();
        inflate(shell, &format!("lower/{}", side.display()));

        // Without a header, only that name could prove the recovery key right.
        fs::create_dir(shell.path("copy")).unwrap();
        for name in names("lower").filter(|name| !name.as_encoded_bytes().starts_with(b"cryptfs.")) {
            fs::hard_link(shell.path("lower").join(&name), shell.path("copy").join(&name)).unwrap();
        }
        shell.write("key", created.recovery_key());
        Outcome::of(&mut limited(shell, SMALL, "mount copy view --recovery-key --passphrase-file key"))
            .fails(12, &["not the recovery key of"]);

        Outcome::of(&mut limited(shell, DAEMON, "mount lower view")).quiet_success();
        shell.write("view/note", "kept");
        let made_up = names("view").find(|name| name != "note").unwrap();
        assert_eq!(fs::read(shell.path("view").join(made_up)).unwrap(), b"hidden");
        shell.ok("unmount view");
    });
}
