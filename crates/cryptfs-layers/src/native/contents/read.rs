//! Reads clear bytes.

use std::io::Result;

use cryptfs_format::page::{PAYLOAD, PAYLOAD_LEN, Page, PageLabel};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex};

use super::pages::{check_owner, with_scratch};
use super::{Contents, last_page};
use crate::range_lock::RangeMode;

/// Longer reads are split, which bounds the scratch space. The kernel asks for at most 1 MiB.
const BATCH: usize = 261;

impl Contents<'_> {
    pub(in crate::native) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let end = offset.saturating_add(buffer.len() as u64).min(MAX_CLEAR_SIZE);
        if offset >= end {
            return Ok(0);
        }
        // The lower file system does not keep a read from seeing half of a write.
        let first = PageIndex::holding(offset);
        let (_guard, size) = self.lock(RangeMode::Shared, |_| first..PageIndex::after(end))?;
        let mut end = end.min(self.readable_size(size)?);
        let mut at = offset;
        while at < end {
            let first = PageIndex::holding(at);
            let count = (PageIndex::after(end) - first).min(BATCH as u64) as usize;
            with_scratch(count, |pages| {
                self.read_stored(pages, first)?;
                end = self.open_all(pages, first, end, size)?.max(at);
                for (n, page) in pages.iter().enumerate() {
                    let index = first + n;
                    let bytes = &page[PAYLOAD][index.used(at)..index.used(end)];
                    buffer[(at - offset) as usize..][..bytes.len()].copy_from_slice(bytes);
                    at += bytes.len() as u64;
                }
                Ok::<_, std::io::Error>(())
            })?;
        }
        Ok((at - offset) as usize)
    }

    /// Opens and verifies the pages in place. Returns where the read must end.
    fn open_all(&self, pages: &mut [Page], first: PageIndex, end: u64, size: u64) -> Result<u64> {
        let mut labels: [Option<PageLabel>; BATCH] = [None; BATCH];
        let labels = &mut labels[..pages.len()];
        for (n, page) in pages.iter_mut().enumerate() {
            labels[n] = self.open(page, first + n)?;
        }
        // If the file was read whole, its first and last page decide the ID without a further read.
        if first == PageIndex::FIRST
            && first + labels.len() == PageIndex::after(size)
            && let (Some(first), Some(last)) = (labels[0], labels[labels.len() - 1])
            && first.file == last.file
        {
            self.state.cache.lock().id.get_or_insert(Some(first.file));
        }
        let id = self.id(size)?;
        for (n, &label) in labels.iter().enumerate() {
            let index = first + n;
            check_owner(label, index, id)?;
            let end_mark = label.map_or(0, |label| label.end_mark);
            let is_wrong = index == last_page(size) && end_mark != index.end_mark(size);
            let lacks_tail = is_wrong && end_mark != 0 && index.used(size) == PAYLOAD_LEN;
            if lacks_tail && self.below.is_shared() && !self.policy.strict && !self.policy.salvages {
                // Another machine's page has arrived before its tail, and its padding is no data.
                return Ok(end.min(index.clear_start() + u64::from(end_mark)));
            }
            self.verify_page(id, label, index, index.used(end), size)?;
            if is_wrong && !self.below.is_shared() && self.policy.strictness(id).is_lenient() {
                tracing::warn!(
                    size,
                    end_mark,
                    "a file's last page disagrees with its size: a write was interrupted, or the file was cut short"
                );
            }
        }
        Ok(end)
    }
}
