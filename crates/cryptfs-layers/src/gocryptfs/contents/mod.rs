//! A file's contents, as a header and sealed blocks.
//!
//! Blocks are locked by range. A change of the size locks everything from the last block on.
//! The header is written only to an empty file, and so under a lock on all of it.
//! The mutex `cache` is taken inside a range lock or alone, never around one.

mod mend;
mod read;
mod resize;
mod sparse;
mod write;

use std::io::{Error, Result};
use std::ops::Range;

use cryptfs_format::gocryptfs::Cipher;
use cryptfs_format::gocryptfs::block::{BLOCK_LEN, BlockCipher, FileId, HEADER_LEN, MAX_STORED_BLOCK_LEN};
use cryptfs_format::gocryptfs::size::BlockIndex;
use cryptfs_format::size::Stored;
use parking_lot::Mutex;
use rustix::io::Errno;
use wrapfs::LowerFile;

use crate::damage;
use crate::range_lock::{RangeGuard, RangeLock, RangeMode};

const NO_END: BlockIndex = BlockIndex(u64::MAX);
/// Longer reads and writes are split, which bounds the scratch space. The kernel sends none.
const MAX_TRANSFER: usize = 1 << 20;
static ZEROS: [u8; MAX_STORED_BLOCK_LEN] = [0; MAX_STORED_BLOCK_LEN];

/// What has been learned about an open file.
#[derive(Default)]
pub struct FileState {
    ranges: RangeLock<BlockIndex>,
    cache: Mutex<FileCache>,
}

#[derive(Default)]
struct FileCache {
    size: Option<u64>,
    id: Option<FileId>,
}

pub(super) struct Contents<'a> {
    pub(super) blocks: &'a BlockCipher,
    pub(super) layout: Cipher,
    pub(super) state: &'a FileState,
    pub(super) below: &'a dyn LowerFile,
}

impl Contents<'_> {
    fn size(&self) -> Result<u64> {
        let mut cache = self.state.cache.lock();
        match cache.size {
            Some(size) => Ok(size),
            None => Ok(*cache.size.insert(self.layout.clear_size(Stored(self.below.size()?)))),
        }
    }

    /// Locks the blocks that `range` gives for the file's size, and returns that size.
    fn lock(
        &self,
        mode: RangeMode,
        range: impl Fn(u64) -> Range<BlockIndex>,
    ) -> Result<(RangeGuard<'_, BlockIndex>, u64)> {
        self.state.ranges.lock_by_size(mode, || self.size(), range)
    }

    /// The ID of a file that is not empty. The caller holds a range lock.
    fn id(&self) -> Result<FileId> {
        if let Some(id) = self.state.cache.lock().id {
            return Ok(id);
        }
        let mut header = [0; HEADER_LEN];
        self.read_stored(&mut header, Stored(0))?;
        self.learn_id(&header)
    }

    fn learn_id(&self, header: &[u8]) -> Result<FileId> {
        let id = FileId::from_header(header).ok_or_else(|| damage("the file's header is damaged"))?;
        Ok(*self.state.cache.lock().id.insert(id))
    }

    /// An empty file gets a new ID, which counts once the header is written.
    fn id_for_writing(&self, size: u64) -> Result<FileId> {
        if size == 0 { Ok(FileId::generate()) } else { self.id() }
    }

    /// Reads stored bytes that the file's clear size calls for.
    fn read_stored(&self, stored: &mut [u8], offset: Stored) -> Result<()> {
        if self.below.read_at(stored, offset.0)? < stored.len() {
            return Err(cut_short());
        }
        Ok(())
    }

    fn open(&self, id: FileId, index: BlockIndex, stored: &[u8], clear: &mut [u8]) -> Result<()> {
        let opened = self.blocks.open(id, index, stored, clear);
        opened.map_err(|_| damage(format!("block {} does not authenticate", index.0)))
    }

    /// A block of a file of `size` bytes, with zeros past the end.
    fn load(&self, id: FileId, index: BlockIndex, size: u64) -> Result<[u8; BLOCK_LEN]> {
        let (mut clear, used) = ([0; BLOCK_LEN], index.used(size));
        if used > 0 {
            let stored = &mut [0; MAX_STORED_BLOCK_LEN][..used + self.layout.overhead()];
            self.read_stored(stored, self.layout.stored_start(index))?;
            self.open(id, index, stored, &mut clear[..used])?;
        }
        Ok(clear)
    }

    /// Seals and writes one block, and does nothing about a failure.
    fn store(&self, id: FileId, index: BlockIndex, clear: &[u8]) -> Result<()> {
        let stored = &mut [0; MAX_STORED_BLOCK_LEN][..clear.len() + self.layout.overhead()];
        self.blocks.seal(id, index, clear, stored);
        self.below.write_at(stored, self.layout.stored_start(index).0)
    }

    /// Refuses an end that no stored file could reach.
    fn checked_end(&self, offset: u64, len: u64) -> Result<u64> {
        Ok(offset.checked_add(len).filter(|&end| end <= self.layout.max_clear_size()).ok_or(Errno::FBIG)?)
    }

    fn stored_range(&self, blocks: Range<BlockIndex>) -> Range<u64> {
        self.layout.stored_start(blocks.start).0..self.layout.stored_start(blocks.end).0
    }
}

fn cut_short() -> Error {
    damage("the stored file is cut short")
}

/// The blocks that a clear range has bytes in.
fn touched(range: &Range<u64>) -> Range<BlockIndex> {
    BlockIndex::holding(range.start)..BlockIndex::after(range.end)
}

/// Where the bytes of a clear range that fall into a block lie: in the block, and in the range.
fn overlap(index: BlockIndex, range: &Range<u64>) -> (Range<usize>, Range<usize>) {
    let in_block = index.used(range.start)..index.used(range.end);
    let skipped = index.clear_start().saturating_sub(range.start) as usize;
    (in_block.clone(), skipped..skipped + in_block.len())
}

fn each(blocks: Range<BlockIndex>) -> impl Iterator<Item = BlockIndex> {
    (blocks.start.0..blocks.end.0).map(BlockIndex)
}
