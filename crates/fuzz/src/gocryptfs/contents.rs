//! A stored file that the layer wrote, edited and then read.

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, HEADER_LEN};
use cryptfs_layers::Gocryptfs;
use wrapfs::Layer;

use crate::input::{Edit, Input};
use crate::sparse_file::SparseFile;
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "gocryptfs-contents",
    max_len: 300,
    seeds,
    quick_runs: 500,
    outcomes: &["whole", "damaged", "cut between blocks"],
    check,
};

fn seeds() -> Vec<Vec<u8>> {
    let edits = || Edit::samples().chain([4146, 18, 5].map(|at| Edit::Cut.at(at, 0)));
    let seed =
        |cipher: u8, len: u16, edit: Vec<u8>| [&[cipher, 0, 0][..], &len.to_le_bytes(), &edit].concat();
    [(0, 9000), (1, 4096), (2, 1)]
        .into_iter()
        .flat_map(|(cipher, len)| edits().map(move |edit| seed(cipher, len, edit)))
        .collect()
}

fn check(mut input: Input<'_>) -> Outcome {
    let key = super::key(&mut input);
    let (layer, below) = (Gocryptfs::new(&key), SparseFile::unaligned(&[]));
    let written: Vec<_> = (0..input.u16() % 16_000).map(|at| (at % 251) as u8).collect();
    layer.write(&Default::default(), &below, &written, 0).unwrap();
    assert!(*below.writes.lock() <= 1, "a new file takes more than one write");
    let original = below.to_vec();
    let changed = input.edited(&original);
    let below = SparseFile::unaligned(&changed);

    let (state, size) = (Default::default(), layer.clear_size(changed.len() as u64) as usize);
    let stored_len = key.settings.cipher.stored_block_len();
    let block = |file: &[u8], index| Some(file.get(HEADER_LEN..)?.chunks(stored_len).nth(index)?.to_vec());
    let mut is_damaged = false;
    for index in 0..size.div_ceil(BLOCK_LEN) {
        let is_intact = changed.get(..HEADER_LEN) == original.get(..HEADER_LEN)
            && block(&changed, index).is_some_and(|found| Some(found) == block(&original, index));
        let mut buffer = [0; BLOCK_LEN];
        let read = layer.read(&state, &below, &mut buffer, (index * BLOCK_LEN) as u64);
        let expected = written.chunks(BLOCK_LEN).nth(index).filter(|_| is_intact);
        assert_eq!(read.ok().map(|len| &buffer[..len]), expected);
        is_damaged |= !is_intact;
    }
    if is_damaged {
        return "damaged";
    }
    // The format cannot tell this from a shorter file.
    assert!(changed == original || size.is_multiple_of(BLOCK_LEN) && size <= written.len());
    if changed == original { "whole" } else { "cut between blocks" }
}
