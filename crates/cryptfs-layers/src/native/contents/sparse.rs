//! Holes and reserved space. A stored page of zeros is a hole, so both map page for page.

use std::collections::BTreeSet;
use std::io::Result;
use std::ops::Range;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{self, FileId, PAGE_LEN, PAYLOAD, Page};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex};
use rustix::io::Errno;

use super::pages::with_scratch;
use super::{Contents, checked_end, last_page, stored_range};
use crate::range_lock::RangeMode;

impl Contents<'_> {
    pub(in crate::native) fn reserve(&self, range: Range<u64>) -> Result<()> {
        checked_end(range.end, 0)?;
        self.below.reserve(stored_range(PageIndex::holding(range.start)..PageIndex::after(range.end)))
    }

    pub(in crate::native) fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        let range = range.start.min(MAX_CLEAR_SIZE)..range.end.min(MAX_CLEAR_SIZE);
        // The pages beside the new hole are resealed, so that they no longer record their neighbours as sealed.
        let touched = PageIndex::holding(range.start)..PageIndex::after(range.end);
        let (_guard, size) =
            self.lock(RangeMode::Exclusive, |_| touched.start.previous()..touched.end + 1)?;
        let end = range.end.min(size);
        if range.start >= end {
            return Ok(());
        }
        let id = self.id_for_writing(size)?;
        // The file's first and last page stay sealed: they decide its ID, and mark its end.
        let whole = PageIndex::after(range.start).max(PageIndex::FIRST + 1)
            ..PageIndex::holding(end).min(last_page(size));
        let is_marked_hole = !whole.is_empty() && !self.policy.strict && id.is_marked();
        let mut edges = BTreeSet::from([touched.start, last_page(end)]);
        edges.extend([whole.start.previous(), whole.end].into_iter().filter(|_| is_marked_hole));

        // The edge pages are read before the punch, after which lost zeros beside them would look like the new hole.
        let mut pages = Vec::new();
        for index in edges.into_iter().filter(|index| !whole.contains(index)) {
            let part = index.used(range.start)..index.used(end);
            let Some((page, mut neighbours)) = self.zeroed(index, part, id, size)? else { continue };
            neighbours.before &= !is_marked_hole || index != whole.end;
            neighbours.after &= !is_marked_hole || index + 1 != whole.start;
            pages.push((index, page, neighbours));
        }
        // As after a shrink, zeros at the end of the file may then have been synced.
        self.log_intent(id, size, range.start, true);
        if self.policy.strict {
            self.settle(whole.clone(), id)?;
            self.fill_hole(whole, id)?;
        } else if !whole.is_empty() {
            self.below.punch_hole(stored_range(whole))?;
        }
        self.state.cache.lock().zeros = None;
        self.policy.or_mark_half_done(id, size, || {
            pages.into_iter().try_for_each(|(index, mut page, neighbours)| {
                self.settle(index..index + 1, id)?;
                self.store(&mut page, index, id, size, neighbours)
            })
        })
    }

    /// A page with zeros in `part`, or `None` if it is a hole that can stay one.
    fn zeroed(
        &self,
        index: PageIndex,
        part: Range<usize>,
        id: FileId,
        size: u64,
    ) -> Result<Option<(Page, Neighbours)>> {
        let mut page = [0; PAGE_LEN];
        if part.len() == index.used(size) {
            if index == last_page(size) {
                self.verify_end(id, size)?;
            }
            return Ok(Some((page, self.inherited_neighbours(index, id, size)?)));
        }
        let neighbours = self.load(&mut page, index, id, size)?;
        let is_hole = page::is_hole(&page);
        page[PAYLOAD][part].fill(0);
        Ok((!is_hole).then_some((page, neighbours)))
    }

    /// In strict mode, stores zeros where there would be a hole. `pages` are inner ones.
    pub(super) fn fill_hole(&self, pages: Range<PageIndex>, id: FileId) -> Result<()> {
        const BATCH: u64 = 256;
        if !self.policy.strict || pages.is_empty() {
            return Ok(());
        }
        // A hole far larger than the disk then fails without being written first.
        match self.below.reserve(stored_range(pages.clone())) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => {}
            result => result?,
        }
        let mut first = pages.start;
        while first < pages.end {
            let count = (pages.end - first).min(BATCH) as usize;
            with_scratch(count, |batch| {
                for (n, page) in batch.iter_mut().enumerate() {
                    page[PAYLOAD].fill(0);
                    self.seal(page, first + n, id, 0, Neighbours::BOTH);
                }
                self.write_pages(batch, first)
            })?;
            first = first + count;
        }
        Ok(())
    }
}
