//! Reading a file in strict mode and by default, after an outsider zeroed pages or changed the size.

use cryptfs_format::{Cipher, NameLimit, VolumeKey};
use cryptfs_layers::Native;
use wrapfs::{Layer, LowerFile};

use super::{data, place};
use crate::input::{Input, field};
use crate::sparse_file::SparseFile;
use crate::{Outcome, Target, master};

pub const TARGET: Target =
    Target { name: "strict", max_len: 64, seeds, quick_runs: 300, outcomes: &["whole", "refused"], check };

fn seeds() -> Vec<Vec<u8>> {
    let steps = field([0, 3, 1, 1, 2, 1, 5, 2, 0, 0, 2, 0, 1, 3, 1]);
    let tampering: [&[u8]; 4] = [&[], &[0, 1], &[1, 2, 0, 0], &[1, 6, 0, 9]];
    tampering.map(|tampering| [&steps, tampering].concat()).into()
}

fn offset(input: &mut Input<'_>) -> u64 {
    u64::from(input.byte() % 6) * 4048 + place(input.byte())
}

/// Gives what the file must then hold.
fn write(layer: &Native, file: &SparseFile, mut steps: Input<'_>) -> Vec<u8> {
    let (state, mut clear) = (Default::default(), Vec::new());
    while !steps.is_empty() {
        let (step, start) = (steps.byte(), offset(&mut steps));
        let len = 1 + offset(&mut steps);
        let range = start as usize..(start + len) as usize;
        match step % 3 {
            0 => {
                layer.write(&state, file, &data(step, len), start).unwrap();
                clear.resize(clear.len().max(range.end), 0);
                clear[range].copy_from_slice(&data(step, len));
            }
            1 => {
                layer.set_size(&state, file, start).unwrap();
                clear.resize(range.start, 0);
            }
            _ => {
                layer.punch_hole(&state, file, start..start + len).unwrap();
                let size = clear.len();
                clear[range.start.min(size)..range.end.min(size)].fill(0);
            }
        }
    }
    clear
}

fn check(mut input: Input<'_>) -> Outcome {
    let bytes = Vec::from_iter(std::iter::from_fn(|| (!input.is_empty()).then(|| input.byte())));
    check_mode(Input::new(&bytes), false);
    check_mode(Input::new(&bytes), true)
}

fn check_mode(mut input: Input<'_>, strict: bool) -> Outcome {
    let key = VolumeKey { master: master(), cipher: Cipher::Aegis256, name_limit: NameLimit::MAX };
    let (layer, file) = (Native::new(&key).strict(strict).in_marked_volume(true), SparseFile::default());
    let clear = write(&layer, &file, Input::new(input.field()));
    let is_untouched = input.is_empty();
    let has_hole = (0..file.size().unwrap() / 4096).any(|page| {
        let mut bytes = [0; 4096];
        file.read_at(&mut bytes, page * 4096).is_ok_and(|_| bytes == [0; 4096])
    });
    while !input.is_empty() {
        let (resizes, page) = (input.choose(&[false, true]), u64::from(input.byte() % 14) * 4096);
        if resizes {
            // Nothing tells an emptied file from an empty one.
            file.set_size((page + u64::from(input.u16() % 4096)).max(1)).unwrap();
        } else {
            file.punch_hole(page..page + 4096).unwrap();
        }
    }

    let (state, size) = (Default::default(), layer.clear_size(file.size().unwrap()) as usize);
    let mut is_whole = true;
    // Not the length of a page, so that reads end in many places.
    for (start, buffer) in (0..).step_by(3000).zip(vec![0xaa; size].chunks_mut(3000)) {
        match layer.read(&state, &file, buffer, start as u64) {
            // Zeroed pages beside a hole pass for a part of it.
            Ok(len) if !strict && !is_untouched && has_hole => {
                let written = clear.iter().skip(start).chain(std::iter::repeat(&0));
                assert!(
                    buffer[..len].iter().zip(written).all(|(found, written)| [0, *written].contains(found))
                );
            }
            Ok(len) => assert!(clear.get(start..start + len) == Some(buffer), "bytes that nobody wrote"),
            Err(_) => is_whole = false,
        }
    }
    assert!(!is_whole || size == clear.len(), "a file cut short reads to its end");
    assert!(is_whole || !is_untouched, "a sound file is refused");
    if is_whole { "whole" } else { "refused" }
}
