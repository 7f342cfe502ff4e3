//! What `stat` and `statfs` show: types, times, inode numbers and room.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirEntryExt, FileExt, FileTypeExt, MetadataExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, UTIME_OMIT, makedev, mknodat, statvfs};
use test_support::*;

fn set_times(path: &Path, accessed: (i64, i64), modified: (i64, i64)) {
    let [last_access, last_modification] =
        [accessed, modified].map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
    let times = Timestamps { last_access, last_modification };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

fn times(path: &Path) -> [(i64, i64); 2] {
    let found = stat(path);
    [(found.atime(), found.atime_nsec()), (found.mtime(), found.mtime_nsec())]
}

fn one_of_each(view: &Path) -> [&'static str; 4] {
    fs::write(view.join("file"), "text").unwrap();
    fs::create_dir(view.join("folder")).unwrap();
    symlink("file", view.join("link")).unwrap();
    mknodat(CWD, view.join("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    ["file", "folder", "link", "pipe"]
}

#[test]
fn times_keep_their_nanoseconds_before_1970_and_after_2038() {
    run(|sandbox| {
        let mut view = sandbox.volume(sandbox.tmpfs("disk", 16)).mount("");
        let (early, late) = ((-1_000_000, 123_456_789), (4_000_000_000, 999_999_999));
        let names = one_of_each(&view);
        for name in names {
            set_times(&view.join(name), early, (5, 5));
            set_times(&view.join(name), (0, UTIME_OMIT), late);
        }
        now_and_after_remount(&mut view, |view| {
            for name in names {
                assert_eq!(times(&view.join(name)), [early, late], "{name}");
            }
        });
    });
}

#[test]
fn only_a_change_moves_the_modification_time() {
    const OLD: (i64, i64) = (1_000_000_000, 1);
    with_view(|view| {
        fs::create_dir(view.join("filled")).unwrap();
        fs::create_dir(view.join("listed")).unwrap();
        for name in ["written", "cut", "read"] {
            fs::write(view.join(name), noise(1, 2 * PAGE)).unwrap();
        }
        list(&view).iter().for_each(|name| set_times(&view.join(name), OLD, OLD));
        view.remount();

        open_rw(view.join("written")).write_all_at(b"x", 5).unwrap();
        open_rw(view.join("cut")).set_len(5).unwrap();
        fs::write(view.join("filled/new"), "").unwrap();
        open_rw(view.join("read")).read_exact(&mut [0; PAGE]).unwrap();
        chmod(view.join("read"), 0o600);
        assert_empty(view.join("listed"));
        let changed = |view: &Path| ["written", "cut", "filled"].map(|name| times(&view.join(name))[1]);
        let shown = changed(view);
        assert!(shown.iter().all(|&time| time > OLD), "{shown:?}");
        now_and_after_remount(view, |view| {
            // Build tools and git take a time that moves by itself for a change.
            assert_eq!(changed(view), shown);
            assert_eq!(["read", "listed"].map(|name| times(&view.join(name))[1]), [OLD; 2]);
        });
    });
}

#[test]
fn inode_numbers_are_distinct_stable_and_the_same_in_listings() {
    with_view(|view| {
        let names = one_of_each(view);
        let mut inodes = names.map(|name| stat(view.join(name)).ino());
        let root = stat(&view).ino();
        now_and_after_remount(view, |view| {
            for (name, inode) in names.iter().zip(inodes).rev() {
                assert_eq!(stat(view.join(name)).ino(), inode, "{name}");
            }
            for entry in fs::read_dir(view).unwrap().map(Result::unwrap) {
                let found = stat(entry.path());
                assert_eq!((entry.ino(), entry.file_type().unwrap()), (found.ino(), found.file_type()));
            }
            assert_eq!(stat(view).ino(), root);
        });
        inodes.sort_unstable();
        assert!(inodes.is_sorted_by(|a, b| a < b) && !inodes.contains(&root), "{inodes:?} under {root}");
    });
}

#[test]
fn pipes_sockets_and_devices_work() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("dev");
        let (zero, unused) = (stat("/dev/zero").rdev(), makedev(240, 70_000));
        mknodat(CWD, view.join("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        mknodat(CWD, view.join("zero"), FileType::CharacterDevice, Mode::RUSR, zero).unwrap();
        mknodat(CWD, view.join("block"), FileType::BlockDevice, Mode::empty(), unused).unwrap();
        mknodat(CWD, view.join("file"), FileType::RegularFile, Mode::RWXU, 0).unwrap();
        fs::write(view.join("file"), "text").unwrap();

        let listener = UnixListener::bind(view.join("socket")).unwrap();
        UnixStream::connect(view.join("socket")).unwrap().write_all(b"hello").unwrap();
        assert_eq!(std::io::read_to_string(listener.accept().unwrap().0).unwrap(), "hello");
        drop(listener);

        now_and_after_remount(&mut view, |view| {
            let (mut pipe, mut bytes) = (open_rw(view.join("pipe")), [1; 4]);
            pipe.write_all(b"ping").unwrap();
            pipe.read_exact(&mut bytes).unwrap();
            assert_eq!(&bytes, b"ping");
            File::open(view.join("zero")).unwrap().read_exact(&mut bytes).unwrap();
            assert_eq!(bytes, [0; 4]);
            assert!(stat(view.join("block")).file_type().is_block_device());
            assert_eq!(stat(view.join("block")).rdev(), unused);
            assert!(stat(view.join("socket")).file_type().is_socket());
            assert_holds(view.join("file"), "text");
        });
    });
}

#[test]
fn statfs_shows_the_room_below_and_the_clear_name_limit() {
    run(|sandbox| {
        let view = sandbox.volume(sandbox.tmpfs("disk", 64)).mount("");
        let room = || {
            let found = statvfs(&*view).unwrap();
            assert_eq!(found.f_namemax, 255);
            [found.f_blocks, found.f_bavail].map(|blocks| (blocks * found.f_frsize) as usize)
        };
        let [total, free] = room();
        assert!((62 * MIB..=64 * MIB).contains(&total), "{total}");
        write_synced(view.join("file"), noise(1, 8 * MIB));
        let used = free - room()[1];
        assert!((8 * MIB..9 * MIB).contains(&used), "{used}");
    });
}

#[test]
fn the_block_count_follows_what_is_written() {
    with_view(|view| {
        write_synced(view.join("file"), noise(1, MIB));
        now_and_after_remount(view, |view| {
            let used = stat(view.join("file")).blocks() as usize * 512;
            assert!((MIB..2 * MIB).contains(&used), "{used}");
        });
    });
}
