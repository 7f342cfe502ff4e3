//! One daemon for each key and lower folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::mount::{UnmountFlags, unmount};
use test_support::{KillOnDrop, MOUNT_NEW, Outcome, Run, Shell, as_both, as_root, eventually};

#[test]
fn a_second_mount_is_refused_and_told_of_the_first() {
    as_both(|shell| {
        let created = shell.run(MOUNT_NEW);
        let words = ["already mounted", shell.path("view").to_str().unwrap()].map(str::to_owned);
        let words = words.each_ref().map(String::as_str);
        shell.refuses("mount lower view", &words);
        shell.refuses("mount lower second", &words);

        // With another header or none, only the key shows that it is the same volume.
        shell.write("copy", shell.read("lower/cryptfs.toml"));
        shell.unchanged_by(|| shell.run("mount lower second --header copy")).fails(1, &words);
        let recovery = || shell.run_with("mount lower second --recovery-key --force", created.recovery_key());
        shell.unchanged_by(recovery).fails(1, &words);
    });
}

#[test]
fn another_user_or_path_makes_no_difference() {
    as_root(|root| {
        root.as_user(|shell| shell.ok(MOUNT_NEW));
        root.program("mount --mkdir --bind -o ro ../user/lower alias").succeeds();
        root.write("copy", root.read("alias/cryptfs.toml"));
        root.refuses("mount ../user/lower view", &["already mounted", "user/view"]);
        root.run("mount alias view -o ro --header copy").fails(1, &["already mounted", "user/view"]);
    });
}

#[test]
fn another_key_or_a_copy_of_the_folder_gets_its_own_daemon() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low --header outside");
        shell.ok(MOUNT_NEW);
        shell.ok("mount lower second --header outside");
        shell.program("cp -a lower copy").succeeds();
        shell.ok("mount copy third");
    });
}

#[test]
fn of_simultaneous_mounts_exactly_one_wins() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        let start = |number| shell.command(&format!("mount lower view{number}")).spawn().unwrap();
        let mounts: Vec<_> = (0..6).map(start).collect();
        let outcomes = mounts.into_iter().map(|mount| Outcome::from(mount.wait_with_output().unwrap()));
        let (won, lost): (Vec<_>, Vec<_>) = outcomes.partition(|outcome| outcome.code == Some(0));
        assert_eq!(won.len(), 1);
        assert!(lost.iter().all(|outcome| outcome.stderr.contains("already mounted")), "{lost:?}");
    });
}

#[test]
fn a_mount_straight_after_a_plain_unmount_waits_for_the_old_daemon() {
    as_root(|shell| {
        shell.ok("mount --init --kdf-cost low lower");
        shell.write("lower/note", "text");
        let paused = shell.daemon("lower").pause();
        // umount(8) would first ask the paused daemon about the view.
        unmount(shell.path("lower"), UnmountFlags::empty()).unwrap();
        // This view is likely to get the old one's device number.
        shell.ok("mount --init --kdf-cost low other");
        assert_eq!(shell.status("other")["state"], "mounted");

        let mut mount = shell.command("mount lower").spawn().unwrap();
        let note = BufReader::new(mount.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        assert!(note.contains("waiting") && !shell.is_mounted("lower"), "{note}");
        drop(paused);
        assert!(mount.wait().unwrap().success());
        assert_eq!(shell.read("lower/note"), "text");
    });
}

#[test]
fn a_view_in_another_mount_namespace_counts() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        let mut private = shell.program("unshare --mount");
        private.arg(shell.sandbox.binary()).args([
            "mount",
            "--foreground",
            "lower",
            "view",
            "--passphrase-file",
        ]);
        let private = KillOnDrop(private.arg(shell.sandbox.passphrase_file()).spawn().unwrap());
        let table = format!("/proc/{}/mounts", private.0.id());
        eventually("it has mounted", || std::fs::read_to_string(&table).unwrap().contains("fuse.cryptfs"));
        shell.run("mount lower second").fails(1, &["already mounted", "namespace"]);
    });
}

/// What anyone who can list `lower` can do. A length of 0 reaches to the end.
fn read_lock(shell: &Shell, (l_start, l_len): (i64, i64)) -> File {
    let folder = File::open(shell.path("lower")).unwrap();
    let lock = libc::flock { l_type: libc::F_RDLCK as _, l_whence: 0, l_start, l_len, l_pid: 0 };
    fcntl(&folder, FcntlArg::F_OFD_SETLK(&lock)).unwrap();
    folder
}

/// The start and length of each lock on `lower`.
fn locks(shell: &Shell) -> Vec<(i64, i64)> {
    let folder = fs::metadata(shell.path("lower")).unwrap();
    let name =
        format!("{:02x}:{:02x}:{} ", libc::major(folder.dev()), libc::minor(folder.dev()), folder.ino());
    let range = |line: &str| {
        let (first, last) = line.split_once(&name)?.1.split_once(' ')?;
        let (first, last): (i64, i64) = (first.parse().ok()?, last.parse().ok()?);
        Some((first, last - first + 1))
    };
    // Other tests' locks come and go, which can make one reading skip a line.
    let table = [(); 3].map(|()| fs::read_to_string("/proc/locks").unwrap()).concat();
    std::collections::BTreeSet::from_iter(table.lines().filter_map(range)).into_iter().collect()
}

#[test]
fn a_readers_lock_keeps_nobody_out_and_hides_no_daemon() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        let _everything = read_lock(shell, (0, 0));
        shell.ok("mount lower view");
        shell.refuses("mount lower second", &["already mounted"]);
        shell.write("copy", shell.read("lower/cryptfs.toml"));
        shell.run("mount lower second --header copy").fails(1, &["already mounted"]);
        shell.ok("unmount view");
        for line in ["run lower -- true", "check lower", "check --repair lower"] {
            shell.ok(line);
        }
        assert_eq!(shell.run("decrypt lower").code, Some(0));
    });
}

#[test]
fn copies_of_a_daemons_locks_are_void_once_it_has_ended() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("lower"), 4);
        assert_eq!(shell.run(MOUNT_NEW).code, Some(0));
        let copies = Vec::from_iter(locks(shell).into_iter().map(|range| read_lock(shell, range)));
        assert!(copies.len() >= 2);
        let daemon = shell.daemon("view");
        shell.ok("unmount view");
        daemon.wait_for_exit();
        shell.ok("check --repair lower");
        shell.ok("mount lower second");
    });
}

#[test]
fn a_daemon_in_other_namespaces_counts_behind_a_readers_lock() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        let _everything = read_lock(shell, (0, 0));
        shell.ok("mount lower view");
        // By another path only the key shows that it is the same volume, and from those namespaces the daemon's process cannot be seen.
        shell.program("mount --mkdir --bind lower alias").succeeds();
        let mut mount = shell.program("unshare --pid --net --fork --mount-proc");
        mount.arg(shell.sandbox.binary()).args(["mount", "alias", "second", "--passphrase-file"]);
        Outcome::of(mount.arg(shell.sandbox.passphrase_file())).fails(1, &["already mounted"]);
    });
}
