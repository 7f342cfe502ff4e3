//! Changes a file's size.
//!
//! Only full blocks can be holes, and only the last block can be short. So a short last block is
//! always sealed, and is filled up with zeros before anything follows it.

use std::io::Result;

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, FileId, MAX_STORED_BLOCK_LEN};
use cryptfs_format::gocryptfs::size::BlockIndex;

use super::{Contents, FileCache, NO_END, ZEROS};
use crate::range_lock::RangeMode;

impl Contents<'_> {
    pub(in crate::gocryptfs) fn set_size(&self, new: u64) -> Result<()> {
        self.checked_end(new, 0)?;
        let (_guard, old) =
            self.lock(RangeMode::Exclusive, |old| BlockIndex::holding(old.min(new))..NO_END)?;
        if new == old && new > 0 {
            // Programs expect `ftruncate` to move the mtime and ctime all the same.
            return self.below.set_size(self.below.size()?);
        }
        if new <= old {
            return self.shrink(old, new);
        }
        let (id, end) = (self.id_for_writing(old)?, BlockIndex::holding(new));
        self.across_gap(id, old, end, |size| {
            let from = size.max(end.clear_start());
            match (new - from) as usize {
                0 => self.cut(new),
                len => self.write_locked(id, &ZEROS[..len], from, size),
            }
        })
    }

    /// Lets the blocks before `first` be holes in a file of `old` bytes, then runs `grow` with the
    /// size that this left. If that fails, the file goes back to its old size.
    pub(super) fn across_gap(
        &self,
        id: FileId,
        old: u64,
        first: BlockIndex,
        grow: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        if first <= BlockIndex::holding(old) {
            return grow(old);
        }
        let filled = BlockIndex::after(old).clear_start();
        let prepared = if old == 0 {
            self.below.write_at(&id.header(), 0).map(|()| self.set_cached(id, 0))
        } else {
            if filled > old {
                self.write_locked(id, &ZEROS[..(filled - old) as usize], old, old)?;
            }
            Ok(())
        };
        // The first error is the one to report. If this fails too, the file ends in more zeros.
        prepared.and_then(|()| grow(filled)).inspect_err(|_| _ = self.shrink(filled, old))
    }

    /// Cutting between blocks reads nothing, so it works on any file, however damaged.
    fn shrink(&self, old: u64, new: u64) -> Result<()> {
        let last = BlockIndex::holding(new);
        if last.used(new) == 0 {
            return self.cut(new);
        }
        let id = self.id()?;
        let start = self.layout.stored_start(last);
        let clear = &mut [0; BLOCK_LEN][..last.used(old)];
        let before = &mut [0; MAX_STORED_BLOCK_LEN][..clear.len() + self.layout.overhead()];
        self.read_stored(before, start)?;
        self.open(id, last, before, clear)?;
        if old > last.next().clear_start() {
            // On a full disk this makes the room that sealing a hole needs.
            self.cut(last.next().clear_start())?;
        }
        // The block is sealed in place and cut afterwards, so the bytes that stay never leave the
        // file, and need no new space.
        let shrunk = self.store(id, last, &clear[..last.used(new)]).and_then(|()| self.cut(new));
        shrunk.inspect_err(|_| _ = self.below.write_at(before, start.0))
    }

    /// Sets the stored size, and touches no block.
    pub(super) fn cut(&self, size: u64) -> Result<()> {
        self.below.set_size(self.layout.stored_size(size).0)?;
        let cache = &mut *self.state.cache.lock();
        *cache = FileCache { size: Some(size), id: cache.id.filter(|_| size > 0) };
        Ok(())
    }

    pub(super) fn set_cached(&self, id: FileId, size: u64) {
        *self.state.cache.lock() = FileCache { size: Some(size), id: Some(id) };
    }
}
