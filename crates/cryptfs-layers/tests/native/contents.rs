//! How contents are laid out, and what concurrent use may see.

use std::sync::atomic::{AtomicBool, Ordering};

use cryptfs_format::page::{PageCipher, PageLabel};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex};
use rustix::io::Errno;
use wrapfs::Layer;

use crate::layer;
use crate::memory::{FaultyFile, PAGE, PAYLOAD, noise};

/// `None` for a hole.
fn labels(file: &FaultyFile) -> Vec<Option<PageLabel>> {
    let key = crate::key();
    let cipher = PageCipher::new(&key.master, key.cipher);
    let mut bytes = file.bytes.lock().clone();
    let (pages, tail) = bytes.as_chunks_mut();
    assert!(tail.iter().all(|&byte| byte == 0));
    let open = |(index, page): (u64, &mut [u8; PAGE])| {
        (*page != [0; PAGE]).then(|| cipher.open(page, PageIndex(index)).unwrap())
    };
    (0..).zip(pages).map(open).collect()
}

fn end_marks(file: &FaultyFile) -> Vec<Option<u16>> {
    labels(file).into_iter().map(|label| label.map(|label| label.end_mark)).collect()
}

#[test]
fn only_the_last_page_has_an_end_mark_and_both_ends_are_sealed() {
    let (layer, file) = (layer(), FaultyFile::default());
    let open = file.open(&layer);
    open.write(b"abc", 2 * PAYLOAD + 7).unwrap();
    assert_eq!(end_marks(&file), [Some(0), None, Some(10)]);
    open.set_size(5 * PAYLOAD).unwrap();
    assert_eq!(end_marks(&file), [Some(0), None, Some(0), None, Some(4048)]);
    open.write(b"d", 5 * PAYLOAD).unwrap();
    assert_eq!(end_marks(&file), [Some(0), None, Some(0), None, Some(0), Some(1)]);
    layer.punch_hole(&open.state, &file, 0..1 << 40).unwrap();
    assert_eq!(end_marks(&file), [Some(0), None, None, None, None, Some(1)]);
    open.set_size(PAYLOAD + 9).unwrap();
    assert_eq!(end_marks(&file), [Some(0), Some(9)]);
    assert_eq!(file.bytes.lock().len(), 2 * PAGE + 9);
    assert_eq!(open.read_all().unwrap(), vec![0; PAYLOAD + 9]);
}

#[test]
fn an_emptied_file_gets_a_new_id_and_no_other_does() {
    let layer = layer();
    let file = FaultyFile::holding(&layer, b"one");
    let id = || labels(&file)[0].unwrap().file;
    let first = id();
    file.open(&layer).write(b"two", 0).unwrap();
    assert_eq!(id(), first);
    let open = file.open(&layer);
    open.set_size(0).unwrap();
    open.write(b"two", 0).unwrap();
    assert_ne!(id(), first);
}

#[test]
fn rewriting_a_byte_changes_its_page_alone_and_never_repeats_it() {
    let (layer, data) = (layer(), noise(3 * PAYLOAD));
    let file = FaultyFile::holding(&layer, &data);
    let before: Vec<_> = (0..3).map(|index| file.page(index)).collect();
    file.open(&layer).write(&data[5000..5001], 5000).unwrap();
    let changed: Vec<_> = (0..3).map(|index| file.page(index) != before[index]).collect();
    assert_eq!(changed, [false, true, false]);
}

#[test]
fn a_write_longer_than_the_kernel_sends_is_whole() {
    let (layer, data) = (layer(), noise(2_500_000));
    let file = FaultyFile::default();
    file.open(&layer).write(&data, 77).unwrap();
    assert!(file.open(&layer).read_all().unwrap()[77..] == data);
}

#[test]
fn sizes_past_the_limit_are_refused() {
    let layer = layer();
    let file = FaultyFile::holding(&layer, b"kept");
    let open = file.open(&layer);
    let limit = MAX_CLEAR_SIZE as usize;
    for result in [open.write(b"x", limit), open.write(b"xy", usize::MAX), open.set_size(limit + 1)] {
        assert_eq!(Errno::from_io_error(&result.unwrap_err()), Some(Errno::FBIG));
    }
    assert_eq!(open.read(usize::MAX - 9..usize::MAX).unwrap(), b"");
    assert_eq!(open.read_all().unwrap(), b"kept");
}

#[test]
fn writers_that_share_pages_lose_nothing_and_readers_see_no_damage() {
    const WRITERS: usize = 4;
    const RECORD: usize = 1500;
    const RECORDS: usize = 400;
    let (layer, file) = (layer(), FaultyFile::default());
    let open = file.open(&layer);
    let byte = |record: usize| (record % 255 + 1) as u8;
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let start = open.size().saturating_sub(3 * PAYLOAD);
                for (at, found) in (start..).zip(open.read(start..start + 4 * PAYLOAD).unwrap()) {
                    assert!(found == 0 || found == byte(at / RECORD));
                }
            }
        });
        let write = |writer| {
            let open = &open;
            scope.spawn(move || {
                (writer..RECORDS)
                    .step_by(WRITERS)
                    .try_for_each(|n| open.write(&[byte(n); RECORD], n * RECORD))
            })
        };
        let results: Vec<_> =
            (0..WRITERS).map(write).collect::<Vec<_>>().into_iter().map(|writer| writer.join()).collect();
        done.store(true, Ordering::Relaxed);
        results.into_iter().for_each(|result| result.unwrap().unwrap());
    });
    let expected: Vec<_> = (0..RECORDS * RECORD).map(|at| byte(at / RECORD)).collect();
    assert!(file.open(&layer).read_all().unwrap() == expected);
}

#[test]
fn truncating_while_others_write_and_read_damages_nothing() {
    let (layer, file) = (layer(), FaultyFile::default());
    let open = file.open(&layer);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let open = &open;
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed);
                for _ in 0..400 {
                    let (offset, len) = (rng.usize(..5 * PAYLOAD), rng.usize(1..4 * PAYLOAD));
                    match rng.u8(..6) {
                        0 => open.set_size(0).unwrap(),
                        1 => open.set_size(offset).unwrap(),
                        2 => assert!(open.read(offset..offset + len).unwrap().iter().all(|&byte| byte < 2)),
                        _ => open.write(&vec![1; len], offset).unwrap(),
                    }
                }
            });
        }
    });
    assert_eq!(file.open(&layer).read_all().unwrap(), open.read_all().unwrap());
}
