//! Under a limit on memory or on processes, `mount` works, or fails and leaves nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;

use test_support::{Outcome, Run, Shell, User, as_root, eventually};

/// Mounts under each of the `limits`. The first must fail in `words`, and the last must work.
fn mount_under(shell: &Shell, resource: &str, limits: &[u64], words: &[&str]) {
    shell.ok("init lower --kdf-cost low");
    let mut outcomes = Vec::new();
    for (round, limit) in limits.iter().enumerate() {
        let mut mount = shell.program(&format!("prlimit --{resource}={limit}"));
        mount.arg(shell.sandbox.binary()).args(["mount", "lower", "view", "--passphrase-file"]);
        mount.arg(shell.sandbox.passphrase_file());
        if round % 2 == 1 {
            mount.args(["--ciphertext", "stored"]);
        }
        let outcome = Outcome::of(&mut mount);
        if outcome.code == Some(0) {
            let bytes = vec![round as u8; 4 << 20];
            shell.write("view/file", &bytes);
            shell.ok("unmount view");
            assert!(shell.command("cat lower file").succeeds().as_bytes() == bytes);
        } else {
            outcome.fails(1, &[]);
            assert!(!shell.path("view").exists() || outcomes.iter().any(|it: &Outcome| it.code == Some(0)));
        }
        eventually("no daemon is left", || !is_cryptfs_running());
        assert!(!shell.is_mounted("view") && !shell.is_mounted("stored"), "{limit}: {outcome:?}");
        outcomes.push(outcome);
    }
    outcomes[0].fails(1, words);
    assert_eq!(outcomes.last().unwrap().code, Some(0), "{outcomes:#?}");
}

/// A test sees only its own processes.
fn is_cryptfs_running() -> bool {
    let names = fs::read_dir("/proc").unwrap().flatten().flat_map(|it| fs::read(it.path().join("comm")));
    names.into_iter().any(|name| name == b"cryptfs\n" || name == b"wrapfs-guard\n")
}

#[test]
fn short_of_memory() {
    as_root(|root| {
        root.sandbox.permit_allow_other();
        root.as_user(|shell| {
            let program = fs::metadata(shell.sandbox.binary()).unwrap().size().min(32 << 20);
            let limits = [96, 128, 160, 192, 256, 384].map(|mebibytes| program + (mebibytes << 20));
            mount_under(shell, "as", &limits, &["too little memory", "ulimit -v"]);
        });
    });
}

#[test]
fn short_of_processes() {
    // The limit counts all of a user's threads, so no other test may run as this user.
    let user = User::named("games");
    as_root(|root| {
        root.sandbox.permit_allow_other();
        root.as_other(&user, |shell| {
            mount_under(
                shell,
                "nproc",
                &[8, 2, 3, 19, 20, 21, 24, 32, 40, 64],
                &["too few threads", "ulimit -u"],
            );
        });
    });
}

/// As the kernel does when memory runs out. The guard calls `setsid` first, and the daemon `bind` last.
#[test]
fn a_guard_or_daemon_that_is_killed_while_it_starts_leaves_nothing() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        for (call, words) in [("setsid", "guard did not start"), ("bind", "SIGKILL")] {
            let mut mount =
                shell.program(&format!("strace -fqq -o trace -e {call} -e inject={call}:signal=KILL"));
            mount.arg(shell.sandbox.binary()).args(["mount", "lower", "view", "--ciphertext", "stored"]);
            Outcome::of(mount.arg("--passphrase-file").arg(shell.sandbox.passphrase_file()))
                .fails(1, &[words]);
            assert!(!shell.is_mounted("view") && !shell.is_mounted("stored") && !is_cryptfs_running());
        }
    });
}
