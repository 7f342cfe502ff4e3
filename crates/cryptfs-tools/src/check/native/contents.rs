//! Turns the scan of a file's pages, and its ending, into faults.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{FileId, PAYLOAD_LEN};
use cryptfs_format::size::{PageIndex, Stored};
use lowerfs::File;

use super::NativeChecker;
use super::misplaced::MisplacedRun;
use crate::check::finding::FaultKind::{self, CutShort, InterruptedWrite, Lengthened, UnclearEnding};
use crate::check::finding::{Fault, Remedy};
use crate::check::scan::{FileLayout, PageRun, PageScan, PageState, read_tail};

/// All that is known of a file's contents.
pub(crate) struct FileAnalysis {
    pub(crate) layout: FileLayout<FileId>,
    /// Without the holes.
    pub(crate) scan: PageScan,
    pub(crate) misplaced: Vec<MisplacedRun>,
    pub(crate) ending: Option<BadEnding>,
}

impl NativeChecker {
    pub(crate) fn analyse_scan(
        &self,
        file: &File,
        layout: FileLayout<FileId>,
        scan: PageScan,
    ) -> Result<FileAnalysis> {
        let mut analysis = FileAnalysis { layout, scan, misplaced: Vec::new(), ending: None };
        // An unreadable page may be the one that decides the ID, a hole or the ending.
        if analysis.is_unreadable() {
            analysis.scan.runs.retain(|run| self.strict || run.state != PageState::Zero);
            return Ok(analysis);
        }
        self.drop_holes(file, &layout, &mut analysis.scan)?;
        analysis.misplaced =
            self.find_misplaced(file, layout.end, &mut analysis.layout.id, &analysis.scan)?;
        let size = layout.stored_size();
        analysis.ending = check_ending(size, layout.id, &analysis.scan, &read_tail(file, size)?);
        Ok(analysis)
    }

    /// Takes the zero pages that are holes out of the scan, so that those left are faults. Zeros at
    /// the end are a fault of the ending.
    fn drop_holes(&self, file: &File, layout: &FileLayout<FileId>, scan: &mut PageScan) -> Result<()> {
        let FileLayout { id, end, .. } = *layout;
        if self.strict {
            return Ok(());
        }
        let neighbours = |index| -> Result<Neighbours> {
            let (PageState::Own(mark), page) = self.open_page(file, index, id)? else {
                return Ok(Neighbours::BOTH);
            };
            let Neighbours { before, after } = Neighbours::of(&page, index);
            Ok(Neighbours { before, after: after || mark != 0 })
        };
        for mut run in std::mem::take(&mut scan.runs) {
            let Range { start, end: next } = run.pages;
            let is_fault = run.state != PageState::Zero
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
}

impl FileAnalysis {
    /// The clear size that a mount shows.
    pub(crate) fn size(&self) -> u64 {
        self.layout.stored_size().clear_size().unwrap_or(self.layout.status.size)
    }

    /// The clear size once the ending is mended.
    pub(crate) fn mended_size(&self) -> u64 {
        self.ending.as_ref().map_or(self.size(), |ending| ending.size)
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.scan.runs.iter().any(|run| run.state == PageState::Unreadable)
    }

    /// In the order of their bytes.
    pub(super) fn faults(&self) -> Vec<Fault> {
        // Where a file ends shows only once the misplaced pages near its end are back in place.
        let settled = self.scan.last_own.map_or(PageIndex::FIRST, |(page, _)| page + 1);
        let unsettled = self.misplaced.iter().any(|run| run.pages.end.max(run.home_end()) > settled);
        let ending = self.ending.as_ref().filter(|_| !unsettled);
        let (size, new_size) = (self.size(), ending.map_or(self.size(), |ending| ending.size));

        let mut faults = Vec::new();
        let mut add = |kind, bytes: Range<u64>, remedy| {
            faults.push(Fault { kind, bytes: Some(bytes).filter(|bytes| !bytes.is_empty()), remedy });
        };
        let bytes = |pages: &Range<PageIndex>| pages.start.clear_start()..pages.end.clear_start().min(size);
        let mut misplaced = self.misplaced.iter().peekable();
        for PageRun { pages, state } in &self.scan.runs {
            // What the ending takes away is not reported twice.
            let mut kept = pages.start..pages.end.min(PageIndex::after(new_size));
            match *state {
                PageState::Unreadable => {
                    add(FaultKind::UnreadablePage, bytes(pages), Remedy::LeaveUnreadable)
                }
                PageState::Foreign => add(FaultKind::ForeignPage, bytes(pages), Remedy::MoveOut),
                PageState::Zero if !kept.is_empty() => add(FaultKind::ZeroPage, bytes(&kept), Remedy::Reseal),
                PageState::Own(mark) if pages.end < settled => {
                    let padding = pages.start.clear_start() + u64::from(mark)..pages.end.clear_start();
                    add(FaultKind::InterruptedWrite, padding, Remedy::Reseal);
                }
                PageState::Damaged => {
                    while let Some(run) = misplaced.next_if(|run| run.pages.start < pages.end) {
                        if kept.start < run.pages.start {
                            add(FaultKind::DamagedPage, bytes(&(kept.start..run.pages.start)), Remedy::Zero);
                        }
                        add(FaultKind::MisplacedPage, bytes(&run.pages), Remedy::PutBack);
                        kept.start = run.pages.end;
                    }
                    if !kept.is_empty() {
                        add(FaultKind::DamagedPage, bytes(&kept), Remedy::Zero);
                    }
                }
                PageState::Zero | PageState::Own(_) => {}
            }
        }
        if let Some(ending) = ending {
            let filled = self.scan.last_filled.map_or(0, |page| (page + 1).clear_start());
            if new_size == size {
                add(ending.kind.clone(), filled..size, Remedy::Reseal);
            } else {
                add(ending.kind.clone(), size.min(new_size)..size.max(new_size), Remedy::Resize(new_size));
            }
        }
        if !faults.is_empty() && self.is_unreadable() {
            faults.iter_mut().for_each(|fault| fault.remedy = Remedy::LeaveUnreadable);
        }
        faults
    }
}

const FULL: u64 = PAYLOAD_LEN as u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BadEnding {
    pub(crate) kind: FaultKind,
    /// The clear size that keeps every authentic byte, and nothing past the end that was sealed.
    pub(crate) size: u64,
}

/// The bytes after the last whole page.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tail {
    Absent,
    /// Zeros, as a writer leaves them.
    Hole,
    /// The beginning of one of the file's pages.
    Page,
    Other,
}

impl Tail {
    fn of(bytes: &[u8], id: Option<FileId>) -> Self {
        let zeros = bytes.iter().all(|&byte| byte == 0);
        let begins_with_id = id.is_some_and(|id| bytes.iter().zip(id.0).all(|(&byte, own)| byte == own));
        match bytes.len() {
            0 => Self::Absent,
            1..=PAYLOAD_LEN if zeros => Self::Hole,
            _ if begins_with_id => Self::Page,
            _ => Self::Other,
        }
    }
}

/// Finds what is wrong with a file's ending, by comparing its size, end mark and tail.
///
/// A crash lets the size and the pages reach the disk in any order. But a writer only ever sets a size
/// with a tail of at most one payload, and leaves that tail a hole.
fn check_ending(stored: Stored, id: Option<FileId>, scan: &PageScan, tail: &[u8]) -> Option<BadEnding> {
    let Some(size) = stored.clear_size() else {
        return Some(BadEnding { kind: FaultKind::ShortFile, size: 0 });
    };
    if size == 0 {
        return None;
    }
    let (last, tail) = (stored.page().previous(), Tail::of(tail, id));
    let end_of = |page: PageIndex, used: u64| page.clear_start() + used.min(FULL);
    let (kind, size) = match scan.last_own {
        // The last page was sealed as an inner one.
        Some((page, 0)) if page == last => match tail {
            Tail::Hole => (InterruptedWrite, end_of(page, FULL)),
            Tail::Page => (CutShort, end_of(page, FULL)),
            Tail::Absent | Tail::Other => (UnclearEnding, end_of(page, FULL)),
        },
        Some((page, mark @ 1..)) => {
            let sealed = end_of(page, mark.into());
            let only_zeros_follow = scan.last_filled == Some(page);
            let kind = match tail {
                Tail::Hole | Tail::Absent if sealed == size => return None,
                // A cut within the tail leaves what a crash leaves.
                _ if sealed > size => UnclearEnding,
                Tail::Hole | Tail::Page if only_zeros_follow => InterruptedWrite,
                // Shrinking passes through such a size.
                Tail::Absent if page == last => UnclearEnding,
                _ if sealed == size => UnclearEnding,
                _ => Lengthened,
            };
            (kind, sealed)
        }
        // The last pages were never written, or have been zeroed. Or they are holes that were synced,
        // and a shrink has not sealed its new last page. So with no end mark, the size stands.
        _ if scan.last_filled != Some(last) => (UnclearEnding, size),
        // The last page is a fault of its own, and has taken the end mark along.
        _ => match tail {
            Tail::Hole | Tail::Absent => return None,
            Tail::Page => (CutShort, size),
            Tail::Other => (UnclearEnding, size),
        },
    };
    Some(BadEnding { kind, size })
}
