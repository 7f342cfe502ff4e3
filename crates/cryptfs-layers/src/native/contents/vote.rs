//! Finds a stored file's ID, by a vote among its pages.

use std::io::Result;

use cryptfs_format::page::{FileId, PAGE_LEN};
use cryptfs_format::size::{PageIndex, Stored};
use cryptfs_format::vote;
use wrapfs::Region;

use super::Contents;

impl Contents<'_> {
    pub(super) fn vote(&self, size: u64) -> Result<Option<FileId>> {
        let owner = |index| {
            let mut page = [[0; PAGE_LEN]];
            self.read_stored(&mut page, index)?;
            Ok(self.open(&mut page[0], index).ok().flatten().map(|label| label.file))
        };
        vote::decide(PageIndex::after(size), owner, |index| self.next_data(index))
    }

    /// The first page from `index` on that may not be a hole.
    pub(super) fn next_data(&self, index: PageIndex) -> Result<Option<PageIndex>> {
        Ok(self.below.find_region(Region::Data, index.stored_start().0)?.map(|data| Stored(data).page()))
    }
}
