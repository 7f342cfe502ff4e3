//! A stored file that the layer wrote, edited and then read.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, HEADER_LEN};
use cryptfs_layers::Gocryptfs;
use parking_lot::Mutex;
use rustix::io::Errno;
use wrapfs::{Layer, LowerFile, Region, Settle};

use crate::input::{Edit, Input};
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
    let (layer, below) = (Gocryptfs::new(&key), MemoryFile::default());
    let written: Vec<_> = (0..input.u16() % 16_000).map(|at| (at % 251) as u8).collect();
    layer.write(&Default::default(), &below, &written, 0).unwrap();
    let original = below.0.lock().clone();
    let changed = input.edited(&original);
    below.0.lock().clone_from(&changed);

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

#[derive(Default)]
struct MemoryFile(Mutex<Vec<u8>>);

impl LowerFile for MemoryFile {
    fn size(&self) -> Result<u64> {
        Ok(self.0.lock().len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        std::io::Read::read(&mut self.0.lock().get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        assert_eq!((offset, self.size()?), (0, 0), "a new file takes more than one write");
        self.0.lock().extend(data);
        Ok(())
    }

    fn set_size(&self, _: u64) -> Result<()> {
        Err(Errno::NOTSUP.into())
    }

    fn reserve(&self, _: Range<u64>) -> Result<()> {
        Err(Errno::NOTSUP.into())
    }

    fn punch_hole(&self, _: Range<u64>) -> Result<()> {
        Err(Errno::NOTSUP.into())
    }

    fn find_region(&self, _: Region, _: u64) -> Result<Option<u64>> {
        Err(Errno::NOTSUP.into())
    }

    fn settle(&self, _: Range<u64>, _: Settle) -> Result<()> {
        Ok(())
    }

    fn sync(&self, _: bool) -> Result<()> {
        Ok(())
    }
}
