//! The native layer at work on a stored file made of real pages, strays, holes and garbage.

mod model;
pub mod strict;

use std::io::{ErrorKind, Result};

use cryptfs_format::page::{FileId, PAGE_LEN, PageCipher, PageLabel};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex};
use cryptfs_format::{Cipher, NameLimit, VolumeKey};
use cryptfs_layers::Native;
use wrapfs::{Layer, LowerFile, Region};

use self::model::Model;
use crate::input::{Input, field};
use crate::sparse_file::SparseFile;
use crate::{Outcome, Target, master};

pub const TARGET: Target = Target {
    name: "contents",
    max_len: 160,
    seeds,
    quick_runs: 1000,
    outcomes: &["sound", "mended", "damaged"],
    check,
};

const MAX_PAGES: usize = 8;
/// Pages are counted from one of these, so that a file can be huge and hold few of them.
const BASES: [u64; 4] = [0, 0, 1 << 32, MAX_CLEAR_SIZE / 4048 - 4];
/// Where in a page a range begins or ends, give or take a few bytes.
const PLACES: [u64; 4] = [0, 100, 2000, 4040];

fn seeds() -> Vec<Vec<u8>> {
    let layouts: [&[u8]; 6] =
        [&[], &[0], &[0, 0, 3, 0, 0], &[1, 0, 0, 5, 4], &[5, 1, 6, 2, 0, 0], &[3, 3, 7]];
    let mut seeds = Vec::new();
    for (n, layout) in (0..).zip(layouts) {
        for first in 0..8 {
            let steps =
                (0..8).flat_map(|step: u8| [first + step * 3, (n + step) % 5, step, first % 3, n + first]);
            seeds.push([vec![n, first / 2], field(layout), vec![n, first * 2], steps.collect()].concat());
        }
    }
    // A seek through a huge file that has no authentic page.
    seeds.push([vec![0, 3], field([3, 3, 7]), vec![5, 0], vec![6, 254, 0, 0, 0]].concat());
    seeds
}

fn stored_file(cipher: &PageCipher, base: u64, input: &mut Input<'_>) -> SparseFile {
    let file = SparseFile::default();
    let mut end = 0;
    for (&kind, n) in input.field().iter().take(MAX_PAGES).zip(0..) {
        let index = if n == 0 { 0 } else { base + n };
        // Bytes past the end are not zeros, and the end mark need not agree with the size.
        let mut page = [0x80 + n as u8 * 8 + kind % 8; PAGE_LEN];
        let label = |id| PageLabel { file: FileId([id; 16]), end_mark: u16::from(kind / 8) * 100 };
        end = index;
        match kind % 8 {
            id @ 0..=2 => cipher.seal(&mut page, PageIndex(index), label(id), [kind; 14]),
            3 => continue,
            4 => page = [0; PAGE_LEN],
            5 => cipher.seal(&mut page, PageIndex(index + 1), label(0), [kind; 14]),
            6 => {
                cipher.seal(&mut page, PageIndex(index), label(0), [kind; 14]);
                page[usize::from(kind) * 16] ^= 1;
            }
            _ => {}
        }
        file.pages.lock().insert(index, Box::new(page));
    }
    // The last of them becomes the tail.
    file.set_size(
        end.saturating_mul(4096).saturating_add(u64::from(input.u16() % 4096)).min(i64::MAX as u64),
    )
    .unwrap();
    file
}

fn check(mut input: Input<'_>) -> Outcome {
    let key = VolumeKey { master: master(), cipher: input.choose(&Cipher::ALL), name_limit: NameLimit::MAX };
    // The `strict` target has the endings that are refused.
    let (layer, cipher) = (Native::new(&key).salvaging(), PageCipher::new(&key.master, key.cipher));
    let base = input.choose(&BASES);
    let file = stored_file(&cipher, base, &mut input);
    let (mut state, mut id) = (Default::default(), None);
    let mut model = Model::of(&file, &cipher, &mut id);
    let is_sound = |model: &Model| model.size.is_some() && model.pages.values().all(Option::is_some);
    let was_sound = is_sound(&model);

    while !input.is_empty() {
        let (step, page) = (input.byte(), u64::from(input.byte()));
        let offset = (page % 8 + if page < 128 { base } else { 0 }) * 4048 + place(input.byte());
        let len = u64::from(input.byte() % 4) * 4048 + place(input.byte());
        let (end, mut expected) = (offset + len, model.clone());
        let (result, apply): (_, &dyn Fn(&mut Model)) = match step % 8 {
            0 | 1 => {
                let mut buffer = vec![0xaa; len as usize];
                let read = layer.read(&state, &file, &mut buffer, offset).ok().map(|len| &buffer[..len]);
                check_read(&model, offset, end, read);
                (Ok(()), &|_| {})
            }
            2 | 3 => (layer.write(&state, &file, &data(step, len), offset), &|model| {
                model.write(&data(step, len), offset);
            }),
            4 => {
                let size = if step < 224 { offset } else { 0 };
                (layer.set_size(&state, &file, size), &move |model| model.set_size(size))
            }
            5 => (layer.punch_hole(&state, &file, offset..end), &|model| {
                model.punch_hole(offset..end.min(MAX_CLEAR_SIZE));
            }),
            6 => {
                for region in [Region::Data, Region::Hole] {
                    check_find(&model, region, offset, layer.find_region(&state, &file, region, offset));
                }
                (layer.sync(&state, &file, false), &|_| {})
            }
            _ => {
                (state, id) = (Default::default(), None);
                model = Model::of(&file, &cipher, &mut id);
                continue;
            }
        };
        let after = Model::of(&file, &cipher, &mut id);
        match result {
            Ok(()) => {
                apply(&mut expected);
                assert!(after == expected, "the file does not hold what was written");
            }
            Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                assert!(end > MAX_CLEAR_SIZE && after == model)
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::InvalidData);
                if step % 8 == 5 && model.size.is_some() {
                    apply(&mut expected);
                }
                check_failure(&model, &expected, &after, offset, end);
            }
        }
        model = after;
    }

    layer.set_size(&state, &file, 0).expect("any file can be emptied");
    assert_eq!(file.size().unwrap(), 0);
    match (was_sound, is_sound(&model)) {
        (_, false) => "damaged",
        (false, true) => "mended",
        (true, true) => "sound",
    }
}

fn place(byte: u8) -> u64 {
    PLACES[usize::from(byte % 4)] + u64::from(byte / 4 % 16)
}

/// Bytes that show a shift, and differ from those of [`stored_file`].
fn data(step: u8, len: u64) -> Vec<u8> {
    let mut data = Vec::from_iter((0..61).map(|n| 1 + step / 4 + n)).repeat(len as usize / 61 + 1);
    data.truncate(len as usize);
    data
}

fn check_read(model: &Model, offset: u64, end: u64, read: Option<&[u8]>) {
    let range = offset..end.min(MAX_CLEAR_SIZE);
    let expected = match model.size {
        None if !range.is_empty() => None,
        size => model.read(range.start..range.end.min(size.unwrap_or(0))),
    };
    assert!(read == expected.as_deref(), "a read gives {:?} bytes, or wrong ones", read.map(<[u8]>::len));
}

/// A copy that skips holes must lose neither data nor an error.
fn check_find(model: &Model, region: Region, offset: u64, found: Result<Option<u64>>) {
    assert_eq!(found.is_ok(), model.size.is_some());
    let (Some(size), Ok(found)) = (model.size, found) else { return };
    assert!(found.is_none_or(|found| offset < size && (offset..=size).contains(&found)));
    assert!(found.is_none_or(|found| found % 4096 == 0 || found == offset || found == size));
    match (region, found) {
        (Region::Data, _) => assert!(found != Some(size) && model.is_blank(offset..found.unwrap_or(size))),
        (Region::Hole, Some(hole)) => {
            assert!(model.is_blank(hole..size.min((hole + 1).next_multiple_of(4096))))
        }
        (Region::Hole, None) => assert!(offset >= size),
    }
}

/// Only damage at an edge of the change, or of the file, may stop it. Each page then is as it was,
/// or as the change would have left it.
fn check_failure(before: &Model, expected: &Model, after: &Model, offset: u64, end: u64) {
    let Some(size) = before.size else { return assert!(after == before) };
    let edges = [offset, offset.saturating_sub(1), end.saturating_sub(1), size.saturating_sub(1)];
    assert!(edges.into_iter().any(|edge| before.is_damaged_at(edge)), "a change fails for no reason");
    assert_eq!(after.size, before.size);
    for index in before.pages.keys().chain(after.pages.keys()) {
        assert!([before, expected].iter().any(|model| model.pages.get(index) == after.pages.get(index)));
    }
}
