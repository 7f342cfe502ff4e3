//! A file's contents, as sealed pages.
//!
//! Pages are locked by range. A change of the size locks everything from the last page on, so a lock on the
//! last page keeps the size as it is. The mutex `cache` is taken inside a range lock or alone, never around one.

mod crashed;
mod neighbours;
mod pages;
mod read;
mod resize;
mod seek;
mod sparse;
mod synced;
mod verify;
mod vote;
mod write;

use std::io::Result;
use std::ops::Range;

use cryptfs_format::holes::Zeros;
use cryptfs_format::intent::ChangeScope;
use cryptfs_format::page::{FileId, PAGE_LEN, Page, PageCipher};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex, Stored};
use parking_lot::Mutex;
use rustix::io::Errno;
use wrapfs::LowerFile;

pub(super) use self::synced::SyncedPages;
use super::policy::IntegrityPolicy;
use crate::damage;
use crate::range_lock::{RangeGuard, RangeLock, RangeMode};

const NO_END: PageIndex = PageIndex(u64::MAX);

/// What has been learned about an open file.
#[derive(Default)]
pub struct FileState {
    ranges: RangeLock<PageIndex>,
    cache: Mutex<FileCache>,
}

#[derive(Default)]
struct FileCache {
    size: Option<u64>,
    /// `Some(None)` if the file has been found to have no authentic page.
    id: Option<Option<FileId>>,
    /// Whether nothing but zeros is known to lie past the end.
    end_is_clean: bool,
    /// The sealed last page as an append left it, which saves the next one a read. Any other change drops it.
    appended: Option<(PageIndex, Box<Page>)>,
    /// Where reads end in a file that a crash has left. Any write drops it.
    readable_size: Option<u64>,
    /// The last run of zero pages that was classified as a hole or as lost.
    zeros: Option<Zeros>,
    /// Whether a read has salvaged a page whose end mark disagrees with the size.
    has_wrong_mark: bool,
}

pub(super) struct Contents<'a> {
    pub(super) cipher: &'a PageCipher,
    pub(super) synced: &'a SyncedPages,
    pub(super) policy: &'a IntegrityPolicy,
    pub(super) state: &'a FileState,
    pub(super) below: &'a dyn LowerFile,
}

impl Contents<'_> {
    pub(super) fn sync(&self, data_only: bool) -> Result<()> {
        // The lock waits for writes under way, and later ones find the pages marked as synced.
        let guard = self.state.ranges.lock(PageIndex::FIRST..NO_END, RangeMode::Shared);
        if let Ok(size) = self.size()
            && let Some(id) = self.id(size)?
        {
            self.synced.raise(id, size);
        }
        drop(guard);
        self.below.sync(data_only)
    }

    fn size(&self) -> Result<u64> {
        let mut cache = self.state.cache.lock();
        if cache.size.is_none() {
            cache.size = Stored(self.below.size()?).clear_size();
        }
        cache.size.ok_or_else(|| damage("the stored file is shorter than one page"))
    }

    /// Locks the pages that `range` gives for the file's size, and returns that size.
    fn lock(
        &self,
        mode: RangeMode,
        range: impl Fn(u64) -> Range<PageIndex>,
    ) -> Result<(RangeGuard<'_, PageIndex>, u64)> {
        self.state.ranges.lock_by_size(mode, || self.size(), range)
    }

    /// The file's ID. The caller holds a range lock. No page changes during the vote, as every writer needs the ID.
    fn id(&self, size: u64) -> Result<Option<FileId>> {
        self.id_in(&mut self.state.cache.lock(), size)
    }

    fn id_for_writing(&self, size: u64) -> Result<FileId> {
        let mut cache = self.state.cache.lock();
        let id = self.id_in(&mut cache, size)?.unwrap_or_else(|| self.policy.new_id(size));
        cache.id = Some(Some(id));
        self.synced.track(id, size);
        Ok(id)
    }

    /// Records a change in the intent log, which every change but emptying the file must do first. The change begins at the clear `offset`.
    fn log_intent(&self, id: FileId, size: u64, offset: u64, shrinks: bool) {
        // Only appends get a narrower scope, since each wider one would cost another entry.
        let first = Some(last_page(size)).filter(|last| !shrinks && offset >= last.clear_start());
        let scope = ChangeScope { first: first.unwrap_or(PageIndex::FIRST), shrinks };
        self.policy.log_intent(id, size, scope, &|| {
            self.load(&mut [0; PAGE_LEN], last_page(size), id, size).is_ok()
        });
    }

    fn id_in(&self, cache: &mut FileCache, size: u64) -> Result<Option<FileId>> {
        match cache.id {
            Some(id) => Ok(id),
            None => Ok(*cache.id.insert(self.vote(size)?)),
        }
    }
}

/// Refuses an end that no stored file could reach.
fn checked_end(offset: u64, len: u64) -> Result<u64> {
    Ok(offset.checked_add(len).filter(|&end| end <= MAX_CLEAR_SIZE).ok_or(Errno::FBIG)?)
}

fn last_page(size: u64) -> PageIndex {
    PageIndex::after(size).previous()
}

fn stored_range(pages: Range<PageIndex>) -> Range<u64> {
    pages.start.stored_start().0..pages.end.stored_start().0
}
