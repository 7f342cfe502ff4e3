//! Holes and reserved space. A stored page of zeros is a hole, so both map page for page.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::page::{self, FileId, PAGE_LEN, PAYLOAD};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex};

use super::{Contents, checked_end, last_page, stored_range};
use crate::range_lock::Mode;

impl Contents<'_> {
    pub(in crate::native) fn reserve(&self, range: Range<u64>) -> Result<()> {
        checked_end(range.end, 0)?;
        self.below.reserve(stored_range(PageIndex::holding(range.start)..PageIndex::after(range.end)))
    }

    pub(in crate::native) fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        let range = range.start.min(MAX_CLEAR_SIZE)..range.end.min(MAX_CLEAR_SIZE);
        let touched = PageIndex::holding(range.start)..PageIndex::after(range.end);
        let (_held, size) = self.lock(Mode::Exclusive, |_| touched.clone())?;
        let end = range.end.min(size);
        if range.start >= end {
            return Ok(());
        }
        let id = self.id_for_writing(size)?;
        // The file's first and last page stay sealed: they decide its ID, and mark its end.
        let whole = PageIndex::after(range.start).max(PageIndex::FIRST + 1)
            ..PageIndex::holding(end).min(last_page(size));
        if self.strict {
            self.settle(whole.clone(), id)?;
            self.fill_hole(whole.clone(), id)?;
        } else if !whole.is_empty() {
            self.below.punch_hole(stored_range(whole.clone()))?;
        }
        let (first, last) = (touched.start, last_page(end));
        for index in [first, last].into_iter().take(if first == last { 1 } else { 2 }) {
            if !whole.contains(&index) {
                self.zero(index, index.used(range.start)..index.used(end), id, size)?;
            }
        }
        Ok(())
    }

    fn zero(&self, index: PageIndex, part: Range<usize>, id: FileId, size: u64) -> Result<()> {
        let mut page = [0; PAGE_LEN];
        if part.len() < index.used(size) {
            self.load(&mut page, index, id, size)?;
            if page::is_hole(&page) {
                return Ok(());
            }
            page[PAYLOAD][part].fill(0);
        }
        self.settle(index..index + 1, id)?;
        self.store(&mut page, index, id, size)
    }
}
