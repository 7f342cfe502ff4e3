//! Changes a file's size, in an order that a crash cannot turn into a loss.
//!
//! Every stored size that is ever set covers whole pages, so whichever of them is on the disk,
//! and whichever pages, all that was synced still opens.

use std::io::Result;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{FileId, PAGE_LEN, PAYLOAD};
use cryptfs_format::size::{PageIndex, Stored};

use super::neighbours::ResealedPages;
use super::{Contents, FileCache, NO_END, checked_end, last_page};
use crate::range_lock::RangeMode;

/// How a file gets its new size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Growth {
    SizeFirst,
    /// The write has the tail in it, as zeros. That takes a block which a hole would not, and saves a round
    /// trip. Until the tail has arrived, only the end mark says where the file ends.
    ByWriting,
}

impl Contents<'_> {
    pub(in crate::native) fn set_size(&self, new: u64) -> Result<()> {
        checked_end(new, 0)?;
        if new == 0 {
            // This must work on any file, however damaged.
            let _guard = self.state.ranges.lock(PageIndex::FIRST..NO_END, RangeMode::Exclusive);
            return self.empty();
        }
        let (_guard, old) =
            self.lock(RangeMode::Exclusive, |old| last_page(old.min(new)).previous()..NO_END)?;
        if new == old {
            // Programs expect `ftruncate` to move the mtime and ctime all the same.
            return self.below.set_size(self.below.size()?);
        }
        let id = self.id_for_writing(old)?;
        self.log_intent(id, old, old.min(new), new < old);
        if new < old {
            return self.shrink(id, old, new);
        }
        let last = last_page(new);
        let mut page = [0; PAGE_LEN];
        let mut neighbours = self.load(&mut page, last, id, old)?;
        neighbours.before |= self.adjoins(old, last);
        self.grow(id, old, new, last, Growth::SizeFirst, || self.store(&mut page, last, id, new, neighbours))
    }

    /// Whether `first` lies past the end of a file of `old` bytes, and growing to it leaves no hole.
    pub(super) fn adjoins(&self, old: u64, first: PageIndex) -> bool {
        first == last_page(old) + 1 || (self.policy.strict && first > last_page(old))
    }

    /// Grows the file from `old` to `new` bytes. `write` stores the pages from `first` to the new last one.
    pub(super) fn grow(
        &self,
        id: FileId,
        old: u64,
        new: u64,
        first: PageIndex,
        growth: Growth,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // If `write` does not reach it, the old last page loses its end mark here, or an empty
        // file gets the first page that every file has.
        let old_last = last_page(old);
        let mut left_behind = (old_last < first).then_some([0; PAGE_LEN]);
        let mut neighbours = Neighbours::NONE;
        if let Some(page) = &mut left_behind {
            neighbours =
                Neighbours { after: self.adjoins(old, first), ..self.load(page, old_last, id, old)? };
        }
        // This also puts the last page on the disk as a shrink left it. Its older version still
        // holds the cut bytes, which a crash would bring back under the new size.
        self.settle(first.min(old_last)..PageIndex::after(old), id)?;
        self.clear_past_end(id, old)?;

        if growth == Growth::SizeFirst {
            self.below.set_size(Stored::size_for(new).0)?;
        }
        let written = left_behind
            .map_or(Ok(()), |mut page| self.store(&mut page, old_last, id, new, neighbours))
            .and_then(|()| self.fill_hole(old_last + 1..first, id))
            .and_then(|()| write());
        self.set_cached_size(new, written.is_ok());
        if written.is_err() {
            // If this fails too, the file stays longer until the next mount mends it.
            let _ = self.policy.or_mark_half_done(id, old, || {
                if old == 0 { self.empty() } else { self.shrink(id, new, old) }
            });
        }
        written
    }

    fn shrink(&self, id: FileId, old: u64, new: u64) -> Result<()> {
        let last = last_page(new);
        let mut page = [0; PAGE_LEN];
        let neighbours = Neighbours { after: false, ..self.load(&mut page, last, id, new)? };
        let mut resealed = ResealedPages::default();
        let neighbours = self.reseal_neighbours(last, neighbours, id, new, &mut resealed);
        // Within one page the old tail stays, with whatever a crash left in it.
        let tail_is_clean = last < last_page(old) || self.state.cache.lock().end_is_clean;
        if last < last_page(old) {
            // Cutting to the boundary first makes the tail a hole, not the start of a page.
            let boundary = last + 1;
            self.below.set_size(boundary.stored_start().0)?;
            self.set_cached_size(boundary.clear_start(), false);
        }
        self.policy.or_mark_half_done(id, new, || {
            self.below.set_size(Stored::size_for(new).0)?;
            self.set_cached_size(new, false);
            self.settle(last..last + 1, id)?;
            self.store(&mut page, last, id, new, neighbours)
        })?;
        self.set_cached_size(new, tail_is_clean);
        self.write_resealed(&resealed, id)
    }

    fn empty(&self) -> Result<()> {
        // Under the lock, so that nobody reads a size while it changes.
        let mut cache = self.state.cache.lock();
        self.below.set_size(0)?;
        *cache = FileCache { size: Some(0), id: Some(None), end_is_clean: true, ..FileCache::default() };
        Ok(())
    }

    /// A crash can leave bytes past the end, in the last page or the tail. They must be gone from
    /// the disk before a larger size covers them.
    fn clear_past_end(&self, id: FileId, size: u64) -> Result<()> {
        if size == 0 || self.state.cache.lock().end_is_clean {
            return Ok(());
        }
        let last = last_page(size);
        let tail_start = (last + 1).stored_start().0;
        let (mut page, tail) = ([0; PAGE_LEN], self.tail(size)?);
        let dirty_tail = !is_zeros(&tail);
        // A page that does not open has nothing to bring back, and may be about to be replaced.
        let dirty_page =
            self.load_whole(&mut page, last, id).is_ok() && !is_zeros(&page[PAYLOAD][last.used(size)..]);
        if dirty_tail {
            self.below.write_at(&[0; PAGE_LEN][..tail.len()], tail_start)?;
        }
        if dirty_page {
            page[PAYLOAD][last.used(size)..].fill(0);
            let neighbours = Neighbours::of(&page, last);
            self.store(&mut page, last, id, size, neighbours)?;
        }
        if dirty_tail || dirty_page {
            self.below.sync(true)?;
        }
        Ok(())
    }

    fn set_cached_size(&self, size: u64, end_is_clean: bool) {
        let mut cache = self.state.cache.lock();
        cache.size = Some(size);
        cache.end_is_clean = end_is_clean;
        cache.appended = None;
        cache.zeros = None;
    }
}

/// `bytes` are no more than a page. This is a `memcmp`, where a search would go byte by byte.
fn is_zeros(bytes: &[u8]) -> bool {
    bytes == &[0; PAGE_LEN][..bytes.len()]
}
