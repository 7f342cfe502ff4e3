//! Takes a container away from under its programs. That shuts its file system down, which only a guest may do.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use rustix::io::Errno;
use test_support::{Guest, as_root, assert_fails, eventually};

/// `PF_MEMALLOC_NOIO`, in the ninth field of a task's `stat`.
const NO_IO: u64 = 0x80000;

#[test]
#[ignore = "needs a guest"]
fn a_forced_lock_stores_all_and_neither_that_nor_a_kill_lets_a_program_go_on() {
    let _guest = Guest::require();
    as_root(|shell| {
        shell.ok("mount --init --kdf-cost low --container 32M lower view");
        let daemon = shell.daemon("view");
        for task in fs::read_dir(daemon.proc("task")).unwrap() {
            let stat = fs::read_to_string(task.unwrap().path().join("stat")).unwrap();
            let flags: u64 =
                stat.rsplit(')').next().unwrap().split_whitespace().nth(6).unwrap().parse().unwrap();
            assert_ne!(flags & NO_IO, 0, "{stat}");
        }
        let open =
            |name| File::options().read(true).append(true).create(true).open(shell.path(name)).unwrap();
        let mut letter = open("view/letter");
        letter.write_all(b"Dear Ann").unwrap();

        shell.ok("lock view --force");
        assert_fails(letter.read_at(&mut [0], 0), Errno::IO);
        assert_fails(letter.write(b"lost"), Errno::IO);
        assert_fails(fs::read_dir(shell.path("view")), Errno::NOKEY);
        shell.ok("unlock view");
        assert_eq!(shell.read("view/letter"), "Dear Ann");

        // The old file system goes only now, and must not write over the new one.
        let mut log = open("view/log");
        log.write_all(b"synced").and_then(|()| log.sync_all()).unwrap();
        drop(letter);
        daemon.kill();
        eventually("the program is cut off", || log.read_at(&mut [0], 0).is_err());
        assert!(log.write(b"lost").is_err());
        assert_eq!(shell.run("mount lower view").code, Some(0));
        assert_eq!([shell.read("view/letter"), shell.read("view/log")], ["Dear Ann", "synced"]);
    });
}
