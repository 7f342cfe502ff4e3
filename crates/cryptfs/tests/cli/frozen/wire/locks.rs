//! The bytes that daemons, repairs and other machines lock, and by which they find each other.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use hkdf::Hkdf;
use nix::fcntl::{FcntlArg, fcntl};
use sha2::Sha256;
use test_support::{Run, require_tool};

use super::{unhex, with_volume};
use crate::offline::sample::stored;

/// Where the lock begins whose length says what the holder of the frozen volume's key is doing.
const NOTICE: i64 = 0xc79f_ee9b << 30;
/// Where the proofs of that key lie: that of a command, and that of a daemon or a repair at work.
const PROOF_AREAS: [i64; 2] = [0x71e7_0000_0000_0000, 0x71e7_8000_0000_0000];
/// What the master key gives for the label `cryptfs 1 claims`.
const CLAIM_SECRET: &str = "3bf051ab532933b52e77e92dc4929f3e666b7b59d9ffbd5ed2b62ee52c79a318";

fn flock(kind: i32, (l_start, l_len): (i64, i64)) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: 0, l_start, l_len, l_pid: 0 }
}

fn lock(file: &File, kind: i32, range: (i64, i64)) {
    fcntl(file, FcntlArg::F_OFD_SETLK(&flock(kind, range))).unwrap();
}

/// The start and length of another holder's lock in this range.
fn lock_in(file: &File, range: (i64, i64)) -> Option<(i64, i64)> {
    let mut found = flock(libc::F_WRLCK, range);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found)).unwrap();
    (i32::from(found.l_type) != libc::F_UNLCK).then_some((found.l_start, found.l_len))
}

/// The start and length of the lock by which the process `pid` proves that it has the key.
fn proof(area: i64, pid: u64) -> (i64, i64) {
    let namespace = 1 + fs::metadata("/proc/self/ns/pid").unwrap().ino() % 0x3ffff;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let start_time: u64 = stat.rsplit_once(") ").unwrap().1.split(' ').nth(19).unwrap().parse().unwrap();
    let birth = 1 + start_time % 0x3fff;
    let (facts, mut mac) = ([area as u64, pid, namespace, birth].map(u64::to_le_bytes), [0; 4]);
    Hkdf::<Sha256>::new(None, &unhex(CLAIM_SECRET)).expand(facts.as_flattened(), &mut mac).unwrap();
    (area + (i64::from(u32::from_le_bytes(mac)) << 14 | birth as i64), 1 + (pid << 18 | namespace) as i64)
}

#[test]
fn a_daemon_holds_a_notice_and_a_proof_on_the_folder() {
    with_volume(|shell| {
        shell.ok("mount volume view");
        let (folder, pid) = (File::open(shell.path("volume")).unwrap(), shell.daemon("view").pid());
        let (start, length) = lock_in(&folder, (NOTICE, 1)).unwrap();
        assert!(start == NOTICE && (2..2 + (1 << 29)).contains(&length), "{start} {length}");
        assert_eq!(lock_in(&folder, (PROOF_AREAS[1], 1 << 47)), Some(proof(PROOF_AREAS[1], pid as u64)));
    });
}

#[test]
fn the_locks_of_a_repair_keep_a_mount_out() {
    with_volume(|shell| {
        for area in PROOF_AREAS {
            let folder = File::open(shell.path("volume")).unwrap();
            lock(&folder, libc::F_RDLCK, (NOTICE, 1 << 30));
            lock(&folder, libc::F_RDLCK, proof(area, std::process::id().into()));
            shell.run("mount volume view").fails(1, &["repair"]);
        }
    });
}

#[test]
fn shared_mode_moves_the_locks_of_programs_past_the_end_of_the_stored_file() {
    with_volume(|shell| {
        let stored = File::open(stored(shell, "volume", "twin")).unwrap();
        shell.ok("mount volume view -o shared");
        let file = File::options().read(true).write(true).open(shell.path("view/twin")).unwrap();
        for (offset, expected) in [(5, 0x4000_0000_0000_0005), (1 << 62, 3 << 61), (7 << 60, 7 << 60)] {
            lock(&file, libc::F_WRLCK, (offset, 1));
            assert_eq!(lock_in(&stored, (0, 0)), Some((expected, 1)));
            lock(&file, libc::F_UNLCK, (0, 0));
        }
        file.lock().unwrap();
        assert_eq!(lock_in(&stored, (0, 0)), Some((0x3fff_ffff_ffff_fffe, 1)));
        file.unlock().unwrap();

        // Read-only storage gives no write lock, so a second byte says that the `flock` is exclusive.
        drop(file);
        shell.ok("unmount view");
        shell.program("mount --bind -o ro volume volume").succeeds();
        shell.ok("mount volume view -o shared,ro");
        let file = File::open(shell.path("view/twin")).unwrap();
        file.lock().unwrap();
        assert_eq!(lock_in(&stored, (0, 0)), Some((0x3fff_ffff_ffff_fffd, 2)));
    });
}

#[test]
fn a_header_and_the_records_are_changed_under_a_flock_on_their_folder() {
    with_volume(|shell| {
        require_tool("strace");
        let mut remove = shell.program("strace -fy -e trace=flock -o trace");
        remove.arg(shell.sandbox.binary());
        remove
            .args("key remove volume --label accents --passphrase-file keys/passphrase".split(' '))
            .succeeds();
        let trace = shell.read("trace");
        for folder in [shell.path("volume"), shell.sandbox.home().join(".local/state/cryptfs")] {
            assert!(trace.contains(&format!("<{}>, LOCK_EX", folder.display())), "{folder:?} in {trace}");
        }
    });
}
