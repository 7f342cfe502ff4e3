//! Remembers, across opens, how many of a file's pages may hold synced bytes.
//!
//! Such a page must be written out before it is sealed again, or the disk could get half of each
//! version. That costs a trip to the disk, which a file that was never synced should not pay.

use std::collections::HashMap;

use cryptfs_format::page::FileId;
use cryptfs_format::size::PageIndex;
use parking_lot::Mutex;

use super::NO_END;

/// At least this many of the files that were changed last are remembered, and at most twice as many.
const GENERATION: usize = 28_000;

/// A file that has been forgotten counts as wholly synced, which is slow but safe.
#[derive(Default)]
pub(in crate::native) struct SyncedPages(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    newer: HashMap<FileId, PageIndex>,
    older: HashMap<FileId, PageIndex>,
}

impl Generations {
    fn get(&self, id: FileId) -> Option<PageIndex> {
        self.newer.get(&id).or_else(|| self.older.get(&id)).copied()
    }
}

impl SyncedPages {
    /// Pages from this one on hold no synced bytes.
    pub(super) fn end(&self, id: FileId) -> PageIndex {
        self.0.lock().get(id).unwrap_or(NO_END)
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
        let files = &mut *self.0.lock();
        let end = change(files.get(id));
        if files.newer.len() == GENERATION {
            files.older = std::mem::take(&mut files.newer);
        }
        files.newer.insert(id, end);
    }
}

/// The kernel reads whole pages of its page cache, which do not line up with stored pages. So the last synced bytes can
/// be read only if the stored page that follows them opens as well.
fn pages_needed(size: u64) -> PageIndex {
    PageIndex::after(size.next_multiple_of(rustix::param::page_size() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_files_are_all_remembered_and_a_forgotten_one_counts_as_synced() {
        let (synced, id) = (SyncedPages::default(), |n: usize| FileId((n as u128).to_be_bytes()));
        let count = 2 * GENERATION + 1;
        (0..count).for_each(|n| synced.track(id(n), 0));
        assert!((count - GENERATION..count).all(|n| synced.end(id(n)) == pages_needed(0)));
        assert_eq!(synced.end(id(0)), NO_END);

        // A file in the older generation keeps what was known of it.
        synced.track(id(GENERATION), 1 << 20);
        assert_eq!(synced.end(id(GENERATION)), pages_needed(0));
    }
}
