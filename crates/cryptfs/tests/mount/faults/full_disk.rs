//! A lower disk that runs out of room.

use std::fs;
use std::io::Write;
use std::path::Path;

use rustix::fs::{FallocateFlags, OFlags, fallocate};
use rustix::io::Errno;
use test_support::*;

const DISK_MIB: u64 = 16;
const TOO_MUCH: usize = 24 * MIB;

fn overfill(sandbox: &Sandbox, disk: &Path, options: &str) {
    let mut view = sandbox.volume(disk.join("lower")).mount(options);
    let (old, more) = (noise(1, 10 * PAGE + 100), noise(2, TOO_MUCH));
    write_synced(view.join("untouched"), &old);
    write_synced(view.join("appended"), &old);

    // cp never syncs: it has only write and close to learn from.
    fs::write(sandbox.join("source"), &more).unwrap();
    let copied = sandbox.command("cp").arg("source").arg(view.join("copy")).output().unwrap();
    assert!(String::from_utf8_lossy(&copied.stderr).contains("No space left on device"), "{copied:?}");

    let mut file = open(view.join("appended"), OFlags::WRONLY | OFlags::APPEND).unwrap();
    assert_fails(file.write_all(&more).and_then(|()| file.sync_all()), Errno::NOSPC);
    drop(file);

    now_and_after_remount(&mut view, |view| {
        assert_eq!(list(view), ["appended", "copy", "untouched"]);
        assert_holds(view.join("untouched"), &old);
        let appended = fs::read(view.join("appended")).unwrap();
        let (kept, added) = appended.split_at(old.len().min(appended.len()));
        assert_same(kept, &old, "the synced part");
        for found in [added, &fs::read(view.join("copy")).unwrap()] {
            assert_same(found, &more[..found.len()], "what fitted");
        }
    });

    fs::remove_file(view.join("copy")).unwrap();
    fs::remove_file(view.join("appended")).unwrap();
    eventually("the room is free again", || {
        let room = rustix::fs::statvfs(disk).unwrap();
        room.f_bavail * room.f_frsize > 4 * MIB as u64
    });
    write_synced(view.join("afterwards"), &more[..MIB]);
    now_and_after_remount(&mut view, |view| assert_holds(view.join("afterwards"), &more[..MIB]));
}

#[test]
fn a_full_ext4_is_reported_and_older_data_stays_whole() {
    run(|sandbox| overfill(sandbox, &sandbox.ext4("disk", DISK_MIB), ""));
}

#[test]
fn a_full_tmpfs_is_reported_and_older_data_stays_whole() {
    run(|sandbox| overfill(sandbox, &sandbox.tmpfs("disk", DISK_MIB), ""));
}

#[test]
fn a_full_disk_is_reported_in_shared_mode() {
    run(|sandbox| overfill(sandbox, &sandbox.ext4("disk", DISK_MIB), "shared"));
}

#[test]
fn room_that_fallocate_reserved_can_be_written_on_a_full_disk() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", DISK_MIB);
        let mut view = sandbox.volume(disk.join("lower")).mount("");
        let (mut file, bytes) = (open_rw(view.join("file")), noise(1, 2 * MIB));
        assert_fails(fallocate(&file, FallocateFlags::empty(), 0, TOO_MUCH as u64), Errno::NOSPC);
        fallocate(&file, FallocateFlags::empty(), 0, bytes.len() as u64).unwrap();
        assert_fails(fs::write(disk.join("filler"), vec![1; TOO_MUCH]), Errno::NOSPC);
        file.write_all(&bytes).unwrap();
        file.sync_all().unwrap();
        drop(file);
        now_and_after_remount(&mut view, |view| assert_holds(view.join("file"), &bytes));
    });
}

#[test]
fn a_large_files_room_is_free_when_unlink_returns() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", DISK_MIB);
        let mut view = sandbox.volume(disk.join("lower")).mount("");
        let free = || rustix::fs::statvfs(&disk).unwrap().f_bfree;
        let before = free();
        write_synced(view.join("file"), noise(1, 8 * MIB));
        view.remount();

        // This keeps the kernel from forgetting the file.
        let path_only = open(view.join("file"), OFlags::PATH).unwrap();
        fs::remove_file(view.join("file")).unwrap();
        assert_eq!(free(), before);
        let left = rustix::fs::fstat(&path_only).unwrap();
        assert_eq!((left.st_nlink, left.st_size), (0, 8 * MIB as i64));
    });
}

#[test]
fn a_truncation_that_fails_half_way_shows_the_size_that_is_stored() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", DISK_MIB);
        let mut view = sandbox.volume(disk.join("lower")).mount("");
        let file = view.join("file");
        let stored = stored_by(&view, || open_rw(&file).set_len(8 * MIB as u64).unwrap());
        // With its last page gone, cutting it frees no room for the new last page.
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(open_rw(stored), punch, MIB as u64, 16 * MIB as u64).unwrap();
        view.remount();
        assert_fails(fs::write(disk.join("filler"), vec![1; TOO_MUCH]), Errno::NOSPC);

        assert_fails(open_rw(&file).set_len(MIB as u64), Errno::NOSPC);
        eventually("the view shows the new size", || stat(&file).len() == MIB as u64);
    });
}
