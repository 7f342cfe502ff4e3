//! Remembers, across opens, how many of a file's pages may hold synced bytes.
//!
//! Such a page must be written out before it is sealed again, or the disk could get half of each
//! version. That costs a trip to the disk, which a file that was never synced should not pay.

use cryptfs_format::page::FileId;
use cryptfs_format::size::PageIndex;
use parking_lot::Mutex;

use super::NO_END;

const SLOTS: usize = 16 * 1024;

/// A file that has lost its slot to another counts as wholly synced, which is slow but safe.
pub(in crate::native) struct SyncedPages(Mutex<Vec<Option<(FileId, PageIndex)>>>);

impl SyncedPages {
    pub(in crate::native) fn new() -> Self {
        Self(Mutex::new(vec![None; SLOTS]))
    }

    /// Pages from this one on hold no synced bytes.
    pub(super) fn end(&self, id: FileId) -> PageIndex {
        self.0.lock()[slot(id)].filter(|&(owner, _)| owner == id).map_or(NO_END, |(_, end)| end)
    }

    /// If nothing is known of the file, takes the `size` bytes that it has now to be synced.
    pub(super) fn track(&self, id: FileId, size: u64) {
        self.update(id, |end| end.unwrap_or(pages_needed(size)));
    }

    pub(super) fn raise(&self, id: FileId, size: u64) {
        let pages = pages_needed(size);
        self.update(id, |end| end.map_or(pages, |end| end.max(pages)));
    }

    fn update(&self, id: FileId, change: impl FnOnce(Option<PageIndex>) -> PageIndex) {
        let slot = &mut self.0.lock()[slot(id)];
        *slot = Some((id, change(slot.filter(|&(owner, _)| owner == id).map(|(_, end)| end))));
    }
}

/// The kernel reads whole pages of its page cache, which do not line up with stored pages. So the last synced bytes can
/// be read only if the stored page that follows them opens as well.
fn pages_needed(size: u64) -> PageIndex {
    PageIndex::after(size.next_multiple_of(rustix::param::page_size() as u64))
}

/// IDs are random, so any two of their bytes will do as a hash.
fn slot(id: FileId) -> usize {
    usize::from(u16::from_le_bytes([id.0[0], id.0[1]])) % SLOTS
}
