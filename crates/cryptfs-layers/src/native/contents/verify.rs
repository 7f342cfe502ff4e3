//! Refuses a file's ending if the end mark disagrees with it, and zero pages that are no hole.
//!
//! Writes verify the pages that they load too, or they would seal the damage and make it authentic.

use std::io::{Error, Result};

use cryptfs_format::holes::{self, Neighbours};
use cryptfs_format::page::{self, FileId, PAGE_LEN, PageLabel};
use cryptfs_format::size::PageIndex;

use super::{Contents, last_page};
use crate::damage;
use crate::native::policy::Strictness;

fn incomplete(what: String) -> Error {
    damage(format!("{what}; if the stored file is being copied or synced, let the transfer finish"))
}

impl Contents<'_> {
    /// Fails if the first `wanted` bytes of a page must not be read. The file has the ID `id` and `size` bytes. A zero
    /// page has no label.
    pub(super) fn verify_page(
        &self,
        id: Option<FileId>,
        label: Option<PageLabel>,
        index: PageIndex,
        wanted: usize,
        size: u64,
    ) -> Result<()> {
        let page = index.0;
        let Some(PageLabel { end_mark, .. }) = label else {
            let is_lost = self.is_lost(id, index, size)?;
            return if is_lost { Err(incomplete(format!("page {page} is all zeros"))) } else { Ok(()) };
        };
        let what = if end_mark != 0 && wanted > end_mark.into() {
            "goes on past its sealed end"
        } else if index.clear_start() + wanted as u64 == size && end_mark != index.end_mark(size) {
            // The kernel never reads beyond `i_size`, so the read of the last byte must report the bytes that are gone.
            "is cut short"
        } else {
            return Ok(());
        };
        let is_refused = match self.policy.strictness(id) {
            Strictness::Crashed => false,
            Strictness::Unmarked => end_mark == 0 && !page::is_tail(&self.tail(size)?),
            Strictness::Marked | Strictness::Strict => true,
        };
        if is_refused && self.policy.salvages {
            self.state.cache.lock().has_wrong_mark = true;
        } else if is_refused {
            return Err(incomplete(format!("the file {what} in page {page}")));
        }
        Ok(())
    }

    /// Must precede replacing the last page unread, which would hide that the file was cut short.
    pub(super) fn verify_end(&self, id: FileId, size: u64) -> Result<()> {
        let last = last_page(size);
        match self.load_whole(&mut [0; PAGE_LEN], last, id) {
            Ok(label @ Some(_)) => self.verify_page(Some(id), label, last, last.used(size), size),
            // Overwriting mends a damaged page.
            _ => Ok(()),
        }
    }

    /// Fails if a page that was salvaged had a wrong end mark, or the last page has.
    pub(in crate::native) fn check_ending(&self, size: u64) -> Result<()> {
        let Some(id) = self.id(size)? else { return Err(damage("the file has no authentic page")) };
        let last = last_page(size);
        let end_mark = self.load_whole(&mut [0; PAGE_LEN], last, id)?.map(|label| label.end_mark);
        if end_mark != Some(last.end_mark(size)) || self.state.cache.lock().has_wrong_mark {
            return Err(damage("the file does not end as it was sealed"));
        }
        Ok(())
    }

    /// Whether a zero page once held data, and so must not be read as a hole.
    pub(super) fn is_lost(&self, id: Option<FileId>, index: PageIndex, size: u64) -> Result<bool> {
        let id = match (self.policy.strictness(id), id) {
            (Strictness::Crashed | Strictness::Unmarked, _) => return Ok(false),
            (Strictness::Strict, _) | (_, None) => return Ok(true),
            (Strictness::Marked, Some(id)) => id,
        };
        if let Some(known) = self.state.cache.lock().zeros.as_ref().filter(|it| it.pages.contains(&index)) {
            return Ok(known.are_lost);
        }
        let classify = || {
            let probe = |index| Ok(self.neighbours(index, id));
            holes::judge(index, PageIndex::after(size), probe, |index| self.next_data(index))
        };
        let mut zeros = classify()?;
        if zeros.are_lost {
            // The search reads pages that are not locked, and may have met writes under way on both sides.
            zeros = classify()?;
        }
        Ok(self.state.cache.lock().zeros.insert(zeros).are_lost)
    }

    /// What a stored page says of its neighbours, or `None` if it is zeros. Zeros beside a damaged page
    /// are likely a part of the same damage, and no hole follows an end mark.
    pub(super) fn neighbours(&self, index: PageIndex, id: FileId) -> Option<Neighbours> {
        let mut page = [0; PAGE_LEN];
        let label = self.load_whole(&mut page, index, id);
        let Ok(label) = label else { return Some(Neighbours::BOTH) };
        let Neighbours { before, after } = Neighbours::of(&page, index);
        label.map(|label| Neighbours { before, after: after || label.end_mark != 0 })
    }

    /// The stored bytes after the last page.
    pub(super) fn tail(&self, size: u64) -> Result<Vec<u8>> {
        let mut tail = vec![0; PAGE_LEN];
        let len = self.below.read_at(&mut tail, PageIndex::after(size).stored_start().0)?;
        tail.truncate(len);
        Ok(tail)
    }
}
