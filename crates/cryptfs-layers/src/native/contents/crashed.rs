//! Reads a file that a crash has left half written, where that has not been mended, as in a read-only mount.
//!
//! `stat` gives the size that reached the disk before the pages did. Reads end where the mend would cut the file, and
//! the kernel takes that short read for the end of the file.

use std::io::Result;

use cryptfs_format::page::{self, PAGE_LEN, PAYLOAD_LEN};
use cryptfs_format::size::{PageIndex, Stored};
use wrapfs::Region;

use super::Contents;

impl Contents<'_> {
    /// Where reads end in a file of `size` bytes. The caller holds a range lock.
    pub(super) fn readable_size(&self, size: u64) -> Result<u64> {
        if self.policy.dead_logs.is_empty() || size == 0 || !self.policy.may_lack_its_end(self.id(size)?) {
            return Ok(size);
        }
        if let Some(known) = self.state.cache.lock().readable_size {
            return Ok(known);
        }
        let readable = self.sealed_size(size)?.min(size);
        self.state.cache.lock().readable_size = Some(readable);
        Ok(readable)
    }

    fn sealed_size(&self, size: u64) -> Result<u64> {
        let mut page = [0; PAGE_LEN];
        let mut end = self.end_of_data()?.min(PageIndex::after(size));
        while end > PageIndex::FIRST {
            end = end.previous();
            self.read_stored(std::slice::from_mut(&mut page), end)?;
            if !page::is_hole(&page) {
                // A damaged page has taken its end mark along, and fails when it is read.
                let mark = self.open(&mut page, end).ok().flatten().map_or(0, |label| label.end_mark);
                return Ok(end.clear_start() + if mark == 0 { PAYLOAD_LEN as u64 } else { mark.into() });
            }
        }
        Ok(0)
    }

    /// From this page on, the stored file is one hole.
    fn end_of_data(&self) -> Result<PageIndex> {
        let mut end = 0;
        while let Some(data) = self.below.find_region(Region::Data, end)? {
            end = self.below.find_region(Region::Hole, data)?.unwrap_or(data).max(data + 1);
        }
        Ok(Stored(end).next_page())
    }
}
