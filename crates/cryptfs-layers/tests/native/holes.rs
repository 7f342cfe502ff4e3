//! Holes read as zeros, and pages that were zeroed or cut off do not.

use std::ops::Range;

use cryptfs_format::page::{FileId, PageCipher, PageLabel};
use cryptfs_format::random;
use cryptfs_format::size::PageIndex;
use cryptfs_layers::Native;
use wrapfs::Layer;

use crate::memory::{FaultyFile, PAGE, PAYLOAD, noise};
use crate::{key, layer};

fn zero(file: &FaultyFile, pages: Range<usize>) {
    file.bytes.lock()[pages.start * PAGE..pages.end * PAGE].fill(0);
}

fn failing(layer: &Native, file: &FaultyFile) -> Vec<usize> {
    let open = file.open(layer);
    let fails = |&index: &usize| open.read(index * PAYLOAD..(index + 1) * PAYLOAD).is_err();
    (0..open.size().div_ceil(PAYLOAD)).filter(fails).collect()
}

/// Seals pages again with a salt of random bytes, as release 0.1.0 does, and under the ID `id` if given.
fn reseal_as_first_release(file: &FaultyFile, pages: impl IntoIterator<Item = usize>, id: Option<FileId>) {
    let cipher = PageCipher::new(&key().master, key().cipher);
    for index in pages {
        let (mut page, at) = (file.page(index).try_into().unwrap(), PageIndex(index as u64));
        let label = cipher.open(&mut page, at).unwrap();
        cipher.seal(&mut page, at, PageLabel { file: id.unwrap_or(label.file), ..label }, random::public());
        file.set_page(index, &page);
    }
}

#[test]
fn every_run_of_zeroed_pages_fails_however_the_file_was_filled() {
    const LEN: usize = 6 * PAYLOAD - 7;
    let (layer, data) = (layer().in_marked_volume(true), noise(LEN));
    // The length of each write, whether the size is set first, and whether the writes go backwards.
    for (step, is_sized, backwards) in [LEN, 1000, 4096, PAYLOAD, 2 * PAYLOAD]
        .into_iter()
        .flat_map(|step| [(step, false, false), (step, true, false), (step, true, true), (step, false, true)])
    {
        let file = FaultyFile::default();
        file.open(&layer).set_size(if is_sized { LEN } else { 0 }).unwrap();
        let mut writes = Vec::from_iter(data.chunks(step).zip((0..).step_by(step)));
        if backwards {
            writes.reverse();
        }
        writes.into_iter().for_each(|(bytes, offset)| file.open(&layer).write(bytes, offset).unwrap());
        let sound = file.bytes.lock().clone();
        for run in (0..6).flat_map(|start| (start + 1..=6).map(move |end| start..end)) {
            *file.bytes.lock() = sound.clone();
            zero(&file, run.clone());
            assert_eq!(failing(&layer, &file), Vec::from_iter(run), "{step}, {is_sized}, {backwards}");
        }
    }
}

#[test]
fn a_sparse_file_keeps_its_holes_and_refuses_zeros_in_its_data() {
    let (layer, file) = (layer(), FaultyFile::default());
    let open = file.open(&layer);
    open.write(&noise(20 * PAYLOAD), 10 * PAYLOAD).unwrap();
    open.set_size(40 * PAYLOAD).unwrap();
    layer.punch_hole(&open.state, &file, 20 * PAYLOAD as u64..23 * PAYLOAD as u64).unwrap();
    assert_eq!(failing(&layer, &file), [0; 0]);
    zero(&file, 14..16);
    assert_eq!(failing(&layer, &file), [14, 15]);
}

#[test]
fn no_change_turns_lost_pages_into_a_hole() {
    let (layer, data) = (layer(), noise(9 * PAYLOAD));
    let file = FaultyFile::holding(&layer, &data);
    zero(&file, 3..6);
    let open = file.open(&layer);
    assert!(open.write(b"x", 4 * PAYLOAD + 1).is_err() && open.set_size(4 * PAYLOAD + 1).is_err());
    assert!(layer.punch_hole(&open.state, &file, PAYLOAD as u64..3 * PAYLOAD as u64).is_err());
    for index in [2, 4, 6] {
        open.write(&data[index * PAYLOAD..][..PAYLOAD], index * PAYLOAD).unwrap();
    }
    open.write(b"more", data.len()).unwrap();
    assert_eq!(failing(&layer, &file), [3, 5]);
}

#[test]
fn a_file_cut_anywhere_fails_at_its_end_and_no_write_hides_that() {
    let (layer, data) = (layer(), noise(3 * PAYLOAD + 100));
    let sound = FaultyFile::holding(&layer, &data).bytes.lock().clone();
    let edges = (PAGE..sound.len()).filter(|len| [0, 1, 2, 99, PAYLOAD, PAYLOAD + 1].contains(&(len % PAGE)));
    for len in edges {
        let file = FaultyFile::default();
        *file.bytes.lock() = sound[..len].into();
        let (open, size) = (file.open(&layer), file.open(&layer).size());
        assert!(open.read_all().is_err(), "{len}");
        let last = (size - 1) / PAYLOAD * PAYLOAD;
        assert!(open.write(b"x", size).is_err() && open.set_size(size + 1).is_err(), "{len}");
        assert!(last == 0 || open.write(&noise(2 * PAYLOAD), last).is_err(), "{len}");
        assert!(*file.bytes.lock() == sound[..len]);
        open.write(&noise(size), 0).unwrap();
        assert_eq!(open.read_all().unwrap(), noise(size));
    }
}

#[test]
fn a_hole_that_the_first_release_punches_in_a_marked_file_reads() {
    let layer = layer();
    for edge in [2, 6] {
        let file = FaultyFile::holding(&layer, &noise(9 * PAYLOAD));
        zero(&file, 3..6);
        reseal_as_first_release(&file, [edge], None);
        file.open(&layer).write(&noise(PAYLOAD + 1), PAYLOAD).unwrap();
        assert_eq!(failing(&layer, &file), [0; 0]);
    }
}

#[test]
fn an_unmarked_file_fails_only_where_a_cut_shows() {
    let (layer, data) = (layer().in_marked_volume(true), noise(4 * PAYLOAD + 100));
    let file = FaultyFile::holding(&layer, &data);
    reseal_as_first_release(&file, 0..5, Some(FileId::unmarked()));
    zero(&file, 1..3);
    assert_eq!(failing(&layer, &file), [0; 0]);
    file.bytes.lock().truncate(4 * PAGE + 50);
    assert_eq!(failing(&layer, &file), [3]);
    // After a crash, the tail is still a hole.
    file.bytes.lock()[4 * PAGE..].fill(0);
    assert_eq!(failing(&layer, &file), [0; 0]);
    file.bytes.lock().truncate(4 * PAGE);
    assert_eq!(failing(&layer, &file), [3]);
}
