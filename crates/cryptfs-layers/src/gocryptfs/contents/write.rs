//! Writes clear bytes.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, FileId, HEADER_LEN};
use cryptfs_format::gocryptfs::size::BlockIndex;

use super::{Contents, MAX_TRANSFER, NO_END, each, overlap, touched};
use crate::range_lock::Mode;
use crate::scratch;

/// The bytes of a write, with their place.
struct Span<'a> {
    data: &'a [u8],
    range: Range<u64>,
    /// Room for a header, and for each block that `range` touches.
    stored: &'a mut [u8],
}

impl Contents<'_> {
    pub(in crate::gocryptfs) fn write(&self, data: &[u8], offset: u64) -> Result<()> {
        self.checked_end(offset, data.len() as u64)?;
        for (data, offset) in data.chunks(MAX_TRANSFER).zip((offset..).step_by(MAX_TRANSFER)) {
            self.with_span(data, offset, |span| self.lock_and_write(span))?;
        }
        Ok(())
    }

    /// Writes to a file of `size` bytes, leaving no gap before `offset` that is not whole blocks.
    /// The caller holds the locks.
    pub(super) fn write_locked(&self, id: FileId, data: &[u8], offset: u64, size: u64) -> Result<()> {
        self.with_span(data, offset, |span| {
            self.seal_covered(span, id);
            self.finish(span, id, size)
        })
    }

    fn with_span(
        &self,
        data: &[u8],
        offset: u64,
        work: impl FnOnce(&mut Span<'_>) -> Result<()>,
    ) -> Result<()> {
        let range = offset..offset + data.len() as u64;
        let len = HEADER_LEN + each(touched(&range)).count() * self.layout.stored_block_len();
        scratch::lend(len, |stored| work(&mut Span { data, range, stored }))
    }

    fn lock_and_write(&self, span: &mut Span<'_>) -> Result<()> {
        // Blocks that are covered whole do not depend on what the file holds, so they are sealed
        // before any lock is taken, if the ID is known.
        let guess = self.state.facts.lock().id;
        if let Some(id) = guess {
            self.seal_covered(span, id);
        }
        let blocks = touched(&span.range);
        let (_held, size) = self.lock(Mode::Exclusive, |size| {
            if span.range.end > size {
                blocks.start.min(BlockIndex::holding(size))..NO_END
            } else {
                blocks.clone()
            }
        })?;
        let id = self.id_for_writing(size)?;
        if guess != Some(id) {
            self.seal_covered(span, id);
        }
        self.across_gap(id, size, blocks.start, |size| self.finish(span, id, size))
    }

    fn seal_covered(&self, span: &mut Span<'_>, id: FileId) {
        for index in each(BlockIndex::after(span.range.start)..BlockIndex::holding(span.range.end)) {
            let clear = &span.data[overlap(index, &span.range).1];
            self.seal_into(span, id, index, clear);
        }
    }

    /// Seals the blocks at the edges, and stores everything in one write.
    fn finish(&self, span: &mut Span<'_>, id: FileId, size: u64) -> Result<()> {
        let (first, last) = (BlockIndex::holding(span.range.start), BlockIndex::holding(span.range.end - 1));
        self.seal_edge(span, id, first, size)?;
        if last != first {
            self.seal_edge(span, id, last, size)?;
        }
        let new_size = size.max(span.range.end);
        let end = self.place(span, last) + last.used(new_size) + self.layout.overhead();
        let with_header = if size == 0 && first == BlockIndex::FIRST { HEADER_LEN } else { 0 };
        span.stored[..HEADER_LEN].copy_from_slice(&id.header());
        let offset = self.layout.stored_start(first).0 - with_header as u64;
        if let Err(error) = self.below.write_at(&span.stored[HEADER_LEN - with_header..end], offset) {
            self.mend(id, first, &span.stored[HEADER_LEN..end], size, new_size > size);
            return Err(error);
        }
        if new_size > size {
            self.set_facts(id, new_size);
        }
        Ok(())
    }

    fn seal_edge(&self, span: &mut Span<'_>, id: FileId, index: BlockIndex, size: u64) -> Result<()> {
        let (in_block, in_data) = overlap(index, &span.range);
        let data = &span.data[in_data];
        if in_block.start > 0 || in_block.end < index.used(size) {
            let mut clear = self.load(id, index, size)?;
            clear[in_block.clone()].copy_from_slice(data);
            self.seal_into(span, id, index, &clear[..in_block.end.max(index.used(size))]);
        } else if data.len() < BLOCK_LEN {
            // A block that is replaced whole is not read, so overwriting mends a damaged one.
            self.seal_into(span, id, index, data);
        }
        Ok(())
    }

    fn seal_into(&self, span: &mut Span<'_>, id: FileId, index: BlockIndex, clear: &[u8]) {
        let start = self.place(span, index);
        self.blocks.seal(id, index, clear, &mut span.stored[start..][..clear.len() + self.layout.overhead()]);
    }

    /// Where a block lies in the span's stored bytes.
    fn place(&self, span: &Span<'_>, index: BlockIndex) -> usize {
        HEADER_LEN
            + (index.0 - BlockIndex::holding(span.range.start).0) as usize * self.layout.stored_block_len()
    }
}
