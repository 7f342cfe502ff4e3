//! Writes clear bytes.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, FileId, HEADER_LEN};
use cryptfs_format::gocryptfs::size::BlockIndex;

use super::{Contents, MAX_TRANSFER, NO_END, each, overlap, touched};
use crate::range_lock::RangeMode;
use crate::scratch;

/// The bytes of a write, and where they go.
struct WriteOp<'a> {
    data: &'a [u8],
    range: Range<u64>,
    /// Room for a header, and for each block that `range` touches.
    stored: &'a mut [u8],
}

impl Contents<'_> {
    pub(in crate::gocryptfs) fn write(&self, data: &[u8], offset: u64) -> Result<()> {
        self.checked_end(offset, data.len() as u64)?;
        for (data, offset) in data.chunks(MAX_TRANSFER).zip((offset..).step_by(MAX_TRANSFER)) {
            self.with_op(data, offset, |op| self.lock_and_write(op))?;
        }
        Ok(())
    }

    /// Writes to a file of `size` bytes, leaving no gap before `offset` that is not whole blocks.
    /// The caller holds the locks.
    pub(super) fn write_locked(&self, id: FileId, data: &[u8], offset: u64, size: u64) -> Result<()> {
        self.with_op(data, offset, |op| {
            self.seal_covered(op, id);
            self.finish(op, id, size)
        })
    }

    fn with_op(
        &self,
        data: &[u8],
        offset: u64,
        work: impl FnOnce(&mut WriteOp<'_>) -> Result<()>,
    ) -> Result<()> {
        let range = offset..offset + data.len() as u64;
        let len = HEADER_LEN + each(touched(&range)).count() * self.layout.stored_block_len();
        scratch::lend(len, |stored| work(&mut WriteOp { data, range, stored }))
    }

    fn lock_and_write(&self, op: &mut WriteOp<'_>) -> Result<()> {
        // Blocks that are covered whole do not depend on what the file holds, so they are sealed
        // before any lock is taken, if the ID is known.
        let guess = self.state.cache.lock().id;
        if let Some(id) = guess {
            self.seal_covered(op, id);
        }
        let blocks = touched(&op.range);
        let (_guard, size) = self.lock(RangeMode::Exclusive, |size| {
            if op.range.end > size {
                blocks.start.min(BlockIndex::holding(size))..NO_END
            } else {
                blocks.clone()
            }
        })?;
        let id = self.id_for_writing(size)?;
        if guess != Some(id) {
            self.seal_covered(op, id);
        }
        self.across_gap(id, size, blocks.start, |size| self.finish(op, id, size))
    }

    fn seal_covered(&self, op: &mut WriteOp<'_>, id: FileId) {
        for index in each(BlockIndex::after(op.range.start)..BlockIndex::holding(op.range.end)) {
            let clear = &op.data[overlap(index, &op.range).1];
            self.seal_into(op, id, index, clear);
        }
    }

    /// Seals the blocks at the edges, and stores everything in one write.
    fn finish(&self, op: &mut WriteOp<'_>, id: FileId, size: u64) -> Result<()> {
        let (first, last) = (BlockIndex::holding(op.range.start), BlockIndex::holding(op.range.end - 1));
        self.seal_edge(op, id, first, size)?;
        if last != first {
            self.seal_edge(op, id, last, size)?;
        }
        let new_size = size.max(op.range.end);
        let end = self.offset_in_op(op, last) + last.used(new_size) + self.layout.overhead();
        let with_header = if size == 0 && first == BlockIndex::FIRST { HEADER_LEN } else { 0 };
        op.stored[..HEADER_LEN].copy_from_slice(&id.header());
        let offset = self.layout.stored_start(first).0 - with_header as u64;
        if let Err(error) = self.below.write_at(&op.stored[HEADER_LEN - with_header..end], offset) {
            self.mend(id, first, &op.stored[HEADER_LEN..end], size, new_size > size);
            return Err(error);
        }
        if new_size > size {
            self.set_cached(id, new_size);
        }
        Ok(())
    }

    fn seal_edge(&self, op: &mut WriteOp<'_>, id: FileId, index: BlockIndex, size: u64) -> Result<()> {
        let (in_block, in_data) = overlap(index, &op.range);
        let data = &op.data[in_data];
        if in_block.start > 0 || in_block.end < index.used(size) {
            let mut clear = self.load(id, index, size)?;
            clear[in_block.clone()].copy_from_slice(data);
            self.seal_into(op, id, index, &clear[..in_block.end.max(index.used(size))]);
        } else if data.len() < BLOCK_LEN {
            // A block that is replaced whole is not read, so overwriting mends a damaged one.
            self.seal_into(op, id, index, data);
        }
        Ok(())
    }

    fn seal_into(&self, op: &mut WriteOp<'_>, id: FileId, index: BlockIndex, clear: &[u8]) {
        let start = self.offset_in_op(op, index);
        self.blocks.seal(id, index, clear, &mut op.stored[start..][..clear.len() + self.layout.overhead()]);
    }

    /// Where a block lies in the write's stored bytes.
    fn offset_in_op(&self, op: &WriteOp<'_>, index: BlockIndex) -> usize {
        HEADER_LEN
            + (index.0 - BlockIndex::holding(op.range.start).0) as usize * self.layout.stored_block_len()
    }
}
