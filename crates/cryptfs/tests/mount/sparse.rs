//! Holes and preallocation.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;
use test_support::*;

const M: u64 = MIB as u64;
const PUNCH: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);

/// Where `islands` writes, in a file of `SIZE` bytes.
const ISLANDS: [u64; 3] = [2 * M + 5, 6 * M - 100, 9 * M];
const ISLAND_LEN: usize = 5000;
const SIZE: u64 = 12 * M;

/// A sparse file, still open, and what it holds.
fn islands(path: &Path) -> (File, Vec<u8>) {
    let file = open_rw(path);
    file.set_len(SIZE).unwrap();
    let mut expected = vec![0; SIZE as usize];
    for offset in ISLANDS {
        let bytes = noise(offset, ISLAND_LEN);
        file.write_all_at(&bytes, offset).unwrap();
        expected[offset as usize..][..ISLAND_LEN].copy_from_slice(&bytes);
    }
    (file, expected)
}

fn data_ranges(file: &File) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    loop {
        let start = match seek(file, SeekFrom::Data(ranges.last().map_or(0, |range| range.end))) {
            Err(Errno::NXIO) => return ranges,
            start => start.unwrap(),
        };
        let end = seek(file, SeekFrom::Hole(start)).unwrap();
        assert!(start < end, "{start} is both data and a hole");
        ranges.push(start..end);
    }
}

#[track_caller]
fn assert_islands_are_data(file: &File) -> Vec<Range<u64>> {
    let ranges = data_ranges(file);
    for offset in ISLANDS {
        let covers = |range: &Range<u64>| range.start <= offset && offset + ISLAND_LEN as u64 <= range.end;
        assert!(ranges.iter().any(covers), "the bytes at {offset} are not within {ranges:?}");
    }
    ranges
}

#[test]
fn seeking_finds_the_data_and_the_holes() {
    with_view(|view| {
        drop(islands(&view.join("file")));
        now_and_after_remount(view, |view| {
            let file = File::open(view.join("file")).unwrap();
            let ranges = assert_islands_are_data(&file);
            for hole in [M / 2, 4 * M, 11 * M] {
                assert!(!ranges.iter().any(|range| range.contains(&hole)), "{hole} is within {ranges:?}");
            }
            assert!(ranges.last().unwrap().end <= SIZE);
            assert_fails(seek(&file, SeekFrom::Data(SIZE)), Errno::NXIO);
            assert_fails(seek(&file, SeekFrom::Hole(SIZE)), Errno::NXIO);
        });
    });
}

#[test]
fn data_and_holes_are_found_in_whole_blocks() {
    const BLOCK: u64 = 4096;
    // Block 84 takes in a whole stored page, and 253 begins where a page does.
    let written = [0..1, 7..9, 84..85, 120..253, 300..301].map(|run| run.start * BLOCK..run.end * BLOCK);
    with_view(|view| {
        let file = open_rw(view.join("file"));
        for range in &written {
            file.write_all_at(&vec![1; (range.end - range.start) as usize], range.start).unwrap();
        }
        drop(file);
        now_and_after_remount(view, |view| {
            let file = File::open(view.join("file")).unwrap();
            assert_eq!(data_ranges(&file), written);
            for offset in (0..301 * BLOCK).step_by(1021) {
                let next = written.iter().find(|range| offset < range.end).unwrap();
                let hole = if next.contains(&offset) { next.end } else { offset };
                assert_eq!(seek(&file, SeekFrom::Data(offset)), Ok(next.start.max(offset)));
                assert_eq!(seek(&file, SeekFrom::Hole(offset)), Ok(hole));
            }
        });
    });
}

#[test]
fn a_damaged_page_beside_a_hole_is_found_as_data() {
    with_view(|view| {
        let stored = stored_by(view, || {
            let file = open_rw(view.join("file"));
            file.write_all_at(&[1; 4096], 40 * 4096).unwrap();
            file.set_len(M).unwrap();
        });
        // Page 40 begins in block 39, after a hole.
        open_rw(stored).write_all_at(b"damage", 40 * 4096 + 100).unwrap();
        view.remount();
        assert_eq!(seek(File::open(view.join("file")).unwrap(), SeekFrom::Data(8192)), Ok(39 * 4096));
    });
}

#[test]
fn seeking_does_not_skip_data_that_was_just_written() {
    with_view(|view| {
        let (writer, _) = islands(&view.join("file"));
        let reader = File::open(view.join("file")).unwrap();
        assert_islands_are_data(&reader);
        assert_islands_are_data(&writer);

        writer.write_all_at(b"past the stored end", 2 * SIZE).unwrap();
        assert_eq!(seek(&reader, SeekFrom::Data(2 * SIZE)), Ok(2 * SIZE));
        assert_eq!(seek(&reader, SeekFrom::Hole(2 * SIZE)), Ok(2 * SIZE + 19));
    });
}

#[test]
fn seeking_does_not_skip_data_in_a_mapping_whose_file_is_closed() {
    run(|sandbox| {
        for (lower, options) in [("cached", ""), ("shared", "shared")] {
            let view = sandbox.volume(lower).mount(options);
            open_rw(view.join("file")).set_len(SIZE).unwrap();
            let reader = File::open(view.join("file")).unwrap();
            let _mapping = unflushed_islands(&view.join("file"));
            assert_islands_are_data(&reader);
        }
    });
}

/// Starting a program closes its copies of our descriptors, and any close flushes the file. Only
/// a mapping keeps data unflushed until the program looks at it.
fn unflushed_islands(path: &Path) -> (memmap2::MmapMut, Vec<u8>) {
    let file = open_rw(path);
    file.set_len(SIZE).unwrap();
    let mut mapping = map_shared(&file);
    drop(file);
    let mut expected = vec![0; SIZE as usize];
    for offset in ISLANDS {
        let (range, bytes) = (offset as usize..offset as usize + ISLAND_LEN, noise(offset, ISLAND_LEN));
        mapping[range.clone()].copy_from_slice(&bytes);
        expected[range].copy_from_slice(&bytes);
    }
    (mapping, expected)
}

#[test]
fn cp_copies_a_sparse_file_that_is_not_flushed_yet() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        for how in ["--sparse=auto", "--sparse=always"] {
            let (_mapping, expected) = unflushed_islands(&view.join(how));
            sandbox.command("cp").arg(how).arg(view.join(how)).arg("copy").succeeds();
            assert_holds(sandbox.join("copy"), expected);
        }
    });
}

#[test]
fn tar_packs_a_sparse_file_that_is_not_flushed_yet() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        let (_mapping, expected) = unflushed_islands(&view.join("file"));
        let mut tar = sandbox.command("tar");
        let packed = tar.args(["-cSf", "packed.tar", "-C"]).arg(&*view).arg("file").output().unwrap();
        // 1 says only that the file's times moved, as they do when a mapping is flushed.
        assert!(matches!(packed.status.code(), Some(0 | 1)), "{packed:?}");
        sandbox.command("tar").args(["-xf", "packed.tar"]).succeeds();
        assert_holds(sandbox.join("file"), expected);
    });
}

#[test]
fn a_file_of_many_gigabytes_takes_no_room_for_its_hole() {
    const FAR: u64 = 40 << 30;
    with_view(|view| {
        let stored = stored_by(view, || open_rw(view.join("file")).write_all_at(b"far", FAR).unwrap());
        now_and_after_remount(view, |view| {
            let file = File::open(view.join("file")).unwrap();
            let mut found = [1; 8];
            assert_eq!(file.read_at(&mut found, FAR - 2).unwrap(), 5);
            assert_eq!(&found[..5], b"\0\0far");
            file.read_exact_at(&mut found, 1 << 32).unwrap();
            assert_eq!(found, [0; 8]);
            assert!(file.metadata().unwrap().blocks() * 512 < 4 * M);
        });
        assert!(stat(stored).blocks() * 512 < 4 * M);
    });
}

#[test]
fn punching_zeroes_exactly_its_range_and_frees_the_room() {
    with_view(|view| {
        let mut expected = noise(1, 4 * MIB);
        let stored = stored_by(view, || write_synced(view.join("file"), &expected));
        let file = open_rw(view.join("file"));
        let ranges =
            [0..10, 100..200, PAGE..2 * PAGE, 20_000..20_001, MIB + 3..3 * MIB, 4 * MIB - 5000..5 * MIB];
        for range in ranges {
            fallocate(&file, PUNCH, range.start as u64, range.len() as u64).unwrap();
            expected[range.start..range.end.min(4 * MIB)].fill(0);
        }
        drop(file);
        now_and_after_remount(view, |view| assert_holds(view.join("file"), &expected));
        assert!(stat(stored).blocks() * 512 < 3 * M);
    });
}

#[test]
fn punching_covers_data_that_is_not_flushed_yet() {
    with_view(|view| {
        let file = open_rw(view.join("file"));
        let (mapping, mut expected) = unflushed_islands(&view.join("file"));
        fallocate(&file, PUNCH, ISLANDS[1] + 10, 4000).unwrap();
        expected[ISLANDS[1] as usize + 10..][..4000].fill(0);
        drop((mapping, file));
        now_and_after_remount(view, |view| assert_holds(view.join("file"), &expected));
    });
}

#[test]
fn fallocate_reserves_room_with_or_without_growing_the_file() {
    with_view(|view| {
        for (name, flags) in [("grown", FallocateFlags::empty()), ("kept", FallocateFlags::KEEP_SIZE)] {
            let stored = stored_by(view, || write_synced(view.join(name), "start"));
            fallocate(open_rw(view.join(name)), flags, 0, M).unwrap();
            fallocate(open_rw(view.join(name)), flags, 1, 2).unwrap();
            assert!(stat(stored).blocks() * 512 >= M, "{name} has no room reserved");
        }
        now_and_after_remount(view, |view| {
            assert_holds(view.join("grown"), [b"start".as_slice(), &vec![0; MIB - 5]].concat());
            assert_holds(view.join("kept"), "start");
        });
    });
}
