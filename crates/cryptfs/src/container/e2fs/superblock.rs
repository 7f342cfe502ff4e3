//! The few fields of ext4's superblock that Cryptfs goes by. Their offsets are those of `struct ext4_super_block`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::BLOCK_SIZE;

const MAGIC: u32 = 0xef53;
/// `INCOMPAT_RECOVER`, which is set while the file system is mounted for writing.
const RECOVER: u32 = 0x4;
/// `EXT4_VALID_FS`. Any other state has `e2fsck -p` go over the whole file system.
const VALID: u32 = 0x1;

pub struct Superblock([u8; 1024]);

impl Superblock {
    /// `None` if it cannot be read, or is none.
    pub fn of(image: &File) -> Option<Self> {
        Self::at(image, 1024)
    }

    /// The backup at the start of this block.
    pub(super) fn in_block(image: &File, block: u64) -> Option<Self> {
        Self::at(image, block * BLOCK_SIZE)
    }

    /// The size of the file system, in bytes.
    pub fn size(&self) -> u64 {
        (u64::from(self.word(0x150)) << 32 | u64::from(self.word(0x4))).saturating_mul(BLOCK_SIZE)
    }

    /// The size of the journal in bytes, from the last word of `s_jnl_blocks`.
    pub fn journal_size(&self) -> u64 {
        self.word(0x14c).into()
    }

    /// Whether it is mounted, or was not unmounted. It looks damaged until its journal is replayed and its orphans are freed.
    pub fn needs_recovery(&self) -> bool {
        self.word(0x60) & RECOVER != 0 || self.word(0xe8) != 0
    }

    /// Whether `e2fsck -p` would write nothing.
    pub(super) fn is_clean(&self) -> bool {
        !self.needs_recovery() && self.word(0x38) >> 16 == VALID
    }

    fn at(image: &File, offset: u64) -> Option<Self> {
        let mut found = Self([0; _]);
        image.read_exact_at(&mut found.0, offset).ok()?;
        (found.word(0x38) & 0xffff == MAGIC).then_some(found)
    }

    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(*self.0[offset..].first_chunk().expect("it lies within the superblock"))
    }
}
