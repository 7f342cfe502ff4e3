//! Reads or copies all of a file's contents, and keeps its holes.

use std::io::{ErrorKind, Result};
use std::ops::Range;

use crate::{File, LowerFile, Region};

/// The most bytes that are read at once.
const CHUNK: u64 = 1 << 20;
/// A run of zeros becomes a hole in steps of this size.
const BLOCK: usize = 4096;

/// Fills all of `buffer`, or fails with `UnexpectedEof`.
///
/// Unlike the reads of a [`File`], this gives the page cache no advice. Those turn readahead off after short reads and
/// drop the pages behind long ones, which would hurt threads that each read their own part of one file.
pub fn read_exact(file: &File, buffer: &mut [u8], offset: u64) -> Result<()> {
    let len = file.read_without_advice(buffer, offset)?;
    if len == buffer.len() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

/// The ranges below `size` that may hold data, in pieces that cross no multiple of `piece_len`.
///
/// `find` is as [`LowerFile::find_region`]. Where it fails, the rest counts as data, and reading will tell.
pub fn data_pieces(
    size: u64,
    piece_len: u64,
    find: impl Fn(Region, u64) -> Result<Option<u64>>,
) -> impl Iterator<Item = Range<u64>> {
    let mut data = 0..0;
    std::iter::from_fn(move || {
        if data.is_empty() {
            let start =
                (data.end < size).then(|| find(Region::Data, data.end).unwrap_or(Some(data.end)))??;
            let end = (start < size).then(|| find(Region::Hole, start))?.ok().flatten();
            data = start..end.filter(|&end| end > start).unwrap_or(size).min(size);
        }
        let piece = data.start..data.end.min((data.start / piece_len + 1) * piece_len);
        data.start = piece.end;
        Some(piece)
    })
}

/// Calls `write` with the bytes and the offset of each run below `size` that is neither a hole nor blocks of zeros.
pub fn for_each_run(from: &File, size: u64, mut write: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
    let is_zeros = |block: &[u8]| block == &[0; BLOCK][..block.len()];
    let mut buffer = vec![0; size.min(CHUNK) as usize];
    for piece in data_pieces(size, CHUNK, |region, offset| from.find_region(region, offset)) {
        let bytes = &mut buffer[..(piece.end - piece.start) as usize];
        from.read_exact_at(bytes, piece.start)?;
        let (mut left, mut offset) = (&*bytes, piece.start);
        while let Some(is_hole) = left.chunks(BLOCK).next().map(is_zeros) {
            let len =
                left.chunks(BLOCK).take_while(|block| is_zeros(block) == is_hole).map(<[u8]>::len).sum();
            if !is_hole {
                write(&left[..len], offset)?;
            }
            (left, offset) = (&left[len..], offset + len as u64);
        }
    }
    Ok(())
}

/// Gives the empty file `to` the contents of `from`.
pub fn sparse(from: &File, to: &File) -> Result<()> {
    let size = from.size()?;
    to.set_size(size)?;
    for_each_run(from, size, |bytes, offset| to.write_at(bytes, offset))
}

/// The same in shared blocks, on storage that has reflinks.
pub fn reflink(from: &File, to: &File) -> Result<()> {
    Ok(rustix::fs::ioctl_ficlone(to, from)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Dir, Status, Widening, known_name};

    #[test]
    fn a_copy_has_the_same_bytes_and_stores_neither_holes_nor_zeros() {
        let root = tempfile::tempdir().unwrap();
        let dir = Dir::open(root.path(), Widening::Never).unwrap();
        let [from, to] = ["from", "to"].map(|name| dir.create_file(&known_name(name), 0o600).unwrap());
        from.write_at(&vec![0; 2 * CHUNK as usize], 0).unwrap();
        for offset in [5, CHUNK - 2, 5 * CHUNK + 7] {
            from.write_at(b"data", offset).unwrap();
        }
        from.set_size(8 * CHUNK + 1).unwrap();
        sparse(&from, &to).unwrap();
        assert!(
            std::fs::read(root.path().join("from")).unwrap()
                == std::fs::read(root.path().join("to")).unwrap()
        );
        assert!(Status::of(&to).unwrap().blocks * 512 < CHUNK);
    }
}
