//! Reading, writing and resizing files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;

use rustix::fs::{Advice, AtFlags, CWD, OFlags};
use test_support::*;

/// Around the edges of stored pages, the kernel's pages and the largest request.
const SIZES: [usize; 14] =
    [0, 1, 16, PAGE - 1, PAGE, PAGE + 1, 4095, 4096, 4097, 2 * PAGE, 8192, 256 * PAGE, MIB, 3 * MIB + 1];

fn every_size_reads_back(view: &mut View) {
    for size in SIZES {
        fs::write(view.join(size.to_string()), noise(size as u64, size)).unwrap();
    }
    now_and_after_remount(view, |view| {
        for size in SIZES {
            assert_holds(view.join(size.to_string()), noise(size as u64, size));
        }
    });
}

#[test]
fn every_size_reads_back_under_aegis() {
    run(|sandbox| {
        every_size_reads_back(&mut sandbox.volume_with("lower", &["--cipher", "aegis-256"]).mount(""));
    });
}

#[test]
fn every_size_reads_back_under_xchacha() {
    run(|sandbox| {
        let volume = sandbox.volume_with("lower", &["--cipher", "xchacha20-poly1305"]);
        every_size_reads_back(&mut volume.mount(""));
    });
}

fn reads_and_writes_at_any_offset(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let mut random = fastrand::Rng::with_seed(1);
    let mut expected = Vec::new();
    let file = open_rw(view.join("file"));
    for step in 0..300 {
        let (offset, bytes) = (random.usize(..40 * PAGE), noise(step, random.usize(1..3 * PAGE)));
        file.write_all_at(&bytes, offset as u64).unwrap();
        expected.resize(expected.len().max(offset + bytes.len()), 0);
        expected[offset..][..bytes.len()].copy_from_slice(&bytes);
        if step % 5 == 0 {
            // Otherwise the kernel's cache would merge the writes and answer the reads.
            file.sync_data().unwrap();
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).unwrap();
        }
        let offset = random.usize(..expected.len());
        let mut found = vec![0; 2 * PAGE];
        let len = file.read_at(&mut found, offset as u64).unwrap();
        assert_same(&found[..len], &expected[offset..expected.len().min(offset + 2 * PAGE)], step);
    }
    assert_eq!(file.read_at(&mut [0], expected.len() as u64).unwrap(), 0);
    drop(file);
    now_and_after_remount(&mut view, |view| assert_holds(view.join("file"), &expected));
}

#[test]
fn bytes_that_were_cut_off_come_back_as_zeros() {
    with_view(|view| {
        let old = noise(1, 3 * PAGE);
        let cuts = [0, 1, PAGE - 1, PAGE, PAGE + 1, 4096, 3 * PAGE - 1];
        for cut in cuts {
            let path = view.join(cut.to_string());
            write_synced(&path, &old);
            open_rw(&path).set_len(cut as u64).unwrap();
            assert_holds(&path, &old[..cut]);
            open_rw(&path).set_len(5 * PAGE as u64).unwrap();
        }
        now_and_after_remount(view, |view| {
            for cut in cuts {
                assert_holds(view.join(cut.to_string()), [&old[..cut], &vec![0; 5 * PAGE - cut]].concat());
            }
        });
    });
}

#[test]
fn opening_with_o_trunc_discards_flushed_and_unflushed_bytes() {
    with_view(|view| {
        write_synced(view.join("file"), noise(1, 3 * PAGE));
        let earlier = open_rw(view.join("file"));
        earlier.write_all_at(&noise(2, PAGE), 3 * PAGE as u64).unwrap();
        fs::write(view.join("file"), "short").unwrap();
        drop(earlier);
        now_and_after_remount(view, |view| assert_holds(view.join("file"), "short"));
    });
}

#[test]
fn writers_that_share_stored_pages_lose_nothing() {
    const WRITERS: usize = 4;
    with_view(|view| {
        let expected = noise(1, 400 * 4096);
        thread::scope(|scope| {
            for writer in 0..WRITERS {
                let (file, expected) = (open_rw(view.join("file")), &expected);
                scope.spawn(move || {
                    for (index, block) in expected.chunks(4096).enumerate().skip(writer).step_by(WRITERS) {
                        file.write_all_at(block, index as u64 * 4096).unwrap();
                        file.sync_data().unwrap();
                    }
                });
            }
        });
        now_and_after_remount(view, |view| assert_holds(view.join("file"), &expected));
    });
}

#[test]
fn what_fsync_or_o_sync_covered_outlives_a_killed_daemon() {
    with_view(|view| {
        let bytes = noise(1, 5 * PAGE + 7);
        let mut synced = open_rw(view.join("fsync"));
        synced.write_all(&bytes).unwrap();
        synced.sync_all().unwrap();
        let mut through = open(view.join("o_sync"), OFlags::WRONLY | OFlags::CREATE | OFlags::SYNC).unwrap();
        through.write_all(&bytes).unwrap();
        view.daemon().kill();
        drop((synced, through));
        view.remount();
        assert_holds(view.join("fsync"), &bytes);
        assert_holds(view.join("o_sync"), &bytes);
    });
}

#[test]
fn copy_file_range_copies_between_any_offsets() {
    with_view(|view| {
        let bytes = noise(1, 20 * PAGE);
        let (mut source, target) = (open_rw(view.join("source")), open_rw(view.join("target")));
        source.write_all(&bytes).unwrap();
        let (mut from, mut to) = (100, 7);
        while rustix::fs::copy_file_range(&source, Some(&mut from), &target, Some(&mut to), MIB).unwrap() > 0
        {
        }
        drop((source, target));
        let expected = [&[0; 7], &bytes[100..]].concat();
        now_and_after_remount(view, |view| assert_holds(view.join("target"), &expected));
    });
}

fn programs_run_from_the_view(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    fs::copy("/bin/echo", view.join("echo")).unwrap();
    fs::write(view.join("script"), "#!/bin/sh\necho from a script\n").unwrap();
    chmod(view.join("script"), 0o755);
    now_and_after_remount(&mut view, |view| {
        assert_eq!(sandbox.command(view.join("echo")).arg("hello").succeeds(), "hello\n");
        assert_eq!(sandbox.command(view.join("script")).succeeds(), "from a script\n");
    });
}

fn o_tmpfile_makes_a_file_that_can_be_named_later(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let (bytes, long_name) = (noise(1, 3 * PAGE), "n".repeat(255));
    let unnamed = || -> File {
        let mut file = open(&view, OFlags::RDWR | OFlags::TMPFILE).unwrap();
        file.write_all(&bytes).unwrap();
        file
    };
    let left_behind = added_by(view.lower(), || unnamed().sync_all().unwrap());
    assert!(left_behind.is_empty(), "{left_behind:?}");

    for name in ["named", &long_name] {
        let file = unnamed();
        assert_eq!(file.metadata().unwrap().nlink(), 0);
        rustix::fs::linkat(CWD, path_of(&file), CWD, view.join(name), AtFlags::SYMLINK_FOLLOW).unwrap();
        assert_eq!(file.metadata().unwrap().nlink(), 1);
    }
    now_and_after_remount(&mut view, |view| {
        assert_eq!(list(view), ["named", &long_name]);
        assert_holds(view.join("named"), &bytes);
        assert_holds(view.join(&long_name), &bytes);
    });
}

test_as_root_and_user!(
    reads_and_writes_at_any_offset,
    programs_run_from_the_view,
    o_tmpfile_makes_a_file_that_can_be_named_later,
);

#[test]
fn a_large_file_streams_from_a_disk_without_filling_the_lower_cache() {
    run(|sandbox| {
        let mut view = sandbox.volume(sandbox.ext4("disk", 128).join("lower")).mount("");
        let bytes = noise(1, 40 * MIB + 123);
        let stored = stored_by(&view, || write_synced(view.join("file"), &bytes));
        view.remount();
        rustix::fs::fadvise(fs::File::open(&stored).unwrap(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
        assert_holds(view.join("file"), &bytes);
        let cached = sandbox.command("fincore").args(["-bno", "RES"]).arg(stored).succeeds();
        assert!(cached.trim().parse::<usize>().unwrap() < bytes.len() / 2, "{cached} bytes are cached twice");
    });
}

#[test]
fn walking_a_tree_leaves_the_access_times_of_unread_files() {
    with_view(|view| {
        let long_ago = std::time::SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000);
        let folders: Vec<_> = (0..100).map(|n| view.join(format!("{}/{}", n / 10, n % 10))).collect();
        for folder in &folders {
            fs::create_dir_all(folder).unwrap();
            for name in ["a", "b", "c", "d", "unread"] {
                fs::write(folder.join(name), name).unwrap();
                open_rw(folder.join(name)).set_times(fs::FileTimes::new().set_accessed(long_ago)).unwrap();
            }
        }
        view.remount();
        for folder in &folders {
            assert_eq!((list(folder.parent().unwrap()).len(), list(folder).len()), (10, 5));
            ["a", "b", "c", "d"].into_iter().for_each(|name| assert_holds(folder.join(name), name));
        }
        view.remount();
        assert!(folders.iter().all(|folder| stat(folder.join("unread")).accessed().unwrap() == long_ago));
    });
}
