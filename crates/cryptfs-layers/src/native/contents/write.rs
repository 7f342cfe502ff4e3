//! Writes clear bytes.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{FileId, PAYLOAD, Page};
use cryptfs_format::size::{PageIndex, Stored};

use super::join::Joined;
use super::pages::with_scratch;
use super::resize::Growth;
use super::{Contents, NO_END, checked_end, last_page};
use crate::range_lock::Mode;

/// Longer writes are split, which bounds the scratch space. The kernel sends none.
const MAX_WRITE: usize = 1 << 20;

/// The bytes of a write, with their place.
struct Span<'a> {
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
            let span = Span { data, offset, end, pages: PageIndex::holding(offset)..PageIndex::after(end) };
            with_scratch((span.pages.end - span.pages.start) as usize + 1, |room| {
                self.write_span(&span, room)
            })?;
        }
        Ok(())
    }

    /// `room` has the span's pages, and one more for a tail.
    fn write_span(&self, span: &Span<'_>, room: &mut [Page]) -> Result<()> {
        let (tail, pages) = room.split_last_mut().expect("there is room for the tail");
        // The inner pages do not depend on what the file holds, so they are sealed before any
        // lock is taken, if the ID is known.
        let guess = self.state.facts.lock().id.flatten();
        if let Some(id) = guess {
            self.seal_inner(span, pages, id);
        }
        let (_held, size) = self.lock(Mode::Exclusive, |size| {
            let pages = span.pages.start.previous()..span.pages.end + 1;
            if span.end > size { pages.start.min(last_page(size).previous())..NO_END } else { pages }
        })?;
        let id = self.id_for_writing(size)?;
        if (1..=last_page(size).clear_start()).contains(&span.offset) && span.end >= size {
            self.vouch_for_end(id, size)?;
        }
        if guess != Some(id) {
            self.seal_inner(span, pages, id);
        }
        let mut joined = Joined::default();
        self.seal_edge(span, pages, 0, id, size, &mut joined)?;
        if pages.len() > 1 {
            self.seal_edge(span, pages, pages.len() - 1, id, size, &mut joined)?;
        }

        self.announce(id, size, span.offset, false);
        let first = span.pages.start;
        if span.end <= size {
            self.settle(span.pages.clone(), id)?;
            self.put(pages, first)?;
        } else if self.below.is_shared() {
            tail.fill(0);
            let len = (Stored::size_for(span.end).0 - first.stored_start().0) as usize;
            let write = || self.put_bytes(&room.as_flattened()[..len], first);
            self.grow(id, size, span.end, first, Growth::ByWriting, write)?;
        } else {
            self.grow(id, size, span.end, first, Growth::SizeFirst, || self.put(pages, first))?;
            self.state.facts.lock().appended =
                pages.last().map(|page| (last_page(span.end), Box::new(*page)));
        }
        self.put_joined(&joined, id)
    }

    fn seal_inner(&self, span: &Span<'_>, pages: &mut [Page], id: FileId) {
        let last = pages.len() - 1;
        for (n, page) in pages.iter_mut().enumerate().take(last).skip(1) {
            let index = span.pages.start + n;
            span.copy_into(page, index);
            self.seal(page, index, id, 0, Neighbours::BOTH);
        }
    }

    fn seal_edge(
        &self,
        span: &Span<'_>,
        pages: &mut [Page],
        n: usize,
        id: FileId,
        size: u64,
        joined: &mut Joined,
    ) -> Result<()> {
        let (page, index) = (&mut pages[n], span.pages.start + n);
        // A page that is replaced whole need not open, so overwriting mends a damaged one.
        let mut neighbours = if index.used(span.offset) == 0 && index.used(span.end) >= index.used(size) {
            page[PAYLOAD][index.used(span.end)..].fill(0);
            self.inherit(index, id, size)?
        } else {
            self.load(page, index, id, size)?
        };
        neighbours.before |= index > span.pages.start || self.adjoins(size, index);
        neighbours.after |= index + 1 < span.pages.end;
        let neighbours = self.join(index, neighbours, id, size, joined);
        span.copy_into(page, index);
        self.seal(page, index, id, index.end_mark(size.max(span.end)), neighbours);
        Ok(())
    }
}

impl Span<'_> {
    fn copy_into(&self, page: &mut Page, index: PageIndex) {
        let part = &mut page[PAYLOAD][index.used(self.offset)..index.used(self.end)];
        let skipped = index.clear_start().saturating_sub(self.offset) as usize;
        part.copy_from_slice(&self.data[skipped..][..part.len()]);
    }
}
