//! Writes from mappings, which the kernel has queued and calls clean, as Linux 6.1 and 6.12 do.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use memmap2::MmapMut;
use rustix::fs::{Advice, SeekFrom, fadvise, seek};
use rustix::process::Signal;
use test_support::{KillOnDrop, MOUNT_NEW, Run, Shell, as_root, map_shared};

const PAGE: usize = 4096;
/// Over twice as many requests as the kernel hands to a daemon at once.
const WRITES: usize = 160;

/// Writes every other page, so that each takes a request of its own.
fn scattered(shell: &Shell) -> (File, MmapMut) {
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .open(shell.path("view/file"))
        .unwrap();
    file.set_len((2 * PAGE * WRITES) as u64).unwrap();
    let mut mapping = map_shared(&file);
    mapping.chunks_mut(PAGE).step_by(2).for_each(|page| page.fill(1));
    (file, mapping)
}

/// Runs `line` while a file is open with data that the daemon has yet to get, and kills the daemon after it.
fn stored_by(shell: &Shell, line: &str) {
    shell.ok(MOUNT_NEW);
    let daemon = shell.daemon("view");
    // Started first, since a child would close its copy of the descriptor, and `close` waits for the writes.
    let mut command = shell.program("sh -c");
    command.arg(r#"echo && read -r _ && exec "$@""#).arg("sh").arg(shell.sandbox.binary());
    command.args(line.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut waiting = KillOnDrop(command.spawn().unwrap());
    BufReader::new(waiting.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

    let file = scattered(shell);
    writeln!(waiting.0.stdin.as_mut().unwrap()).unwrap();
    assert!(waiting.0.wait().unwrap().success());
    daemon.kill();
    drop(file);
    shell.command("unmount view").succeeds();
    assert_all_stored(shell);
}

fn assert_all_stored(shell: &Shell) {
    shell.ok("mount lower view");
    let stored = fs::read(shell.path("view/file")).unwrap();
    assert_eq!(stored.chunks(PAGE).filter(|page| *page == [1; PAGE]).count(), WRITES);
}

#[test]
fn a_forced_lock_stores_them() {
    as_root(|root| root.as_user(|shell| stored_by(shell, "lock --force view")));
}

#[test]
fn sync_stores_them() {
    as_root(|root| root.as_user(|shell| stored_by(shell, "sync view")));
}

#[test]
fn a_signal_stores_them_also_once_the_view_has_no_path() {
    as_root(|root| {
        for is_detached in [false, true] {
            root.ok(MOUNT_NEW);
            let (daemon, file) = (root.daemon("view"), scattered(root));
            if is_detached {
                fadvise(&file.0, 0, None, Advice::DontNeed).unwrap();
                rustix::mount::unmount(root.path("view"), rustix::mount::UnmountFlags::DETACH).unwrap();
            }
            daemon.signal(Signal::INT);
            daemon.wait_for_exit();
            drop(file);
            assert_all_stored(root);
            root.ok("unmount view");
        }
    });
}

#[test]
fn they_do_not_undo_a_time_or_mode_that_was_set_after_them() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            let (file, mut mapping) = scattered(shell);
            file.set_permissions(fs::Permissions::from_mode(0o4755)).unwrap();
            drop(mapping);
            assert_eq!(
                file.sync_all().and_then(|()| file.metadata()).unwrap().permissions().mode(),
                0o104755
            );

            mapping = map_shared(&file);
            mapping.chunks_mut(PAGE).step_by(2).for_each(|page| page.fill(1));
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
            file.set_modified(time).unwrap();
            drop((mapping, file));
            shell.ok("unmount view");
            assert_all_stored(shell);
            assert_eq!(shell.path("view/file").metadata().unwrap().modified().unwrap(), time);
        });
    });
}

/// Seeks the last write, while `rivals` threads send the daemon one request after another.
fn seek_beside(rivals: usize) {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            let ((file, _mapping), is_done) = (scattered(shell), AtomicBool::new(false));
            let last = (2 * PAGE * (WRITES - 1)) as u64;
            let found = std::thread::scope(|scope| {
                for _ in 0..rivals {
                    scope.spawn(|| {
                        while !is_done.load(Relaxed) {
                            rustix::fs::fstatfs(&file).unwrap();
                        }
                    });
                }
                // This queues the writes, and does not wait for them.
                let found = fadvise(&file, 0, None, Advice::DontNeed)
                    .and_then(|()| seek(&file, SeekFrom::Data(last)));
                is_done.store(true, Relaxed);
                found
            });
            assert_eq!(found, Ok(last));
        });
    });
}

#[test]
fn a_seek_finds_them() {
    seek_beside(0);
}

#[test]
fn busy_programs_do_not_hold_up_a_seek_for_ever() {
    seek_beside(32);
}
