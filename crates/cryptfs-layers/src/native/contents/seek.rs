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

use super::{Contents, NO_END, last_page};
use crate::range_lock::RangeMode;

/// The block size that a view reports.
const BLOCK: u64 = 4096;

impl Contents<'_> {
    pub(in crate::native) fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let mut from = offset - offset % BLOCK;
        let (_guard, size) = self.lock(RangeMode::Shared, |_| PageIndex::holding(from)..NO_END)?;
        if offset >= size {
            return Ok(None);
        }
        if self.policy.strict || self.readable_size(size)? < size {
            // A program would take a hole for zeros without reading it.
            return Ok(Some(if region == Region::Data { offset } else { size }));
        }
        while from < size
            && let Some(page) = self.find_page(region, PageIndex::holding(from), size)?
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

    /// The first stored page of that kind from `first` on. Lost pages count as data, so that a program
    /// that copies the file meets the error.
    fn find_page(&self, region: Region, mut first: PageIndex, size: u64) -> Result<Option<PageIndex>> {
        if region == Region::Data {
            if self.is_stored_hole(first)? && !self.is_true_hole(first, size)? {
                return Ok(Some(first));
            }
            let last = last_page(size);
            return Ok(match self.next_data(first)? {
                None if !self.is_true_hole(last, size)? => Some(last),
                data => data,
            });
        }
        while let Some(found) = self.below.find_region(region, first.stored_start().0)?.map(Stored) {
            let page = found.next_page();
            if page >= PageIndex::after(size) || self.is_true_hole(page, size)? {
                return Ok(Some(page));
            }
            let Some(data) = self.next_data(page)? else { break };
            first = data.max(page + 1);
        }
        Ok(None)
    }

    fn is_true_hole(&self, index: PageIndex, size: u64) -> Result<bool> {
        Ok(self.is_stored_hole(index)? && !self.is_lost(self.id(size)?, index, size)?)
    }

    /// Where the lower blocks are smaller than pages, a hole counts only if it takes in a whole page.
    fn is_stored_hole(&self, index: PageIndex) -> Result<bool> {
        Ok(self.next_data(index)?.is_none_or(|data| data > index))
    }

    fn is_hole(&self, block: Range<u64>, size: u64) -> Result<bool> {
        let pages = (PageIndex::holding(block.start).0..PageIndex::after(block.end).0).map(PageIndex);
        for index in pages.clone() {
            if self.is_true_hole(index, size)? {
                return Ok(pages.clone().all(|other| other == index || self.is_zero(other, &block, size)));
            }
        }
        Ok(false)
    }

    /// A page that cannot be read counts as data, so that a program that copies it meets the error.
    fn is_zero(&self, index: PageIndex, block: &Range<u64>, size: u64) -> bool {
        // A file with no authentic page has no ID, and still has holes.
        if self.is_true_hole(index, size).unwrap_or(false) {
            return true;
        }
        let mut page = [0; PAGE_LEN];
        matches!(self.id(size), Ok(Some(id)) if self.load(&mut page, index, id, size).is_ok())
            && page[PAYLOAD][index.used(block.start)..index.used(block.end)].iter().all(|&byte| byte == 0)
    }
}
