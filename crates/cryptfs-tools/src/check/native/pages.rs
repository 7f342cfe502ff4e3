//! Reads a range of pages, and sums up what they are.

use std::cell::RefCell;
use std::fs::File;
use std::io::Result;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{self, FileId, PAGE_LEN, Page};
use cryptfs_format::size::PageIndex;
use cryptfs_format::vote;

use super::Judge;
use crate::check::rules::Scanned;
use crate::disk;

/// Pages in one read: few enough to be still in the processor's cache when they are opened.
const BATCH: usize = 32;

thread_local! {
    static BUFFER: RefCell<Vec<Page>> = RefCell::new(vec![[0; PAGE_LEN]; BATCH]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// The file's own, with this end mark.
    Own(u16),
    /// Another file's, with this end mark.
    Foreign(u16),
    Zero,
    Damaged,
    Unreadable,
}

/// Adjacent pages in the same state.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) pages: Range<PageIndex>,
    pub(crate) state: State,
}

#[derive(Default)]
pub(crate) struct Scan {
    /// In rising order: all but own pages without an end mark. The end marks of foreign pages are left
    /// out, and so are holes once the scan is concluded.
    pub(crate) runs: Vec<Run>,
    /// The last page of the file's own, and its end mark.
    pub(crate) last_own: Option<(PageIndex, u16)>,
    /// The last page that is not zeros.
    pub(crate) last_filled: Option<PageIndex>,
    pub(crate) zero_pages: u64,
    pub(crate) allocated_zeros: u64,
    pub(crate) pages_read: u64,
}

impl Scanned for Scan {
    fn append(&mut self, next: Self) {
        next.runs.into_iter().for_each(|run| self.add_run(run));
        self.last_own = next.last_own.or(self.last_own);
        self.last_filled = next.last_filled.or(self.last_filled);
        self.zero_pages += next.zero_pages;
        self.allocated_zeros += next.allocated_zeros;
        self.pages_read += next.pages_read;
    }

    fn bytes_read(&self) -> u64 {
        self.pages_read * PAGE_LEN as u64
    }
}

impl Scan {
    pub(crate) fn pages(&self, state: State) -> impl Iterator<Item = PageIndex> {
        self.runs.iter().filter(move |run| run.state == state).flat_map(|run| each(&run.pages))
    }

    pub(crate) fn is_zero(&self, index: PageIndex) -> bool {
        let run = self.runs.get(self.runs.partition_point(|run| run.pages.end <= index));
        run.is_some_and(|run| run.state == State::Zero && run.pages.contains(&index))
    }

    fn add_run(&mut self, run: Run) {
        match self.runs.last_mut() {
            Some(last) if last.state == run.state && last.pages.end == run.pages.start => {
                last.pages.end = run.pages.end;
            }
            _ => self.runs.push(run),
        }
    }

    fn add_filled(&mut self, index: PageIndex, state: State) {
        self.pages_read += 1;
        self.last_filled = Some(index);
        let pages = index..index + 1;
        match state {
            State::Own(mark) => {
                self.last_own = Some((index, mark));
                if mark != 0 {
                    self.runs.push(Run { pages, state });
                }
            }
            State::Foreign(_) => self.add_run(Run { pages, state: State::Foreign(0) }),
            _ => self.add_run(Run { pages, state }),
        }
    }

    fn add_zeros(&mut self, pages: Range<PageIndex>) {
        self.zero_pages += pages.end - pages.start;
        self.add_run(Run { pages, state: State::Zero });
    }
}

pub(crate) fn each(pages: &Range<PageIndex>) -> impl Iterator<Item = PageIndex> + use<> {
    (pages.start.0..pages.end.0).map(PageIndex)
}

impl Judge {
    /// The ID of a file of `end` pages, as a mount would decide it.
    pub(crate) fn vote(&self, file: &File, end: PageIndex) -> Result<Option<FileId>> {
        let owner =
            |index| Ok(self.pages.open(&mut disk::read_page(file, index)?, index).ok().map(|it| it.file));
        match vote::decide(end, owner, |index| Ok(disk::next_data(file, index))) {
            // The scan will name that page.
            Err(error) if disk::is_lost(&error) => Ok(None),
            id => id,
        }
    }

    /// Opens a page in place.
    pub(crate) fn state(&self, page: &mut Page, index: PageIndex, id: Option<FileId>) -> State {
        if page::is_hole(page) {
            return State::Zero;
        }
        match self.pages.open(page, index) {
            Ok(label) if Some(label.file) == id => State::Own(label.end_mark),
            Ok(label) => State::Foreign(label.end_mark),
            Err(_) => State::Damaged,
        }
    }

    pub(crate) fn scan(&self, file: &File, id: Option<FileId>, pages: Range<PageIndex>) -> Result<Scan> {
        let mut scan = Scan::default();
        let mut at = pages.start;
        // After a failed read, pages are read one by one up to here.
        let mut careful_end = at;
        BUFFER.with_borrow_mut(|buffer| {
            while at < pages.end {
                let first = at;
                let count = if at < careful_end { 1 } else { (pages.end - at).min(BATCH as u64) as usize };
                match file.read_exact_at(buffer[..count].as_flattened_mut(), at.stored_start().0) {
                    Ok(()) => {
                        while at < first + count {
                            let state = self.state(&mut buffer[(at - first) as usize], at, id);
                            at = self.record(&mut scan, file, at..pages.end, state);
                        }
                    }
                    Err(error) if !disk::is_lost(&error) => return Err(error),
                    Err(_) if count > 1 => careful_end = at + count,
                    Err(_) => at = self.record(&mut scan, file, at..pages.end, State::Unreadable),
                }
            }
            Ok(scan)
        })
    }

    /// Leaves only those zero pages in the scan of a file of `end` pages that are a fault. Zeros at
    /// the end are a fault of the ending.
    pub(super) fn drop_holes(
        &self,
        file: &File,
        id: Option<FileId>,
        end: PageIndex,
        scan: &mut Scan,
    ) -> Result<()> {
        if self.strict {
            return Ok(());
        }
        let neighbours = |index| -> Result<Neighbours> {
            let mut page = disk::read_page(file, index)?;
            let State::Own(mark) = self.state(&mut page, index, id) else { return Ok(Neighbours::BOTH) };
            let Neighbours { before, after } = Neighbours::of(&page, index);
            Ok(Neighbours { before, after: after || mark != 0 })
        };
        for mut run in std::mem::take(&mut scan.runs) {
            let Range { start, end: next } = run.pages;
            let is_fault = run.state != State::Zero
                || (id.is_some_and(FileId::is_marked)
                    && next < end
                    && neighbours(next)?.before
                    && (start == PageIndex::FIRST || neighbours(start.previous())?.after));
            if !is_fault {
                // A file's first page is always sealed.
                run.pages.end = PageIndex::FIRST + 1;
            }
            scan.runs.extend((!run.pages.is_empty()).then_some(run));
        }
        Ok(())
    }

    /// Records the first of the pages that are `left`, with the hole that it begins. Gives the next one.
    fn record(&self, scan: &mut Scan, file: &File, left: Range<PageIndex>, state: State) -> PageIndex {
        let index = left.start;
        if state != State::Zero {
            scan.add_filled(index, state);
            return index + 1;
        }
        let data = disk::next_data(file, index).map_or(left.end, |data| data.min(left.end));
        if data == index {
            scan.allocated_zeros += 1;
            scan.pages_read += 1;
        }
        let end = data.max(index + 1);
        scan.add_zeros(index..end);
        end
    }
}
