//! Damage costs the page that it hit, and no byte that an outsider chose is returned.

use crate::layer;
use crate::memory::{FaultyFile, PAGE, PAYLOAD, noise};

/// Which pages still read, each through a new opening. Those that do must be right.
fn readable(file: &FaultyFile, data: &[u8]) -> Vec<bool> {
    let layer = layer();
    let read = |(index, expected): (usize, &[u8])| {
        let found = file.open(&layer).read(index * PAYLOAD..(index + 1) * PAYLOAD);
        found.inspect(|found| assert!(found == expected, "page {index} is wrong")).is_ok()
    };
    data.chunks(PAYLOAD).enumerate().map(read).collect()
}

fn all_but(index: usize) -> Vec<bool> {
    (0..4).map(|other| other != index).collect()
}

#[test]
fn a_flipped_bit_costs_one_page() {
    let data = noise(4 * PAYLOAD - 1);
    for index in 0..4 {
        for offset in [0, 16, 30, 32, PAGE - 1] {
            let file = FaultyFile::holding(&layer(), &data);
            file.bytes.lock()[index * PAGE + offset] ^= 1;
            assert_eq!(readable(&file, &data), all_but(index));
        }
    }
}

#[test]
fn a_page_from_another_file_or_place_costs_one_page() {
    let data = noise(4 * PAYLOAD - 1);
    let other = FaultyFile::holding(&layer(), &noise(4 * PAYLOAD - 2));
    for index in 0..4 {
        let file = FaultyFile::holding(&layer(), &data);
        for stray in [other.page(index), file.page((index + 1) % 4)] {
            file.set_page(index, &stray);
            assert_eq!(readable(&file, &data), all_but(index));
            assert!(file.open(&layer()).read_all().is_err());
        }
    }
}

#[test]
fn a_run_of_another_files_pages_at_either_end_costs_only_itself() {
    for (len, run) in [(5, 0..2), (5, 3..5), (300, 0..100), (300, 200..300)] {
        let data = noise(len * PAYLOAD);
        let file = FaultyFile::holding(&layer(), &data);
        let other = FaultyFile::holding(&layer(), &noise(len * PAYLOAD - 1));
        run.clone().for_each(|index| file.set_page(index, &other.page(index)));
        assert_eq!(readable(&file, &data), Vec::from_iter((0..len).map(|index| !run.contains(&index))));
    }
}

#[test]
fn one_authentic_page_keeps_the_files_id_wherever_it_lies() {
    let data = noise(300 * PAYLOAD);
    for index in 100..106 {
        let file = FaultyFile::holding(&layer(), &data);
        (0..300).filter(|&other| other != index).for_each(|other| file.set_page(other, &[1; PAGE]));
        let range = index * PAYLOAD..(index + 1) * PAYLOAD;
        assert!(file.open(&layer()).read(range.clone()).unwrap() == data[range]);
    }
}

#[test]
fn on_a_tie_the_earliest_page_decides() {
    let data = noise(2 * PAYLOAD);
    let file = FaultyFile::holding(&layer(), &data);
    file.set_page(1, &FaultyFile::holding(&layer(), &noise(2 * PAYLOAD - 1)).page(1));
    assert_eq!(readable(&file, &data), [true, false]);
}

#[test]
fn an_unreadable_page_costs_itself_and_never_earns_the_file_a_new_id() {
    let (layer, data) = (layer(), noise(4 * PAYLOAD));
    let file = FaultyFile::holding(&layer, &data);
    *file.unreadable.lock() = 3 * PAGE..4 * PAGE;
    assert_eq!(readable(&file, &data), all_but(3));

    *file.unreadable.lock() = 0..4 * PAGE;
    assert!(file.open(&layer).write(&data[..PAYLOAD], 0).is_err());
    *file.unreadable.lock() = 0..0;
    assert_eq!(file.open(&layer).read_all().unwrap(), data);
}

#[test]
fn a_damaged_page_refuses_a_partial_write_and_is_mended_by_a_whole_one() {
    let (layer, data) = (layer(), noise(3 * PAYLOAD));
    let file = FaultyFile::holding(&layer, &data);
    file.bytes.lock()[PAGE + 99] ^= 1;
    let (open, before) = (file.open(&layer), file.bytes.lock().clone());
    assert!(open.write(&[0; 200], PAYLOAD - 100).is_err());
    assert!(open.set_size(PAYLOAD + 5).is_err());
    assert!(*file.bytes.lock() == before);
    open.write(&data[PAYLOAD..2 * PAYLOAD], PAYLOAD).unwrap();
    assert_eq!(open.read_all().unwrap(), data);
}

#[test]
fn bytes_in_the_tail_do_not_become_a_page_after_a_shrink_within_the_last_page() {
    let (layer, mut data) = (layer(), noise(500));
    let file = FaultyFile::holding(&layer, &data);
    file.bytes.lock()[PAGE..].fill(0xee);
    let open = file.open(&layer);
    open.set_size(100).unwrap();
    open.set_size(3 * PAYLOAD).unwrap();
    data.truncate(100);
    data.resize(3 * PAYLOAD, 0);
    assert_eq!(open.read_all().unwrap(), data);
}

#[test]
fn a_file_shorter_than_a_page_fails_to_read_and_can_be_emptied() {
    let layer = layer();
    let file = FaultyFile::holding(&layer, b"text");
    file.bytes.lock().truncate(100);
    let open = file.open(&layer);
    assert_eq!(open.size(), 100);
    assert!(open.read_all().is_err());
    open.set_size(0).unwrap();
    open.write(b"new", 0).unwrap();
    assert_eq!(open.read_all().unwrap(), b"new");
}

#[test]
fn a_file_whose_pages_never_landed_reads_as_zeros_and_can_be_written() {
    let (layer, file) = (layer(), FaultyFile::default());
    file.bytes.lock().resize(3 * PAGE + 5, 0);
    file.open(&layer).write(b"x", PAYLOAD).unwrap();
    let mut expected = vec![0; 2 * PAYLOAD + 5];
    expected[PAYLOAD] = b'x';
    assert_eq!(file.open(&layer).read_all().unwrap(), expected);
}
