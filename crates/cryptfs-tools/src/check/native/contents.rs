//! The verdict on one file's contents.

use std::fs::File;
use std::io::Result;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cryptfs_format::page::{FileId, PAGE_LEN};
use cryptfs_format::size::PageIndex;

use super::Judge;
use super::ending::{self, Ending};
use super::pages::{Run, Scan, State};
use super::strays::Stray;
use crate::check::{Fault, FaultKind, Remedy};
use crate::disk::Stamp;

/// What must be known before a file's pages can be scanned, in any order.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    pub(crate) stamp: Stamp,
    pub(crate) id: Option<FileId>,
}

impl Opening {
    /// The number of whole pages.
    pub(crate) fn end(&self) -> PageIndex {
        self.stamp.size.page()
    }
}

pub(crate) struct Contents {
    pub(crate) stamp: Stamp,
    pub(crate) id: Option<FileId>,
    pub(crate) scan: Scan,
    pub(crate) strays: Vec<Stray>,
    pub(crate) ending: Option<Ending>,
}

impl Judge {
    pub(crate) fn opening(&self, file: &File) -> Result<Opening> {
        let stamp = Stamp::of(&file.metadata()?);
        Ok(Opening { stamp, id: self.vote(file, stamp.size.page())? })
    }

    /// Judges a whole file on this thread.
    pub(crate) fn contents(&self, file: &File) -> Result<Contents> {
        let opening = self.opening(file)?;
        self.conclude(file, opening, self.scan(file, opening.id, PageIndex::FIRST..opening.end())?)
    }

    pub(crate) fn conclude(&self, file: &File, opening: Opening, scan: Scan) -> Result<Contents> {
        let Opening { stamp, id } = opening;
        let mut contents = Contents { stamp, id, scan, strays: Vec::new(), ending: None };
        // Any unreadable page may be the one that decides.
        if contents.is_unreadable() {
            contents.scan.runs.retain(|run| self.strict || run.state != State::Zero);
            return Ok(contents);
        }
        self.drop_holes(file, id, opening.end(), &mut contents.scan)?;
        contents.strays = self.strays(file, opening.end(), &mut contents.id, &contents.scan)?;
        let tail_start = opening.end().stored_start().0;
        let tail = &mut [0; PAGE_LEN][..(stamp.size.0 - tail_start) as usize];
        file.read_exact_at(tail, tail_start)?;
        contents.ending = ending::judge(stamp.size, id, &contents.scan, tail);
        Ok(contents)
    }
}

impl Contents {
    /// The clear size that a mount shows.
    pub(crate) fn size(&self) -> u64 {
        self.stamp.size.clear_size().unwrap_or(self.stamp.size.0)
    }

    /// The clear size once the ending is mended.
    pub(crate) fn mended_size(&self) -> u64 {
        self.ending.as_ref().map_or(self.size(), |ending| ending.size)
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.scan.runs.iter().any(|run| run.state == State::Unreadable)
    }

    /// In the order of their bytes.
    pub(crate) fn faults(&self) -> Vec<Fault> {
        // Where a file ends shows only once the strays near its end are back in place.
        let settled = self.scan.last_own.map_or(PageIndex::FIRST, |(page, _)| page + 1);
        let unsettled = self.strays.iter().any(|stray| stray.pages.end.max(stray.home_end()) > settled);
        let ending = self.ending.as_ref().filter(|_| !unsettled);
        let (size, new_size) = (self.size(), ending.map_or(self.size(), |ending| ending.size));

        let mut faults = Vec::new();
        let mut add = |kind, bytes: Range<u64>, remedy| {
            faults.push(Fault { kind, bytes: Some(bytes).filter(|bytes| !bytes.is_empty()), remedy });
        };
        let bytes = |pages: &Range<PageIndex>| pages.start.clear_start()..pages.end.clear_start().min(size);
        let mut strays = self.strays.iter().peekable();
        for Run { pages, state } in &self.scan.runs {
            // What the ending takes away is not reported twice.
            let mut kept = pages.start..pages.end.min(PageIndex::after(new_size));
            match *state {
                State::Unreadable => add(FaultKind::UnreadablePage, bytes(pages), Remedy::LeaveUnreadable),
                State::Foreign(_) => add(FaultKind::ForeignPage, bytes(pages), Remedy::MoveOut),
                State::Zero if !kept.is_empty() => add(FaultKind::ZeroPage, bytes(&kept), Remedy::Reseal),
                State::Own(mark) if pages.end < settled => {
                    let padding = pages.start.clear_start() + u64::from(mark)..pages.end.clear_start();
                    add(FaultKind::InterruptedWrite, padding, Remedy::Reseal);
                }
                State::Damaged => {
                    while let Some(stray) = strays.next_if(|stray| stray.pages.start < pages.end) {
                        if kept.start < stray.pages.start {
                            add(
                                FaultKind::DamagedPage,
                                bytes(&(kept.start..stray.pages.start)),
                                Remedy::Zero,
                            );
                        }
                        add(FaultKind::MisplacedPage, bytes(&stray.pages), Remedy::PutBack);
                        kept.start = stray.pages.end;
                    }
                    if !kept.is_empty() {
                        add(FaultKind::DamagedPage, bytes(&kept), Remedy::Zero);
                    }
                }
                State::Zero | State::Own(_) => {}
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
