//! Finds data and holes, in whole blocks of the view.
//!
//! Programs count on extents being aligned to blocks, and pages are not. So a block is a hole if it
//! overlaps a stored hole and reads as zeros. Only the pages at a hole's edges are read for that.
//! The first block is always data, as the first page is.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::page::{PAGE_LEN, PAYLOAD};
use cryptfs_format::size::{PageIndex, Stored};
use wrapfs::Region;

use super::{Contents, NO_END};
use crate::range_lock::Mode;

/// The block size that a view reports.
const BLOCK: u64 = 4096;

impl Contents<'_> {
    pub(in crate::native) fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let mut from = offset - offset % BLOCK;
        let (_held, size) = self.lock(Mode::Shared, |_| PageIndex::holding(from)..NO_END)?;
        if offset >= size {
            return Ok(None);
        }
        if self.strict {
            // A program would take a hole for zeros without reading it.
            return Ok(Some(if region == Region::Data { offset } else { size }));
        }
        while from < size
            && let Some(page) = self.find_page(region, PageIndex::holding(from))?
            && page.clear_start() < size
        {
            let start = from.max(page.clear_start() - page.clear_start() % BLOCK);
            from = start + BLOCK;
            let is_hole = start > 0 && self.is_hole(start..from.min(size), size)?;
            if is_hole == (region == Region::Hole) {
                return Ok(Some(start.max(offset)));
            }
        }
        Ok((region == Region::Hole).then_some(size))
    }

    /// The first stored page of that kind from `first` on.
    fn find_page(&self, region: Region, mut first: PageIndex) -> Result<Option<PageIndex>> {
        while let Some(found) = self.below.find_region(region, first.stored_start().0)?.map(Stored) {
            if region == Region::Data {
                return Ok(Some(found.page()));
            }
            if self.is_stored_hole(found.next_page())? {
                return Ok(Some(found.next_page()));
            }
            first = found.next_page() + 1;
        }
        Ok(None)
    }

    /// Where the lower blocks are smaller than pages, a hole counts only if it takes in a whole page.
    fn is_stored_hole(&self, index: PageIndex) -> Result<bool> {
        let data = self.below.find_region(Region::Data, index.stored_start().0)?;
        Ok(data.is_none_or(|data| Stored(data).page() > index))
    }

    fn is_hole(&self, block: Range<u64>, size: u64) -> Result<bool> {
        let pages = (PageIndex::holding(block.start).0..PageIndex::after(block.end).0).map(PageIndex);
        for index in pages.clone() {
            if self.is_stored_hole(index)? {
                return Ok(pages.clone().all(|other| other == index || self.is_zero(other, &block, size)));
            }
        }
        Ok(false)
    }

    /// A page that cannot be read counts as data, so that a program that copies it meets the error.
    fn is_zero(&self, index: PageIndex, block: &Range<u64>, size: u64) -> bool {
        // A file with no authentic page has no ID, and still has holes.
        if self.is_stored_hole(index).unwrap_or(false) {
            return true;
        }
        let mut page = [0; PAGE_LEN];
        matches!(self.id(size), Ok(Some(id)) if self.load(&mut page, index, id, size).is_ok())
            && page[PAYLOAD][index.used(block.start)..index.used(block.end)].iter().all(|&byte| byte == 0)
    }
}
