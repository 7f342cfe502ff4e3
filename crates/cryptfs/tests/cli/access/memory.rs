//! What the memory of a locked daemon holds.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::process::Stdio;

use cryptfs_volume::{Key, Location};
use hkdf::Hkdf;
use memchr::memmem;
use rustix::fs::XattrFlags;
use sha2::Sha256;
use test_support::{Daemon, KillOnDrop, PASSPHRASE, Shell, as_root, eventually};

use crate::covered_volume::unlock;

/// The labels of the subkeys of both formats.
const LABELS: [&str; 13] = [
    "cryptfs 1 pages aegis-256",
    "cryptfs 1 pages xchacha20-poly1305",
    "cryptfs 1 names",
    "cryptfs 1 folder ids",
    "cryptfs 1 links",
    "cryptfs 1 attribute names",
    "cryptfs 1 attribute values",
    "cryptfs 1 header mac",
    "cryptfs 1 recipients",
    "AES-GCM file content encryption",
    "XChaCha20-Poly1305 file content encryption",
    "AES-SIV file content encryption",
    "EME filename encryption",
];

/// Half a key is found too, as a register holds it.
const PIECE: usize = 16;

type Secret = (&'static str, Vec<u8>);

fn secrets(master: &[u8]) -> Vec<Secret> {
    let (extracted, hkdf) = Hkdf::<Sha256>::extract(None, master);
    let subkeys = LABELS.map(|label| {
        let mut subkey = vec![0; 64];
        hkdf.expand(label.as_bytes(), &mut subkey).unwrap();
        (label, subkey)
    });
    let others =
        [("master key", master), ("extracted key", &extracted), ("passphrase", PASSPHRASE.as_bytes())];
    others.map(|(name, bytes)| (name, bytes.to_vec())).into_iter().chain(subkeys).collect()
}

/// Which of `secrets` are in the memory that `process` can write.
fn found_in(process: Daemon, secrets: &[Secret]) -> Vec<&'static str> {
    let (memory, mut bytes) = (File::open(process.proc("mem")).unwrap(), Vec::new());
    let maps = fs::read_to_string(process.proc("maps")).unwrap();
    for range in maps.lines().filter_map(|line| Some(line.split_once(" rw")?.0)) {
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        let mut region = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut region, start).unwrap();
        region.chunks(4096).filter(|page| **page != [0; 4096]).for_each(|page| bytes.extend_from_slice(page));
    }
    let is_found =
        |secret: &[u8]| secret.chunks_exact(PIECE).any(|piece| memmem::find(&bytes, piece).is_some());
    secrets.iter().filter(|(_, secret)| is_found(secret)).map(|(name, _)| *name).collect()
}

/// Uses every subkey, on many threads.
fn work(shell: &Shell, round: usize) {
    std::thread::scope(|scope| {
        for worker in 0..8 {
            scope.spawn(move || {
                let name = format!("view/{round}/{worker}/{}", "long".repeat(50));
                shell.write(&name, vec![7; 600_000]);
                let path = shell.path(&name);
                File::open(&path).unwrap().sync_all().unwrap();
                rustix::fs::setxattr(&path, "user.name", b"value", XattrFlags::empty()).unwrap();
                symlink("target", path.with_file_name("link")).unwrap();
                fs::read(shell.path(name.replacen(&round.to_string(), "0", 1))).unwrap();
            });
        }
    });
}

fn locked_kib(daemon: Daemon) -> u64 {
    let status = fs::read_to_string(daemon.proc("status")).unwrap();
    status.split_whitespace().skip_while(|&word| word != "VmLck:").nth(1).unwrap().parse().unwrap()
}

/// The volume in `lower` is mounted on `view`.
fn assert_nothing_is_left(shell: &Shell) {
    let key: Key = unlock(&Location::of(shell.path("lower"))).key().clone();
    let (secrets, daemon) = (secrets(&key.to_bytes()[1..33]), shell.daemon("view"));
    for round in 0..2 {
        work(shell, round);
        let in_use = found_in(daemon, &secrets);
        assert!(in_use.iter().any(|name| name.contains("name")), "the search is blind: {in_use:?}");
        assert!(!in_use.contains(&"passphrase") && locked_kib(daemon) > 0);
        // The daemon is shown the key once more, and has no use for it.
        shell.ok("unlock view");
        shell.ok("lock view");
        assert_eq!(found_in(daemon, &secrets), [""; 0], "round {round}");
        assert_eq!(found_in(daemon.guard(), &secrets), [""; 0]);
        assert_eq!(locked_kib(daemon), 0);
        shell.ok("unlock view");
    }
    shell.ok("unmount view");
    fs::remove_dir_all(shell.path("lower")).unwrap();
}

#[test]
fn of_a_native_volume() {
    as_root(|shell| {
        for cipher in ["aegis-256", "xchacha20-poly1305 --scope session"] {
            shell.ok(&format!("mount --init --kdf-cost low lower view --cipher {cipher}"));
            assert_nothing_is_left(shell);
        }
    });
}

#[test]
fn of_a_gocryptfs_volume() {
    as_root(|shell| {
        for options in ["", "-xchacha", "-aessiv"] {
            shell.sandbox.gocryptfs_volume(shell.path("lower"), options);
            assert_eq!(shell.run("mount lower view").code, Some(0));
            assert_nothing_is_left(shell);
        }
    });
}

#[test]
fn of_a_daemon_in_the_foreground() {
    as_root(|shell| {
        let mut mount = shell.command("mount --init --kdf-cost low --foreground lower view");
        let _daemon = KillOnDrop(mount.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("it serves", || shell.run("status view").stdout.contains("scope:"));
        assert_nothing_is_left(shell);
    });
}
