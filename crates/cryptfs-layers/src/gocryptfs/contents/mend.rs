//! Leaves whole blocks behind after a write that failed.
//!
//! A full disk stops a write at the edge of a page, which lies inside a block. gocryptfs prevents
//! that by reserving space before every write. Mending afterwards adds no cost to writes that
//! succeed, and needs no space beyond what the failed write has allocated.

use std::io::Result;

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, FileId, MAX_STORED_BLOCK_LEN};
use cryptfs_format::gocryptfs::size::BlockIndex;

use super::{Contents, NO_END, ZEROS, each};

impl Contents<'_> {
    /// Some of the blocks in `sealed`, from `first` on, reached a file of `size` bytes. Afterwards
    /// the file has that size, and each of its blocks holds the old bytes or the new.
    pub(super) fn mend(&self, id: FileId, first: BlockIndex, sealed: &[u8], size: u64, grew: bool) {
        let was_cut = if grew { self.cut(size) } else { Ok(()) };
        if was_cut.is_err() {
            self.state.cache.lock().size = None;
        }
        if let Err(error) = was_cut.and_then(|()| self.mend_torn(id, first, sealed, size)) {
            tracing::error!(%error, "a write failed, and may have left a block damaged");
        }
    }

    fn mend_torn(&self, id: FileId, first: BlockIndex, sealed: &[u8], size: u64) -> Result<()> {
        let blocks = each(first..NO_END).zip(sealed.chunks(self.layout.stored_block_len()));
        for (index, meant) in blocks.take_while(|(index, _)| index.used(size) > 0) {
            let (used, start) = (index.used(size), self.layout.stored_start(index));
            let found = &mut [0; MAX_STORED_BLOCK_LEN][..used + self.layout.overhead()];
            self.read_stored(found, start)?;
            if found == meant {
                continue;
            }
            let mut clear = [0; BLOCK_LEN];
            if self.open(id, index, found, &mut clear[..used]).is_ok() {
                break;
            }
            self.open(id, index, meant, &mut clear[..meant.len() - self.layout.overhead()])?;
            let finish = if meant.len() == found.len() {
                self.below.write_at(meant, start.0)
            } else {
                self.store(id, index, &clear[..used])
            };
            return finish
                .or_else(|error| if self.restore_hole(index, meant)? { Ok(()) } else { Err(error) });
        }
        Ok(())
    }

    /// Finishing a block in a hole needs room, and wiping its start does not. Returns whether the
    /// block was such a one.
    fn restore_hole(&self, index: BlockIndex, meant: &[u8]) -> Result<bool> {
        let start = self.layout.stored_start(index);
        let found = &mut [0; MAX_STORED_BLOCK_LEN][..self.layout.stored_block_len()];
        let is_full = self.below.read_at(found, start.0)? == found.len();
        let landed = found.iter().zip(meant).take_while(|(found, meant)| found == meant).count();
        let was_hole = is_full && landed < found.len() && found[landed..].iter().all(|&byte| byte == 0);
        if was_hole {
            self.below.write_at(&ZEROS[..landed], start.0)?;
        }
        Ok(was_hole)
    }
}
