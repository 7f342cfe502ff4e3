//! The ways in which workers read and write, and where.

use std::fs::File;
use std::io::{self, Result};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use fastrand::Rng;
use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{Advice, FallocateFlags, OFlags, SeekFrom};
use rustix::io::Errno;
use test_support::{PAGE, open, path_of};

use crate::shared_state::SharedState;

/// The kernel's page, where [`PAGE`] is the format's.
pub const BLOCK: usize = 4096;

/// A place up to `limit`, half of the time within a byte of either kind of page's edge.
pub fn place(rng: &mut Rng, limit: usize) -> usize {
    let place = rng.usize(..=limit);
    let unit = [PAGE, BLOCK][rng.usize(..2)];
    if rng.bool() { place } else { (place / unit * unit + rng.usize(..3)).saturating_sub(1).min(limit) }
}

/// At least one byte below `limit`. Most ranges are short, so that neighbours share pages.
pub fn range(rng: &mut Rng, limit: usize) -> Range<usize> {
    let start = place(rng, limit - 1);
    let longest = [100, 2 * PAGE, 2 * PAGE, 10 * PAGE, limit][rng.usize(..5)];
    start..place(rng, longest).saturating_add(start).clamp(start + 1, limit)
}

pub fn whole_blocks(range: &Range<usize>) -> Range<usize> {
    range.start / BLOCK * BLOCK..range.end.next_multiple_of(BLOCK)
}

pub fn len(file: &File) -> Result<usize> {
    Ok(file.metadata()?.len() as usize)
}

/// As much of `range` as the file has.
pub fn read(file: &File, range: Range<usize>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; range.len()];
    let mut filled = 0;
    while let count @ 1.. = file.read_at(&mut bytes[filled..], (range.start + filled) as u64)? {
        filled += count;
    }
    bytes.truncate(filled);
    Ok(bytes)
}

/// Drops the clean pages that the view has cached, so that the next read reaches the daemon.
pub fn evict(file: &File) -> Result<()> {
    Ok(rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?)
}

/// All of a file that nobody is changing, which must read to exactly its size.
pub fn read_stored(file: &File) -> Result<Vec<u8>> {
    evict(file)?;
    let size = len(file)?;
    let bytes = read(file, 0..size + 1)?;
    if bytes.len() != size {
        return Err(io::Error::other(format!("read {} bytes of {size}", bytes.len())));
    }
    Ok(bytes)
}

pub fn write_mapped(file: &File, range: Range<usize>, shared: &SharedState, source: usize) -> Result<()> {
    mapped_with(file, range, shared, source).map(drop)
}

/// Writes the noise at `source` through a mapping. The kernel does the copying, so a page that
/// cannot be had gives `EFAULT` and not a SIGBUS that would end the worker.
#[expect(unsafe_code, reason = "there is no safe way to map a file")]
pub fn mapped_with(file: &File, range: Range<usize>, shared: &SharedState, source: usize) -> Result<MmapMut> {
    // SAFETY: others change the file meanwhile, but only the kernel touches the mapped bytes.
    let mut map = unsafe { MmapOptions::new().offset(range.start as u64).len(range.len()).map_mut(file) }?;
    shared.noise_file.read_exact_at(&mut map, source as u64).map(|()| map)
}

pub fn read_direct(file: &File, blocks: Range<usize>) -> Result<Vec<u8>> {
    let mut aligned = MmapMut::map_anon(blocks.len())?;
    let direct = open(path_of(file), OFlags::RDONLY | OFlags::DIRECT)?;
    let count = direct.read_at(&mut aligned, blocks.start as u64)?;
    Ok(aligned[..count].to_vec())
}

pub fn write_direct(file: &File, bytes: &[u8], offset: usize) -> Result<()> {
    let mut aligned = MmapMut::map_anon(bytes.len())?;
    aligned.copy_from_slice(bytes);
    open(path_of(file), OFlags::WRONLY | OFlags::DIRECT)?.write_all_at(&aligned, offset as u64)
}

pub fn punch(file: &File, range: &Range<usize>) -> Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::fs::fallocate(file, flags, range.start as u64, range.len() as u64)?)
}

/// Where the next data is, if there is any.
pub fn seek_data(file: &File, from: usize) -> Result<Option<usize>> {
    match rustix::fs::seek(file, SeekFrom::Data(from as u64)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found? as usize)),
    }
}

/// The first byte of `found` that none of `versions` has in that place, if there is one. From
/// `zeros_from` on, a zero will do as well.
pub fn first_stray(found: &[u8], versions: &[&[u8]], zeros_from: usize) -> Option<usize> {
    const RUN: usize = 256;
    let is_known = |at: usize, bytes: &[u8]| {
        versions.iter().rev().any(|version| version.get(at..at + bytes.len()) == Some(bytes))
            || at >= zeros_from && bytes == &[0; RUN][..bytes.len()]
    };
    // Whole runs first, since a debug build is slow byte by byte.
    let mixed = (0..).step_by(RUN).zip(found.chunks(RUN)).filter(|(at, run)| !is_known(*at, run));
    mixed.flat_map(|(at, run)| at..at + run.len()).find(|&at| !is_known(at, &found[at..=at]))
}
