//! Strict mode, which refuses what a crash, a hole and an outsider's zeros or cut have in common.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::page::{FileId, Label, PAYLOAD};
use cryptfs_format::size::PageIndex;
use rustix::io::Errno;

use super::pages::with_scratch;
use super::{Contents, stored_range};
use crate::damage;

const BATCH: u64 = 256;

impl Contents<'_> {
    /// Refuses the first `wanted` bytes of a page, unless a seal vouches for them in a file of
    /// `size` bytes. Writers ask too, or they would seal what an outsider chose.
    pub(super) fn vouch(
        &self,
        label: Option<Label>,
        index: PageIndex,
        wanted: usize,
        size: u64,
    ) -> Result<()> {
        if !self.strict {
            return Ok(());
        }
        let page = index.0;
        let Some(Label { end_mark, .. }) = label else {
            return Err(damage(format!("page {page} is all zeros")));
        };
        if end_mark != 0 && wanted > end_mark.into() {
            return Err(damage(format!("the file goes on past its sealed end in page {page}")));
        }
        // The kernel never asks beyond the size, so the last byte must fail for those that are gone.
        if index.clear_start() + wanted as u64 == size && end_mark != index.end_mark(size) {
            return Err(damage(format!("the file is cut short in page {page}")));
        }
        Ok(())
    }

    /// Stores zeros where there would be a hole, if holes are refused. `pages` are inner ones.
    pub(super) fn fill_hole(&self, pages: Range<PageIndex>, id: FileId) -> Result<()> {
        if !self.strict || pages.is_empty() {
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
                    self.seal(page, first + n, id, 0);
                }
                self.put(batch, first)
            })?;
            first = first + count;
        }
        Ok(())
    }
}
