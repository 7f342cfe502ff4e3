//! How clear sizes and offsets map to stored ones.

use super::Cipher;
use crate::size::Stored;

/// The clear bytes in each block but the last, which has from one up to this many.
pub const BLOCK_LEN: usize = 4096;
/// The length of a file's header: the format's number and the file's ID.
pub const HEADER_LEN: usize = 18;
pub(super) const TAG_LEN: usize = 16;

const BLOCK: u64 = BLOCK_LEN as u64;
const HEADER: u64 = HEADER_LEN as u64;

/// A block's place in its file, counted from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockIndex(pub u64);

impl BlockIndex {
    /// The first block.
    pub const FIRST: Self = Self(0);

    /// The block that holds the clear byte at `offset`.
    pub fn holding(offset: u64) -> Self {
        Self(offset / BLOCK)
    }

    /// The first block that starts at or after the clear `offset`. For a file's size, this is the
    /// number of its blocks.
    pub fn after(offset: u64) -> Self {
        Self(offset.div_ceil(BLOCK))
    }

    /// The block that follows.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The clear offset of the block's first byte.
    pub fn clear_start(self) -> u64 {
        self.0 * BLOCK
    }

    /// How many of the block's bytes lie inside a file of `size` clear bytes.
    pub fn used(self, size: u64) -> usize {
        size.saturating_sub(self.clear_start()).min(BLOCK) as usize
    }
}

/// The layout of files, which depends on the cipher's nonce.
impl Cipher {
    pub(super) fn nonce_len(self) -> usize {
        if self == Self::XChaCha20Poly1305 { 24 } else { 16 }
    }

    /// What sealing adds to a block.
    pub fn overhead(self) -> usize {
        self.nonce_len() + TAG_LEN
    }

    /// The stored length of a full block.
    pub fn stored_block_len(self) -> usize {
        BLOCK_LEN + self.overhead()
    }

    /// The largest clear size. Its stored size still fits a signed 64-bit offset.
    pub fn max_clear_size(self) -> u64 {
        (i64::MAX as u64 - HEADER) / self.stored_block_len() as u64 * BLOCK
    }

    /// Where a block lies in the stored file.
    pub fn stored_start(self, block: BlockIndex) -> Stored {
        Stored(HEADER + block.0 * self.stored_block_len() as u64)
    }

    /// The block that holds the stored byte at `offset`. The header counts to the first.
    pub fn block_at(self, offset: Stored) -> BlockIndex {
        BlockIndex(offset.0.saturating_sub(HEADER) / self.stored_block_len() as u64)
    }

    /// The stored size of a file of `clear` bytes, at most [`max_clear_size`](Self::max_clear_size).
    pub fn stored_size(self, clear: u64) -> Stored {
        Stored(if clear == 0 {
            0
        } else {
            HEADER + clear + BlockIndex::after(clear).0 * self.overhead() as u64
        })
    }

    /// The clear size of a stored file. A header alone is an empty file. A header or last block
    /// that is cut too short to hold anything counts as one byte, so that a reader meets the damage.
    pub fn clear_size(self, stored: Stored) -> u64 {
        let Some(body) = stored.0.checked_sub(HEADER) else { return stored.0.min(1) };
        let last = match body % self.stored_block_len() as u64 {
            0 => 0,
            rest => rest.saturating_sub(self.overhead() as u64).max(1),
        };
        self.block_at(stored).clear_start() + last
    }
}
