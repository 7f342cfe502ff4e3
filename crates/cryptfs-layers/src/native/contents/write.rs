//! Writes clear bytes.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{FileId, PAYLOAD, Page};
use cryptfs_format::size::{PageIndex, Stored};

use super::neighbours::ResealedPages;
use super::pages::with_scratch;
use super::resize::Growth;
use super::{Contents, NO_END, checked_end, last_page};
use crate::range_lock::RangeMode;

/// Longer writes are split, which bounds the scratch space. The kernel never sends a longer one.
const MAX_WRITE: usize = 1 << 20;

/// The bytes of a write, and where they go.
struct WriteOp<'a> {
    data: &'a [u8],
    offset: u64,
    end: u64,
    pages: Range<PageIndex>,
}

impl Contents<'_> {
    pub(in crate::native) fn write(&self, data: &[u8], offset: u64) -> Result<()> {
        checked_end(offset, data.len() as u64)?;
        for (data, offset) in data.chunks(MAX_WRITE).zip((offset..).step_by(MAX_WRITE)) {
            let end = offset + data.len() as u64;
            let op = WriteOp { data, offset, end, pages: PageIndex::holding(offset)..PageIndex::after(end) };
            with_scratch((op.pages.end - op.pages.start) as usize + 1, |room| self.write_op(&op, room))?;
        }
        Ok(())
    }

    /// `room` has space for the write's pages, and one more for a tail.
    fn write_op(&self, op: &WriteOp<'_>, room: &mut [Page]) -> Result<()> {
        let (tail, pages) = room.split_last_mut().expect("there is room for the tail");
        // The inner pages do not depend on what the file holds, so they are sealed before any
        // lock is taken, if the ID is known.
        let guess = self.state.cache.lock().id.flatten();
        if let Some(id) = guess {
            self.seal_inner(op, pages, id);
        }
        let (_guard, size) = self.lock(RangeMode::Exclusive, |size| {
            let pages = op.pages.start.previous()..op.pages.end + 1;
            if op.end > size { pages.start.min(last_page(size).previous())..NO_END } else { pages }
        })?;
        let id = self.id_for_writing(size)?;
        if (1..=last_page(size).clear_start()).contains(&op.offset) && op.end >= size {
            self.verify_end(id, size)?;
        }
        if guess != Some(id) {
            self.seal_inner(op, pages, id);
        }
        let mut resealed = ResealedPages::default();
        self.seal_edge(op, pages, 0, id, size, &mut resealed)?;
        if pages.len() > 1 {
            self.seal_edge(op, pages, pages.len() - 1, id, size, &mut resealed)?;
        }

        self.log_intent(id, size, op.offset, false);
        let first = op.pages.start;
        if op.end <= size {
            self.settle(op.pages.clone(), id)?;
            self.write_pages(pages, first)?;
        } else if self.below.is_shared() {
            tail.fill(0);
            let len = (Stored::size_for(op.end).0 - first.stored_start().0) as usize;
            let write = || self.write_stored(&room.as_flattened()[..len], first);
            self.grow(id, size, op.end, first, Growth::ByWriting, write)?;
        } else {
            self.grow(id, size, op.end, first, Growth::SizeFirst, || self.write_pages(pages, first))?;
            self.state.cache.lock().appended = pages.last().map(|page| (last_page(op.end), Box::new(*page)));
        }
        self.write_resealed(&resealed, id)
    }

    fn seal_inner(&self, op: &WriteOp<'_>, pages: &mut [Page], id: FileId) {
        let last = pages.len() - 1;
        for (n, page) in pages.iter_mut().enumerate().take(last).skip(1) {
            let index = op.pages.start + n;
            op.copy_into(page, index);
            self.seal(page, index, id, 0, Neighbours::BOTH);
        }
    }

    fn seal_edge(
        &self,
        op: &WriteOp<'_>,
        pages: &mut [Page],
        n: usize,
        id: FileId,
        size: u64,
        resealed: &mut ResealedPages,
    ) -> Result<()> {
        let (page, index) = (&mut pages[n], op.pages.start + n);
        // A page that is replaced whole need not open, so overwriting mends a damaged one.
        let mut neighbours = if index.used(op.offset) == 0 && index.used(op.end) >= index.used(size) {
            page[PAYLOAD][index.used(op.end)..].fill(0);
            self.inherited_neighbours(index, id, size)?
        } else {
            self.load(page, index, id, size)?
        };
        neighbours.before |= index > op.pages.start || self.adjoins(size, index);
        neighbours.after |= index + 1 < op.pages.end;
        let neighbours = self.reseal_neighbours(index, neighbours, id, size, resealed);
        op.copy_into(page, index);
        self.seal(page, index, id, index.end_mark(size.max(op.end)), neighbours);
        Ok(())
    }
}

impl WriteOp<'_> {
    fn copy_into(&self, page: &mut Page, index: PageIndex) {
        let part = &mut page[PAYLOAD][index.used(self.offset)..index.used(self.end)];
        let skipped = index.clear_start().saturating_sub(self.offset) as usize;
        part.copy_from_slice(&self.data[skipped..][..part.len()]);
    }
}
