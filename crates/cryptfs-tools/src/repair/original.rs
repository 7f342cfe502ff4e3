//! The copy of a file that must exist before the file is changed.

use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;

use cryptfs_format::page::{self, PAGE_LEN};
use cryptfs_format::size::PageIndex;
use lowerfs::{File, Status, StoredName, copy, inode, storage};

use super::entry::Repairer;
use super::steps::{RepairAction, RepairResult};
use crate::check::FormatChecker;
use crate::check::native::FileAnalysis;
use crate::check::scan::{PageState, read_padded};

/// Room for folders, side files and the file system's own records.
const SPARE_PAGES: u64 = 16;

impl Repairer<'_, '_> {
    /// The copy of `file` as it was before any repair touched it. If an earlier repair made that copy, so that the file
    /// may differ from it by now, this also gives its analysis.
    pub(super) fn keep_original(
        &mut self,
        file: &File,
        name: &StoredName,
        now: &FileAnalysis,
    ) -> RepairResult<(File, Option<FileAnalysis>)> {
        if let Some(copy) = self.quarantine.held(self.steps, file)? {
            let earlier = self.checker.check_contents(&copy)?.analysis;
            if earlier.layout.id.is_none_or(|id| Some(id) == now.layout.id) && covers(&copy, file, now)? {
                return Ok((copy, Some(earlier)));
            }
            // The file has been damaged anew since, or its inode number has gone to another file.
            self.quarantine.release(self.steps, file)?;
        }
        let (status, (added, overwritten)) = (now.layout.status, self.pages_to_write(now));
        let mut needed = (added + SPARE_PAGES) * PAGE_LEN as u64;
        // Some storage does not say. Running out of room later is safe too.
        let free = storage::free_bytes(file.as_fd())?.unwrap_or(u64::MAX);
        let allocated = Status::of(file)?.blocks * 512;
        if free < needed {
            return Err(RepairAction::NoRoom { needed: needed + allocated });
        }
        let copied = self.quarantine.hold(self.steps, file, name, |steps, copy| {
            let is_reflink = steps.run(|| Ok(copy::reflink(file, copy).is_ok()))?;
            needed += if is_reflink { overwritten * PAGE_LEN as u64 } else { allocated };
            if free < needed {
                return Err(ErrorKind::StorageFull.into());
            }
            if !is_reflink {
                copy::for_each_run(file, status.size, |bytes, offset| steps.write(copy, bytes, offset))?;
                steps.set_size(copy, status.size)?;
            }
            Ok(inode::set_times(copy, None, Some(status.modified))?)
        });
        match copied {
            Ok(copy) => Ok((copy, None)),
            Err(_) if free < needed => Err(RepairAction::NoRoom { needed }),
            Err(error) => Err(error.into()),
        }
    }

    /// How many pages mending takes new room for, and how many it writes over.
    fn pages_to_write(&self, analysis: &FileAnalysis) -> (u64, u64) {
        let end = PageIndex::after(analysis.mended_size());
        let (mut added, mut overwritten, mut moved_out) = (0, 0, 0);
        for run in &analysis.scan.runs {
            let len = run.pages.end - run.pages.start;
            match run.state {
                PageState::Zero => added += run.pages.end.min(end) - run.pages.start.min(end),
                _ => overwritten += len,
            }
            if run.state == PageState::Foreign {
                moved_out = if self.checker.strict { run.pages.end.0 } else { moved_out + len };
            }
        }
        (added + moved_out, overwritten)
    }
}

/// Whether `copy` has every byte that mending `file` would destroy.
fn covers(copy: &File, file: &File, now: &FileAnalysis) -> Result<bool> {
    let overwritten = now.scan.pages(PageState::Damaged).chain(now.scan.pages(PageState::Foreign));
    for index in overwritten.chain([now.layout.end]) {
        let page = read_padded(file, index)?;
        if !page::is_hole(&page) && page != read_padded(copy, index)? {
            return Ok(false);
        }
    }
    Ok(true)
}
