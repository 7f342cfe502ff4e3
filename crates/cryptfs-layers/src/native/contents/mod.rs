//! A file's contents, as sealed pages.
//!
//! Pages are locked by range. Whoever changes the size holds the range from the last page on,
//! without end, so holding the last page keeps the size as it is. `facts` is taken inside a range
//! lock or alone, never around one.

mod crashed;
mod join;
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
use cryptfs_format::intent::Scope;
use cryptfs_format::page::{FileId, PAGE_LEN, Page, PageCipher};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex, Stored};
use parking_lot::Mutex;
use rustix::io::Errno;
use wrapfs::LowerFile;

pub(super) use self::synced::SyncedPages;
use super::policy::Policy;
use crate::damage;
use crate::range_lock::{Held, Mode, RangeLock};

const NO_END: PageIndex = PageIndex(u64::MAX);

/// What has been learned about an open file.
#[derive(Default)]
pub struct FileState {
    ranges: RangeLock<PageIndex>,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    size: Option<u64>,
    /// `Some(None)` if the file has been found to have no authentic page.
    id: Option<Option<FileId>>,
    /// Whether nothing but zeros is known to lie past the end.
    end_is_clean: bool,
    /// The sealed last page as an append left it, which saves the next one a read. Any other change drops it.
    appended: Option<(PageIndex, Box<Page>)>,
    /// Of a file that a crash has left, until it changes.
    readable_size: Option<u64>,
    /// The last verdict on zero pages.
    zeros: Option<Zeros>,
    /// Whether a read has salvaged a page whose end mark disagrees with the size.
    has_wrong_mark: bool,
}

pub(super) struct Contents<'a> {
    pub(super) cipher: &'a PageCipher,
    pub(super) synced: &'a SyncedPages,
    pub(super) policy: &'a Policy,
    pub(super) state: &'a FileState,
    pub(super) below: &'a dyn LowerFile,
}

impl Contents<'_> {
    pub(super) fn sync(&self, data_only: bool) -> Result<()> {
        // Writes that began before this end first, and later ones find the pages marked as synced.
        let held = self.state.ranges.lock(PageIndex::FIRST..NO_END, Mode::Shared);
        if let Ok(size) = self.size()
            && let Some(id) = self.id(size)?
        {
            self.synced.raise(id, size);
        }
        drop(held);
        self.below.sync(data_only)
    }

    fn size(&self) -> Result<u64> {
        let mut facts = self.state.facts.lock();
        if facts.size.is_none() {
            facts.size = Stored(self.below.size()?).clear_size();
        }
        facts.size.ok_or_else(|| damage("the stored file is shorter than one page"))
    }

    /// Locks the pages that `range` gives for the file's size, and returns that size.
    fn lock(
        &self,
        mode: Mode,
        range: impl Fn(u64) -> Range<PageIndex>,
    ) -> Result<(Held<'_, PageIndex>, u64)> {
        self.state.ranges.lock_by_size(mode, || self.size(), range)
    }

    /// The caller holds some range. No page changes during the vote, as every writer needs the ID.
    fn id(&self, size: u64) -> Result<Option<FileId>> {
        self.id_in(&mut self.state.facts.lock(), size)
    }

    fn id_for_writing(&self, size: u64) -> Result<FileId> {
        let mut facts = self.state.facts.lock();
        let id = self.id_in(&mut facts, size)?.unwrap_or_else(|| self.policy.new_id(size));
        facts.id = Some(Some(id));
        self.synced.introduce(id, size);
        Ok(id)
    }

    /// Precedes every change but emptying the file. The change begins at the clear `offset`.
    fn announce(&self, id: FileId, size: u64, offset: u64, shrinks: bool) {
        // Only appends get a narrower scope, since each wider one would cost another entry.
        let first = Some(last_page(size)).filter(|last| !shrinks && offset >= last.clear_start());
        let scope = Scope { first: first.unwrap_or(PageIndex::FIRST), shrinks };
        self.policy
            .announce(id, size, scope, &|| self.load(&mut [0; PAGE_LEN], last_page(size), id, size).is_ok());
    }

    fn id_in(&self, facts: &mut Facts, size: u64) -> Result<Option<FileId>> {
        match facts.id {
            Some(id) => Ok(id),
            None => Ok(*facts.id.insert(self.vote(size)?)),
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
