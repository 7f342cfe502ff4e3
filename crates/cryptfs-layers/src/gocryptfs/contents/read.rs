//! Reads clear bytes.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, HEADER_LEN};
use cryptfs_format::gocryptfs::size::BlockIndex;

use super::{Contents, MAX_TRANSFER, cut_short, each, overlap, touched};
use crate::range_lock::RangeMode;
use crate::scratch::{self, ALIGNMENT};

/// A read of this many stored bytes is widened to whole pages, which the disk can fill directly.
const LONG_READ: u64 = 256 << 10;

impl Contents<'_> {
    /// Damage fails the whole read, since a short one would be taken for the end of the file. The
    /// kernel then asks for each page by itself.
    pub(in crate::gocryptfs) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let end = offset.saturating_add(buffer.len() as u64).min(self.layout.max_clear_size());
        if offset >= end {
            return Ok(0);
        }
        // The lower file system does not keep a read from seeing half of a write.
        let (_guard, size) = self.lock(RangeMode::Shared, |_| touched(&(offset..end)))?;
        let len = end.min(size).saturating_sub(offset) as usize;
        for (part, offset) in buffer[..len].chunks_mut(MAX_TRANSFER).zip((offset..).step_by(MAX_TRANSFER)) {
            self.read_part(part, offset, size)?;
        }
        Ok(len)
    }

    fn read_part(&self, buffer: &mut [u8], offset: u64, size: u64) -> Result<()> {
        let range = offset..offset + buffer.len() as u64;
        let needed = self.needed(touched(&range), size);
        let step = if needed.end - needed.start >= LONG_READ { ALIGNMENT as u64 } else { 1 };
        let fetched = needed.start - needed.start % step
            ..needed.end.next_multiple_of(step).min(self.layout.stored_size(size).0);
        scratch::lend((fetched.end - fetched.start) as usize, |stored| {
            // What the widening added is not locked, and may have been cut away.
            if fetched.start + (self.below.read_at(stored, fetched.start)? as u64) < needed.end {
                return Err(cut_short());
            }
            let id = if fetched.start == 0 { self.learn_id(&stored[..HEADER_LEN])? } else { self.id()? };
            for index in each(touched(&range)) {
                let used = index.used(size);
                let start = (self.layout.stored_start(index).0 - fetched.start) as usize;
                let block = &stored[start..][..used + self.layout.overhead()];
                let (in_block, in_buffer) = overlap(index, &range);
                if in_block.len() == used {
                    self.open(id, index, block, &mut buffer[in_buffer])?;
                } else {
                    let clear = &mut [0; BLOCK_LEN][..used];
                    self.open(id, index, block, clear)?;
                    buffer[in_buffer].copy_from_slice(&clear[in_block]);
                }
            }
            Ok(())
        })
    }

    /// The stored bytes to read for these blocks. The header comes with the first block.
    fn needed(&self, blocks: Range<BlockIndex>, size: u64) -> Range<u64> {
        let Range { start, end } = self.stored_range(blocks.clone());
        (if blocks.start == BlockIndex::FIRST { 0 } else { start })..end.min(self.layout.stored_size(size).0)
    }
}
