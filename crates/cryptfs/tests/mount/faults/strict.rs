//! `-o strict`.

use std::fs;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;
use test_support::*;

use super::{STORED_PAGE, failing_pages, put_page, read_uncached};

#[test]
fn holes_are_stored_as_sealed_zeros() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("strict");
        let (path, mut expected) = (view.join("file"), vec![0; 3 * MIB]);
        let stored = stored_by(&view, || drop(open_rw(&path)));
        let file = open_rw(&path);
        file.write_all_at(&noise(1, 10 * PAGE), 300 * PAGE as u64).unwrap();
        expected[300 * PAGE..][..10 * PAGE].copy_from_slice(&noise(1, 10 * PAGE));
        file.set_len(2 * MIB as u64).unwrap();
        fallocate(&file, FallocateFlags::empty(), 0, 3 * MIB as u64).unwrap();
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&file, punch, 301 * PAGE as u64 + 5, 4 * PAGE as u64).unwrap();
        expected[301 * PAGE + 5..][..4 * PAGE].fill(0);
        drop(file);

        now_and_after_remount(&mut view, |_| assert_holds(&path, &expected));
        let stored = fs::read(stored).unwrap();
        assert!(stored.chunks_exact(STORED_PAGE).all(|page| page != [0; STORED_PAGE]));
    });
}

#[test]
fn a_zeroed_page_is_refused_and_cannot_be_sealed_by_a_partial_write() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("strict");
        let (path, bytes) = (view.join("file"), noise(1, 9 * PAGE));
        let stored = stored_by(&view, || write_synced(&path, &bytes));
        view.unmount();
        put_page(&stored, 0, &[0; STORED_PAGE]);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(open_rw(&stored), punch, 4 * STORED_PAGE as u64, STORED_PAGE as u64).unwrap();
        view.mount();

        assert_eq!(failing_pages(&path, &bytes), [0, 4]);
        // cp would skip a hole, and never meet the error.
        assert_eq!(seek(open_rw(&path), SeekFrom::Hole(0)), Ok(bytes.len() as u64));
        assert_fails(open_rw(&path).write_all_at(b"x", 4 * PAGE as u64 + 500), Errno::IO);
        assert_fails(open_rw(&path).set_len(4 * PAGE as u64 + 500), Errno::IO);
        assert_eq!(failing_pages(&path, &bytes), [0, 4]);
        view.unmount();

        let mut lenient = view.volume().mount("");
        open_rw(lenient.join("sparse")).set_len(3 * PAGE as u64).unwrap();
        assert_holds(lenient.join("sparse"), [0; 3 * PAGE]);
        lenient.unmount();
        view.mount();
        assert_eq!(failing_pages(&view.join("sparse"), &[0; 3 * PAGE]), [1]);
    });
}

#[test]
fn a_file_cut_short_or_lengthened_is_refused_at_its_end() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("strict");
        let (path, bytes) = (view.join("file"), noise(1, 3 * PAGE + 1000));
        // The stored size, and how many bytes can still be read.
        let cases = [
            (2 * STORED_PAGE, 2 * PAGE - 1),
            (2 * STORED_PAGE + 77, PAGE + 76),
            (4 * STORED_PAGE + 999, 3 * PAGE + 998),
            (4 * STORED_PAGE + 1001, 3 * PAGE + 1000),
            (6 * STORED_PAGE + 1000, 3 * PAGE + 1000),
        ];
        for (stored_size, readable) in cases {
            let stored = stored_by(&view, || write_synced(&path, &bytes));
            view.unmount();
            open_rw(stored).set_len(stored_size as u64).unwrap();
            view.mount();

            assert_fails(fs::read(&path), Errno::IO);
            assert_same(&read_uncached(&path, 0..readable).unwrap(), &bytes[..readable], stored_size);
            assert_fails(read_uncached(&path, readable..readable + 1), Errno::IO);
            assert_fails(open_rw(&path).set_len(9 * PAGE as u64), Errno::IO);
            open_rw(&path).set_len(readable as u64).unwrap();
            now_and_after_remount(&mut view, |_| assert_holds(&path, &bytes[..readable]));
            fs::remove_file(&path).unwrap();
        }
    });
}

#[test]
fn a_hole_larger_than_the_disk_is_refused_and_leaves_the_file_as_it_was() {
    run(|sandbox| {
        let mut view = sandbox.volume(sandbox.ext4("disk", 16).join("lower")).mount("strict");
        write_synced(view.join("file"), "text");
        assert_fails(open_rw(view.join("file")).set_len(1 << 40), Errno::NOSPC);
        write_synced(view.join("other"), noise(1, 4 * MIB));
        now_and_after_remount(&mut view, |view| assert_holds(view.join("file"), "text"));
    });
}
