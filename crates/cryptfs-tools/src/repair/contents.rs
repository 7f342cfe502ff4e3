//! Mends a file's pages and ending, in place.
//!
//! Each stage is synced before the next, and leaves a file from which a check derives the same result.
//! Authentic pages that are in the wrong file or place are read from the kept original, so it does not
//! matter which of them an earlier repair has written over.

use std::ffi::OsStr;
use std::io::Result;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{self, FileId, PAGE_LEN, Page, PageLabel};
use cryptfs_format::size::{PageIndex, Stored};
use lowerfs::xattr::{self, XattrFlags};
use lowerfs::{File, LowerFile, Status, StoredName, Widening, inode};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::entry::Repairer;
use super::steps::{RepairAction, RepairResult};
use crate::check::FormatChecker;
use crate::check::native::{FileAnalysis, NativeChecker};
use crate::check::scan::{PageRun, PageState, changed, each, read_page, regular_status};

/// The kernel removes this xattr from a file that is written to, and the set-ID bits too.
const CAPABILITY: &[u8] = b"security.capability";

impl Repairer<'_, '_> {
    pub(super) fn mend_contents(
        &mut self,
        stored: &StoredName,
        clear: &OsStr,
        planned: &FileAnalysis,
    ) -> RepairResult {
        let file = &self.steps.run(|| self.dir.open_file(stored, OFlags::RDWR))?;
        let status = regular_status(file)?;
        if status.stamp() != planned.layout.status.stamp() {
            return Err(changed().into());
        }
        let (original, earlier) = self.keep_original(file, stored, planned)?;
        let before = earlier.as_ref().unwrap_or(planned);
        self.move_out(clear, &status, &original, &before.scan)?;

        let capability = xattr::find(file, CAPABILITY, Widening::Never)?;
        let rewritten = self.rewrite(file, planned, &original, before);
        if Status::of(file)?.mode != status.mode {
            inode::set_mode(file, status.mode)?;
        }
        if let Some(value) = capability {
            // Only root can give it back, and the contents matter more.
            let _ = xattr::set(file, CAPABILITY, &value, XattrFlags::empty(), Widening::Never);
        }
        rewritten?;

        let after = self.checker.check_contents(file)?;
        if !after.faults.is_empty() {
            return Err(changed().into());
        }
        let was_readable = |run: &PageRun| run.state.is_own() || run.state == PageState::Zero;
        let reads_the_same =
            before.size() == after.analysis.size() && before.scan.runs.iter().all(was_readable);
        let old_mtime = Status::of(&original)?.modified;
        if reads_the_same || Status::of(file)?.modified.tv_sec == old_mtime.tv_sec {
            self.steps.set_mtime_after(file, old_mtime)?;
        }
        self.steps.sync(file)?;
        Ok(self.quarantine.release(self.steps, file)?)
    }

    fn rewrite(
        &mut self,
        file: &File,
        planned: &FileAnalysis,
        original: &File,
        before: &FileAnalysis,
    ) -> Result<()> {
        // A page that is written while it is still dirty could reach the disk torn.
        self.steps.sync(file)?;
        let rescanned;
        let now = if self.put_back(file, original, before)? {
            self.steps.sync(file)?;
            let layout = NativeChecker::layout_with_id(file, planned.layout.id)?;
            let scan = self.checker.scan(file, &layout, PageIndex::FIRST..layout.end)?;
            rescanned = self.checker.analyse_scan(file, layout, scan)?;
            &rescanned
        } else {
            planned
        };
        if now.is_unreadable() {
            return Err(Errno::IO.into());
        }
        let (id, size) = (now.layout.id.unwrap_or_else(FileId::unmarked), now.mended_size());
        // This comes before any cut, which could make a foreign page the last and so change the vote on the file's ID.
        let sealed_holes = self.seal_zeros(file, now, id, size)?;
        self.steps.sync(file)?;
        let has_new_ending = now.ending.is_some() || now.layout.stored_size() != Stored::size_for(size);
        if has_new_ending {
            // Cutting to the boundary first makes the tail a hole.
            self.steps.set_size(file, PageIndex::after(size).stored_start().0)?;
            self.steps.set_size(file, Stored::size_for(size).0)?;
            self.steps.sync(file)?;
        }
        let moved_marks = self.reseal_marks(file, now, id, size)?;
        if size != planned.size() {
            self.steps.report(RepairAction::Resized(size));
        } else if sealed_holes || moved_marks || now.ending.is_some() {
            self.steps.report(RepairAction::Resealed);
        }
        Ok(())
    }

    /// Writes misplaced pages where they belong. Gives whether the file was changed.
    fn put_back(&mut self, file: &File, original: &File, before: &FileAnalysis) -> Result<bool> {
        let mut end = Stored(file.size()?).page();
        // A shorter file has been cut on purpose since the copy was made.
        let may_grow = end >= before.layout.end;
        let mut wrote = false;
        for run in &before.misplaced {
            if run.home_end() > end && !may_grow {
                continue;
            }
            if run.home_end() > end {
                end = run.home_end();
                self.steps.set_size(file, end.stored_start().0)?;
                wrote = true;
            }
            for (index, home) in each(&run.pages).zip(each(&(run.home..run.home_end()))) {
                if !self.checker.open_page(file, home, before.layout.id)?.0.is_own() {
                    self.steps.write(file, &run.read(original, index)?, home.stored_start().0)?;
                    wrote = true;
                }
            }
            let last = run.home_end().previous();
            let end = match self.checker.open_page(file, last, before.layout.id)?.0 {
                PageState::Own(mark @ 1..) => last.clear_start() + u64::from(mark),
                _ => run.home_end().clear_start(),
            };
            self.steps.report(RepairAction::PutBack(run.home.clear_start()..end));
        }
        Ok(wrote)
    }

    /// Replaces the pages that are not the file's own with sealed zeros. Gives whether any of them had read as zeros before.
    fn seal_zeros(&mut self, file: &File, now: &FileAnalysis, id: FileId, size: u64) -> Result<bool> {
        let mut sealed_holes = false;
        for PageRun { pages, state } in now.scan.runs.iter().filter(|run| !run.state.is_own()) {
            let pages = pages.start..pages.end.min(PageIndex::after(size));
            for index in each(&pages) {
                // The storage may have misread it the first time.
                if self.checker.open_page(file, index, Some(id))?.0.is_own() {
                    return Err(changed());
                }
                // Zeros beside it that are still to be replaced must go on counting as lost.
                self.store(file, &mut [0; PAGE_LEN], index, (id, Neighbours::BOTH), size)?;
            }
            match state {
                _ if pages.is_empty() => {}
                PageState::Zero => sealed_holes = true,
                _ => self.steps.report(RepairAction::Zeroed(
                    pages.start.clear_start()..pages.end.clear_start().min(size),
                )),
            }
        }
        let last = PageIndex::after(size).previous();
        if size > 0 && page::is_hole(&read_page(file, last)?) {
            self.store(file, &mut [0; PAGE_LEN], last, (id, Neighbours::NONE), size)?;
            sealed_holes = true;
        }
        Ok(sealed_holes)
    }

    /// Gives the pages the end marks of a file of `size` bytes. Says whether any was wrong.
    fn reseal_marks(&mut self, file: &File, now: &FileAnalysis, id: FileId, size: u64) -> Result<bool> {
        let marked = now.scan.runs.iter().filter_map(|run| match run.state {
            PageState::Own(mark) => Some((run.pages.start, mark)),
            _ => None,
        });
        let mut resealed = false;
        for (index, mark) in marked.chain(now.scan.last_own.filter(|&(_, mark)| mark == 0)) {
            if mark != index.end_mark(size) {
                let (state, mut page) = self.checker.open_page(file, index, Some(id))?;
                if state != PageState::Own(mark) {
                    return Err(changed());
                }
                let neighbours = Neighbours::of(&page, index);
                self.store(file, &mut page, index, (id, neighbours), size)?;
                resealed = true;
            }
        }
        Ok(resealed)
    }

    fn store(
        &mut self,
        file: &File,
        page: &mut Page,
        index: PageIndex,
        (id, neighbours): (FileId, Neighbours),
        size: u64,
    ) -> Result<()> {
        let label = PageLabel { file: id, end_mark: index.end_mark(size) };
        self.checker.pages.seal(page, index, label, neighbours.salt(index));
        self.steps.write(file, page, index.stored_start().0)
    }
}
