//! What reaches the level below, and in which order.

use cryptfs_format::intent::Intents;
use cryptfs_format::page::FileId;
use rustix::io::Errno;
use wrapfs::Settle::{Flush, Wait};

use crate::layer;
use crate::memory::Call::{SetSize, Settle, Sync, Write};
use crate::memory::{FaultyFile, PAGE, PAYLOAD, noise};

#[test]
fn growing_sets_the_size_before_it_writes_whole_pages() {
    let layer = layer();
    let file = FaultyFile::holding(&layer, b"old");
    file.open(&layer).write(&noise(PAYLOAD), 3).unwrap();
    assert_eq!(file.take_calls(), [Settle(0..PAGE, Wait), SetSize(2 * PAGE + 3), Write(0..2 * PAGE)]);
}

#[test]
fn shrinking_cuts_to_the_boundary_then_sets_the_size_then_reseals() {
    let layer = layer();
    let file = FaultyFile::holding(&layer, &noise(3 * PAYLOAD));
    file.open(&layer).set_size(10).unwrap();
    assert_eq!(file.take_calls(), [SetSize(PAGE), SetSize(PAGE + 10), Settle(0..PAGE, Wait), Write(0..PAGE)]);
}

#[test]
fn a_page_with_synced_bytes_is_written_out_before_it_is_resealed() {
    let layer = layer();
    let file = FaultyFile::holding(&layer, &noise(PAYLOAD));
    file.open(&layer).sync();
    file.open(&layer).write(&noise(2 * PAYLOAD), PAYLOAD).unwrap();
    file.take_calls();

    // The kernel reads the last synced bytes together with the start of the next page.
    let rewrite = |layer, byte| file.open(layer).write(&vec![byte; PAYLOAD + 2], PAYLOAD - 1).unwrap();
    rewrite(&layer, 0);
    let (synced, unsynced) = (Settle(0..2 * PAGE, Flush), Settle(2 * PAGE..3 * PAGE, Wait));
    assert_eq!(file.take_calls(), [synced, unsynced, Write(0..3 * PAGE)]);

    // A new mount cannot know what was synced.
    let remounted = crate::layer();
    rewrite(&remounted, 1);
    assert_eq!(file.take_calls(), [Settle(0..3 * PAGE, Flush), Write(0..3 * PAGE)]);
}

#[test]
fn a_cut_page_is_written_out_before_the_file_grows_over_the_cut() {
    let layer = layer();
    let file = FaultyFile::holding(&layer, &noise(100));
    file.open(&layer).sync();
    file.open(&layer).set_size(10).unwrap();
    file.take_calls();
    file.open(&layer).set_size(50).unwrap();
    assert_eq!(file.take_calls(), [Settle(0..PAGE, Flush), SetSize(PAGE + 50), Write(0..PAGE)]);
}

#[test]
fn what_a_crash_left_past_the_end_is_ignored_and_cleared_before_growing() {
    let data = noise(2 * PAYLOAD);
    let file = FaultyFile::holding(&layer(), &data);
    // Both pages reached the disk, but the size is an older one.
    file.bytes.lock().truncate(PAGE + 100);
    let origin = FileId(file.page(0)[..16].try_into().unwrap()).origin().unwrap();
    let layer = layer().with_dead_logs(vec![Intents::new(origin, (0, 0))]);
    let open = file.open(&layer);
    assert_eq!(open.read_all().unwrap(), data[..100]);

    open.set_size(3 * PAYLOAD).unwrap();
    assert_eq!(
        file.take_calls()[1..5],
        [Write(PAGE..PAGE + 100), Write(0..PAGE), Sync, SetSize(3 * PAGE + PAYLOAD)]
    );
    assert_eq!(open.read_all().unwrap(), [&data[..100], &[0; 3 * PAYLOAD - 100]].concat());
}

#[test]
fn a_write_that_runs_out_of_space_leaves_the_old_file() {
    for old in [0, 1, PAYLOAD, PAYLOAD + 9] {
        let (layer, data) = (layer(), noise(old));
        let file = FaultyFile::holding(&layer, &data);
        *file.full_at.lock() = Some(3 * PAGE);
        let open = file.open(&layer);
        let error = open.write(&noise(5 * PAYLOAD), old).unwrap_err();
        assert_eq!(Errno::from_io_error(&error), Some(Errno::NOSPC));
        assert_eq!(open.read_all().unwrap(), data);

        *file.full_at.lock() = None;
        file.open(&layer).set_size(old + 9000).unwrap();
        assert_eq!(file.open(&layer).read_all().unwrap(), [data, vec![0; 9000]].concat());
    }
}

#[test]
fn a_write_that_stops_inside_a_page_costs_none_of_its_older_bytes() {
    let (layer, old) = (layer(), noise(2 * PAYLOAD + 9));
    let file = FaultyFile::holding(&layer, &old);
    *file.fails_once_at.lock() = Some(2 * PAGE + PAGE / 2);
    assert!(file.open(&layer).write(b"appended", old.len()).is_err());
    assert_eq!(file.open(&layer).read_all().unwrap(), old);

    *file.fails_once_at.lock() = Some(PAGE + PAGE / 2);
    assert!(file.open(&layer).write(b"ab", PAYLOAD - 1).is_err());
    assert_eq!(
        file.open(&layer).read_all().unwrap(),
        [&old[..PAYLOAD - 1], b"ab", &old[PAYLOAD + 1..]].concat()
    );
}

#[test]
fn a_hole_that_is_filled_only_in_part_stays_a_hole() {
    let (layer, file) = (layer(), FaultyFile::default());
    file.open(&layer).set_size(3 * PAYLOAD).unwrap();
    *file.full_at.lock() = Some(PAGE + PAGE / 2);
    assert!(file.open(&layer).write(b"text", PAYLOAD).is_err());
    assert_eq!(file.open(&layer).read_all().unwrap(), [0; 3 * PAYLOAD]);
}
