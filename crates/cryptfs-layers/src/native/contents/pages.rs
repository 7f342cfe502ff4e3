//! Reads, opens, seals and writes single pages.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{self, FileId, PAGE_LEN, PAYLOAD, Page, PageLabel};
use cryptfs_format::random;
use cryptfs_format::size::PageIndex;
use wrapfs::Settle;

use super::{Contents, stored_range};
use crate::{damage, scratch};

/// Lends out pages of arbitrary contents.
pub(super) fn with_scratch<T>(count: usize, work: impl FnOnce(&mut [Page]) -> T) -> T {
    scratch::lend(count * PAGE_LEN, |bytes| work(bytes.as_chunks_mut().0))
}

impl Contents<'_> {
    /// Reads stored pages that the file's size covers.
    pub(super) fn read_stored(&self, pages: &mut [Page], first: PageIndex) -> Result<()> {
        let bytes = pages.as_flattened_mut();
        if self.below.read_at(bytes, first.stored_start().0)? < bytes.len() {
            return Err(damage("the stored file was cut short while it was open"));
        }
        Ok(())
    }

    /// Opens a page in place. A hole has no label, and its payload is zeros already.
    pub(super) fn open(&self, page: &mut Page, index: PageIndex) -> Result<Option<PageLabel>> {
        if page::is_hole(page) {
            return Ok(None);
        }
        let label = self
            .cipher
            .open(page, index)
            .map_err(|_| damage(format!("page {} does not authenticate", index.0)))?;
        Ok(Some(label))
    }

    /// Reads and opens a page of the file `id`, with whatever lies past the file's end.
    pub(super) fn load_whole(
        &self,
        page: &mut Page,
        index: PageIndex,
        id: FileId,
    ) -> Result<Option<PageLabel>> {
        let appended = self.state.cache.lock().appended.take_if(|(last, _)| *last == index);
        match appended {
            Some((_, sealed)) => *page = *sealed,
            None => self.read_stored(std::slice::from_mut(page), index)?,
        }
        let label = self.open(page, index)?;
        check_owner(label, index, Some(id)).map(|()| label)
    }

    /// Gives `page` the payload that it has in a file of `size` bytes, with zeros past the end. Returns
    /// what it says of its neighbours, which its next version must carry on.
    pub(super) fn load(
        &self,
        page: &mut Page,
        index: PageIndex,
        id: FileId,
        size: u64,
    ) -> Result<Neighbours> {
        let (used, mut neighbours) = (index.used(size), Neighbours::NONE);
        if used > 0 {
            let label = self.load_whole(page, index, id)?;
            self.verify_page(Some(id), label, index, used, self.size()?)?;
            neighbours = label.map_or(neighbours, |_| Neighbours::of(page, index));
        }
        page[PAYLOAD][used..].fill(0);
        Ok(neighbours)
    }

    /// What the next version of a page that is replaced whole must say of its neighbours. The page may be damaged. Lost
    /// pages beside it stay lost.
    pub(super) fn inherited_neighbours(&self, index: PageIndex, id: FileId, size: u64) -> Result<Neighbours> {
        if index.used(size) == 0 || !id.is_marked() {
            return Ok(Neighbours::NONE);
        }
        Ok(match self.neighbours(index, id) {
            Some(Neighbours { before, after }) => {
                Neighbours { before, after: after && index.end_mark(size) == 0 }
            }
            None if self.is_lost(Some(id), index, size)? => Neighbours::BOTH,
            None => Neighbours::NONE,
        })
    }

    pub(super) fn seal(
        &self,
        page: &mut Page,
        index: PageIndex,
        id: FileId,
        end_mark: u16,
        neighbours: Neighbours,
    ) {
        let salt = if id.is_marked() { neighbours.salt(index) } else { random::public() };
        self.cipher.seal(page, index, PageLabel { file: id, end_mark }, salt);
    }

    /// Seals and writes one page of a file of `size` bytes.
    pub(super) fn store(
        &self,
        page: &mut Page,
        index: PageIndex,
        id: FileId,
        size: u64,
        neighbours: Neighbours,
    ) -> Result<()> {
        self.seal(page, index, id, index.end_mark(size), neighbours);
        self.write_pages(std::slice::from_ref(page), index)
    }

    /// Writes sealed pages.
    pub(super) fn write_pages(&self, pages: &[Page], first: PageIndex) -> Result<()> {
        self.write_stored(pages.as_flattened(), first)
    }

    /// Writes sealed pages, and whatever part of a tail follows them.
    pub(super) fn write_stored(&self, bytes: &[u8], first: PageIndex) -> Result<()> {
        let mut cache = self.state.cache.lock();
        (cache.appended, cache.readable_size) = (None, None);
        drop(cache);
        self.below.write_at(bytes, first.stored_start().0).inspect_err(|_| {
            // The first error is the one to report.
            let _ = self.mend_torn(bytes.as_chunks().0, first);
        })
    }

    /// A write that fails can stop inside a page, and that would cost the page's older bytes too.
    fn mend_torn(&self, pages: &[Page], first: PageIndex) -> Result<()> {
        let mut found = [0; PAGE_LEN];
        for (n, page) in pages.iter().enumerate() {
            self.read_stored(std::slice::from_mut(&mut found), first + n)?;
            if found == *page {
                continue;
            }
            let landed = found.iter().zip(page).take_while(|(found, sealed)| found == sealed).count();
            let was_hole = found[landed..].iter().all(|&byte| byte == 0);
            if self.open(&mut found, first + n).is_ok() {
                break;
            }
            let (bytes, start) = (if was_hole { &[0; PAGE_LEN][..landed] } else { page }, first + n);
            return self.below.write_at(bytes, start.stored_start().0);
        }
        Ok(())
    }

    /// Must precede overwriting stored pages. One that changes while the kernel writes it back
    /// can reach the disk torn, and then none of its bytes authenticate.
    pub(super) fn settle(&self, pages: Range<PageIndex>, id: FileId) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        // `sync(2)` and the kernel's own writeback send the view no FSYNC, but they leave the lower pages clean.
        let unsynced = self.synced.end(id).max(pages.start);
        if unsynced < pages.end && self.below.is_dirty(stored_range(unsynced..unsynced + 1)) == Some(false) {
            self.synced.raise(id, self.size()?);
        }
        let synced_end = self.synced.end(id).clamp(pages.start, pages.end);
        for (part, how) in [(pages.start..synced_end, Settle::Flush), (synced_end..pages.end, Settle::Wait)] {
            if !part.is_empty() {
                self.below.settle(stored_range(part), how)?;
            }
        }
        Ok(())
    }
}

pub(super) fn check_owner(label: Option<PageLabel>, index: PageIndex, id: Option<FileId>) -> Result<()> {
    match label {
        Some(label) if Some(label.file) != id => {
            Err(damage(format!("page {} belongs to another file", index.0)))
        }
        _ => Ok(()),
    }
}
