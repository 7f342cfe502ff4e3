//! Reads a file's pages for the check, the repair and the replay, and sums up the states of a range of them. The blocks of
//! gocryptfs count as pages here.

use std::cell::RefCell;
use std::io::{Error, ErrorKind, Result};
use std::ops::Range;

use cryptfs_format::page::Page;
use cryptfs_format::size::{PAGE_LEN, PageIndex, Stored};
use lowerfs::copy::read_exact;
use lowerfs::errno::is_lost;
use lowerfs::{File, FileType, LowerFile, Region, Status};

/// Pages in one read: few enough to be still in the processor's cache when they are opened.
const BATCH: usize = 32;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What must be known of a file before its pages can be scanned, in any order.
#[derive(Clone, Copy)]
pub(crate) struct FileLayout<Id> {
    /// From before the file was read.
    pub(crate) status: Status,
    /// The file ID that its pages must have.
    pub(crate) id: Option<Id>,
    /// The stored bytes before the first page.
    pub(super) header_len: u64,
    /// The stored length of a full page.
    pub(super) page_len: u64,
    /// The number of pages to scan.
    pub(crate) end: PageIndex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageState {
    /// The file's own, with this end mark.
    Own(u16),
    /// Another file's.
    Foreign,
    Zero,
    Damaged,
    Unreadable,
}

/// Adjacent pages in the same state.
pub(crate) struct PageRun {
    pub(crate) pages: Range<PageIndex>,
    pub(crate) state: PageState,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PageCounts {
    /// Stored bytes of pages that are not holes.
    pub(super) bytes: u64,
    pub(super) zero_pages: u64,
    /// The zero pages that take up room.
    pub(super) allocated_zeros: u64,
}

#[derive(Default)]
pub(crate) struct PageScan {
    /// In rising order: all but own pages without an end mark.
    pub(crate) runs: Vec<PageRun>,
    /// The last page of the file's own, and its end mark.
    pub(crate) last_own: Option<(PageIndex, u16)>,
    /// The last page that is not zeros.
    pub(crate) last_filled: Option<PageIndex>,
    pub(super) counts: PageCounts,
}

impl PageScan {
    /// Adds the scan of the pages that follow.
    pub(super) fn append(&mut self, next: Self) {
        next.runs.into_iter().for_each(|run| self.add_run(run.pages, run.state));
        self.last_own = next.last_own.or(self.last_own);
        self.last_filled = next.last_filled.or(self.last_filled);
        self.counts.bytes += next.counts.bytes;
        self.counts.zero_pages += next.counts.zero_pages;
        self.counts.allocated_zeros += next.counts.allocated_zeros;
    }

    pub(crate) fn pages(&self, state: PageState) -> impl Iterator<Item = PageIndex> {
        self.runs.iter().filter(move |run| run.state == state).flat_map(|run| each(&run.pages))
    }

    pub(crate) fn is_zero(&self, index: PageIndex) -> bool {
        let run = self.runs.get(self.runs.partition_point(|run| run.pages.end <= index));
        run.is_some_and(|run| run.state == PageState::Zero && run.pages.contains(&index))
    }

    /// A page with an end mark is always a run of its own.
    fn add_run(&mut self, pages: Range<PageIndex>, state: PageState) {
        match (self.runs.last_mut(), state) {
            (_, PageState::Own(0)) => {}
            (Some(last), _) if last.state == state && last.pages.end == pages.start && !state.is_own() => {
                last.pages.end = pages.end;
            }
            _ => self.runs.push(PageRun { pages, state }),
        }
    }
}

impl PageState {
    pub(crate) fn is_own(self) -> bool {
        matches!(self, Self::Own(_))
    }
}

pub(crate) fn each(pages: &Range<PageIndex>) -> impl Iterator<Item = PageIndex> + use<> {
    (pages.start.0..pages.end.0).map(PageIndex)
}

impl<Id> FileLayout<Id> {
    pub(crate) fn stored_size(&self) -> Stored {
        Stored(self.status.size)
    }

    /// The first page from `index` on that may not be a hole. Where `SEEK_DATA` fails, reading will tell.
    pub(super) fn next_data(&self, file: &File, index: PageIndex) -> Option<PageIndex> {
        let start = self.start_of(index);
        file.find_region(Region::Data, start)
            .unwrap_or(Some(start))
            .map(|offset| self.page_at(offset).max(index))
    }

    /// `state_of` gets the stored bytes of each page that is read, and may overwrite them.
    pub(super) fn scan(
        &self,
        file: &File,
        pages: Range<PageIndex>,
        mut state_of: impl FnMut(&mut [u8], PageIndex) -> PageState,
    ) -> Result<PageScan> {
        let (mut scan, mut at) = (PageScan::default(), pages.start);
        // After a failed read, pages are read one by one up to here.
        let mut careful_end = at;
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(BATCH * self.page_len as usize, 0);
            while at < pages.end {
                let (first, end) = (at, pages.end.min(at + if at < careful_end { 1 } else { BATCH }));
                let batch = &mut buffer[..(self.start_of(end) - self.start_of(first)) as usize];
                match read_exact(file, batch, self.start_of(first)) {
                    Ok(()) => {
                        for (index, page) in each(&(first..end)).zip(batch.chunks_mut(self.page_len as usize))
                        {
                            // A hole has been recorded whole with its first page.
                            if index == at {
                                at = self.record(&mut scan, file, at..pages.end, state_of(page, at));
                            }
                        }
                    }
                    Err(error) if !is_lost(&error) => return Err(error),
                    Err(_) if end - first > 1 => careful_end = end,
                    Err(_) => at = self.record(&mut scan, file, at..pages.end, PageState::Unreadable),
                }
            }
            Ok(scan)
        })
    }

    /// Records the first of the pages that are `left`, with the hole that it begins. Gives the next one.
    fn record(
        &self,
        scan: &mut PageScan,
        file: &File,
        left: Range<PageIndex>,
        state: PageState,
    ) -> PageIndex {
        let (index, mut end) = (left.start, left.start + 1);
        if state == PageState::Zero {
            // A last page that is not full is never a hole.
            let limit = left.end.min(self.page_at(self.status.size));
            let data = self.next_data(file, index).map_or(limit, |data| data.min(limit));
            // Where pages straddle the storage's blocks, the edges of every hole take up room, so they do not count.
            if data == index && self.page_len == PAGE_LEN as u64 {
                scan.counts.allocated_zeros += 1;
                scan.counts.bytes += self.page_len;
            }
            end = end.max(data);
            scan.counts.zero_pages += end - index;
        } else {
            // The total of a gocryptfs volume leaves out what could not be read.
            if state != PageState::Unreadable || self.header_len == 0 {
                scan.counts.bytes += self.start_of(end) - self.start_of(index);
            }
            scan.last_filled = Some(index);
        }
        if let PageState::Own(mark) = state {
            scan.last_own = Some((index, mark));
        }
        scan.add_run(index..end, state);
        end
    }

    /// Where a page begins in the stored file, or the file's end.
    fn start_of(&self, index: PageIndex) -> u64 {
        (self.header_len + index.0 * self.page_len).min(self.status.size)
    }

    fn page_at(&self, offset: u64) -> PageIndex {
        PageIndex(offset.saturating_sub(self.header_len) / self.page_len)
    }
}

/// The error for an entry that is no longer what it was. A read that ends early gives the same.
pub(crate) fn changed() -> Error {
    ErrorKind::UnexpectedEof.into()
}

/// The status of a file that was a regular one before it was opened.
pub(crate) fn regular_status(file: &File) -> Result<Status> {
    Some(Status::of(file)?).filter(|status| status.kind == FileType::RegularFile).ok_or_else(changed)
}

pub(crate) fn read_page(file: &File, index: PageIndex) -> Result<Page> {
    let mut page = [0; _];
    read_exact(file, &mut page, index.stored_start().0).map(|()| page)
}

/// The bytes from a page's start on, with zeros past the file's end.
pub(crate) fn read_padded<const N: usize>(file: &File, index: PageIndex) -> Result<[u8; N]> {
    let (mut bytes, start) = ([0; N], index.stored_start().0);
    let len = file.size()?.saturating_sub(start).min(N as u64);
    read_exact(file, &mut bytes[..len as usize], start).map(|()| bytes)
}

/// The bytes after the last whole page, in a file of this size.
pub(crate) fn read_tail(file: &File, size: Stored) -> Result<Vec<u8>> {
    let start = size.page().stored_start().0;
    let mut tail = vec![0; (size.0 - start) as usize];
    read_exact(file, &mut tail, start).map(|()| tail)
}
