//! Holes and reserved space. A full stored block of zeros is a hole, so both map block for block.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::block::FileId;
use cryptfs_format::gocryptfs::size::BlockIndex;
use cryptfs_format::size::Stored;
use rustix::io::Errno;
use wrapfs::Region;

use super::{Contents, NO_END, ZEROS, touched};
use crate::range_lock::RangeMode;

impl Contents<'_> {
    pub(in crate::gocryptfs) fn reserve(&self, range: Range<u64>) -> Result<()> {
        self.checked_end(range.end, 0)?;
        // A file needs its header wherever its first byte goes.
        if self.size()? == 0 {
            self.below.reserve(0..self.layout.stored_start(BlockIndex::FIRST).0)?;
        }
        self.below.reserve(self.stored_range(touched(&range)))
    }

    pub(in crate::gocryptfs) fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        let (_guard, size) = self.lock(RangeMode::Exclusive, |_| touched(&range))?;
        let (start, end) = (range.start, range.end.min(size));
        if start >= end {
            return Ok(());
        }
        let id = self.id()?;
        let whole = BlockIndex::after(start)..BlockIndex::holding(end);
        if !whole.is_empty() {
            self.punch_blocks(id, whole.clone(), size)?;
        }
        let head_end = whole.start.clear_start().min(end);
        self.zero(id, start..head_end, size)?;
        self.zero(id, whole.end.clear_start().max(head_end)..end, size)
    }

    fn punch_blocks(&self, id: FileId, blocks: Range<BlockIndex>, size: u64) -> Result<()> {
        self.below.punch_hole(self.stored_range(blocks.clone())).inspect_err(|error| {
            if Errno::from_io_error(error) == Some(Errno::NOTSUP) {
                return;
            }
            // The storage may have zeroed the parts of pages at both edges before it failed.
            for edge in [blocks.start, BlockIndex(blocks.end.0 - 1)] {
                if self.load(id, edge, size).is_err() {
                    let hole = &ZEROS[..self.layout.stored_block_len()];
                    let _ = self.below.write_at(hole, self.layout.stored_start(edge).0);
                }
            }
        })
    }

    /// Zeros a range within one block, without sealing a block that is a hole.
    fn zero(&self, id: FileId, range: Range<u64>, size: u64) -> Result<()> {
        let (index, zeros) = (BlockIndex::holding(range.start), &ZEROS[..(range.end - range.start) as usize]);
        let is_zero = || {
            self.load(id, index, size).is_ok_and(|clear| clear[index.used(range.start)..].starts_with(zeros))
        };
        if zeros.is_empty() || is_zero() { Ok(()) } else { self.write_locked(id, zeros, range.start, size) }
    }

    /// A block is called a hole only if a stored hole takes in all of it. The first block and a
    /// short last one are always data: zeros there are damage, which a copying program must meet.
    pub(in crate::gocryptfs) fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let from = BlockIndex::holding(offset);
        let (_guard, size) = self.lock(RangeMode::Shared, |_| from..NO_END)?;
        if offset >= size {
            return Ok(None);
        }
        let full_end = BlockIndex::holding(size);
        Ok(match region {
            Region::Data => {
                let data = self.next_data(from)?.min(full_end).clear_start().max(offset);
                (data < size).then_some(data)
            }
            Region::Hole => {
                Some(self.next_hole(from..full_end)?.map_or(size, |hole| hole.clear_start().max(offset)))
            }
        })
    }

    fn next_data(&self, from: BlockIndex) -> Result<BlockIndex> {
        if from == BlockIndex::FIRST {
            return Ok(from);
        }
        let found = self.below.find_region(Region::Data, self.layout.stored_start(from).0)?;
        Ok(found.map_or(NO_END, |found| self.layout.block_at(Stored(found))))
    }

    fn next_hole(&self, mut blocks: Range<BlockIndex>) -> Result<Option<BlockIndex>> {
        while !blocks.is_empty() {
            if self.next_data(blocks.start)? > blocks.start {
                return Ok(Some(blocks.start));
            }
            let next = self.layout.stored_start(blocks.start.next()).0;
            let Some(hole) = self.below.find_region(Region::Hole, next)? else { break };
            // The first block that starts at or after the stored hole.
            blocks.start = self.layout.block_at(Stored(hole.max(next) - 1)).next();
        }
        Ok(None)
    }
}
