//! Mends a file's pages and ending, in place.
//!
//! Each stage is synced before the next, and leaves a file from which a check derives the same result.
//! Authentic pages that are in the wrong file or place are read from the kept original, so it does not
//! matter which of them an earlier repair has written over.

use std::fs::File;
use std::io::{Error, Result};
use std::os::unix::fs::MetadataExt;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{self, FileId, Label, PAGE_LEN, Page};
use cryptfs_format::size::{PageIndex, Stored};
use lowerfs::{Widening, xattr};
use rustix::fs::{self, Mode, OFlags};

use super::entry::Mender;
use super::steps::is_same_second;
use super::{Change, Outcome};
use crate::check::native::contents::{Contents, Opening};
use crate::check::native::pages::{Run, State, each};
use crate::check::place::Place;
use crate::disk::{self, Stamp};

/// The kernel takes this from a file that is written to, and the set-ID bits too.
const CAPABILITY: &[u8] = b"security.capability";

impl Mender<'_, '_> {
    pub(super) fn contents(&mut self, place: &Place, planned: &Contents) -> Outcome {
        let dir = self.names.dir;
        let readable = disk::open_file(dir, &place.stored, OFlags::RDONLY)?;
        let file = self.steps.change(&readable, || disk::open_file(dir, &place.stored, OFlags::RDWR))?;
        let status = file.metadata()?;
        if Stamp::of(&status) != planned.stamp {
            return Err(disk::changed().into());
        }
        let original = self.original(&file, &place.stored, planned)?;
        let before = original.earlier.as_ref().unwrap_or(planned);
        self.sibling(place, &status, &original.file, before)?;

        let capability = disk::attribute(&file, CAPABILITY)?;
        let rewritten = self.rewrite(&file, planned, &original.file, before);
        if file.metadata()?.mode() != status.mode() {
            fs::fchmod(&file, Mode::from_raw_mode(status.mode() as _)).map_err(Error::from)?;
        }
        if let Some(value) = capability {
            // Only root can give it back, and the contents matter more.
            let _ = xattr::set(&file, CAPABILITY, &value, xattr::XattrFlags::empty(), Widening::Never);
        }
        rewritten?;

        let after = self.names.judge.contents(&file)?;
        if !after.faults().is_empty() {
            return Err(disk::changed().into());
        }
        let was_readable = |run: &Run| matches!(run.state, State::Own(_) | State::Zero);
        let reads_the_same = before.size() == after.size() && before.scan.runs.iter().all(was_readable);
        let old_time = original.file.metadata()?.modified()?;
        if reads_the_same || is_same_second(file.metadata()?.modified()?, old_time) {
            self.steps.set_time_after(&file, old_time)?;
        }
        self.steps.sync(&file)?;
        Ok(self.keep.release(self.steps, &file)?)
    }

    fn rewrite(&mut self, file: &File, planned: &Contents, original: &File, before: &Contents) -> Result<()> {
        // A page that is written while it is still dirty could reach the disk torn.
        self.steps.sync(file)?;
        let judge = self.names.judge;
        let rescanned;
        let now = if self.put_back(file, original, before)? {
            self.steps.sync(file)?;
            let opening = Opening { stamp: Stamp::of(&file.metadata()?), id: planned.id };
            let scan = judge.scan(file, opening.id, PageIndex::FIRST..opening.end())?;
            rescanned = judge.conclude(file, opening, scan)?;
            &rescanned
        } else {
            planned
        };
        if now.is_unreadable() {
            return Err(rustix::io::Errno::IO.into());
        }
        let (id, size) = (now.id.unwrap_or_else(FileId::unmarked), now.mended_size());
        // This comes before any cut, which could make a foreign page the last and so turn the vote.
        let sealed_holes = self.zero(file, now, id, size)?;
        self.steps.sync(file)?;
        let has_new_ending = now.ending.is_some() || now.stamp.size != Stored::size_for(size);
        if has_new_ending {
            // Cutting to the boundary first makes the tail a hole.
            self.steps.set_len(file, PageIndex::after(size).stored_start().0)?;
            self.steps.set_len(file, Stored::size_for(size).0)?;
            self.steps.sync(file)?;
        }
        let moved_marks = self.reseal_marks(file, now, id, size)?;
        if size != planned.size() {
            self.steps.tell(Change::Resized(size));
        } else if sealed_holes || moved_marks || now.ending.is_some() {
            self.steps.tell(Change::Resealed);
        }
        Ok(())
    }

    /// Gives whether any page was written.
    fn put_back(&mut self, file: &File, original: &File, before: &Contents) -> Result<bool> {
        let mut end = Stored(file.metadata()?.len()).page();
        // A shorter file has been cut on purpose since the copy was made.
        let may_grow = end >= before.stamp.size.page();
        let mut wrote = false;
        for stray in
            before.strays.iter().filter(|stray| may_grow || stray.home_end() <= end).collect::<Vec<_>>()
        {
            if stray.home_end() > end {
                end = stray.home_end();
                self.steps.set_len(file, end.stored_start().0)?;
                wrote = true;
            }
            for (index, home) in each(&stray.pages).zip(each(&(stray.home..stray.home_end()))) {
                if !self.is_own(file, home, before.id)? {
                    self.steps.write(file, &stray.read(original, index)?, home.stored_start().0)?;
                    wrote = true;
                }
            }
            let last = stray.home_end().previous();
            let end = match self.state(file, last, before.id)? {
                State::Own(mark @ 1..) => last.clear_start() + u64::from(mark),
                _ => stray.home_end().clear_start(),
            };
            self.steps.tell(Change::PutBack(stray.home.clear_start()..end));
        }
        Ok(wrote)
    }

    /// Gives whether any of the pages had read as zeros before.
    fn zero(&mut self, file: &File, now: &Contents, id: FileId, size: u64) -> Result<bool> {
        let mut sealed_holes = false;
        for Run { pages, state } in now.scan.runs.iter().filter(|run| !matches!(run.state, State::Own(_))) {
            let pages = pages.start..pages.end.min(PageIndex::after(size));
            for index in each(&pages) {
                // The storage may have misread it the first time.
                if self.is_own(file, index, Some(id))? {
                    return Err(disk::changed());
                }
                // Zeros beside it that are still to be replaced must go on counting as lost.
                self.store(file, &mut [0; PAGE_LEN], index, (id, Neighbours::BOTH), size)?;
            }
            match state {
                _ if pages.is_empty() => {}
                State::Zero => sealed_holes = true,
                _ => self
                    .steps
                    .tell(Change::Zeroed(pages.start.clear_start()..pages.end.clear_start().min(size))),
            }
        }
        let last = PageIndex::after(size).previous();
        if size > 0 && page::is_hole(&disk::read_page(file, last)?) {
            self.store(file, &mut [0; PAGE_LEN], last, (id, Neighbours::NONE), size)?;
            sealed_holes = true;
        }
        Ok(sealed_holes)
    }

    /// Gives whether any end mark was wrong.
    fn reseal_marks(&mut self, file: &File, now: &Contents, id: FileId, size: u64) -> Result<bool> {
        let marked = now.scan.runs.iter().filter_map(|run| match run.state {
            State::Own(mark) => Some((run.pages.start, mark)),
            _ => None,
        });
        let mut resealed = false;
        for (index, mark) in marked.chain(now.scan.last_own.filter(|&(_, mark)| mark == 0)) {
            if mark != index.end_mark(size) {
                let mut page = disk::read_page(file, index)?;
                if self.names.judge.state(&mut page, index, Some(id)) != State::Own(mark) {
                    return Err(disk::changed());
                }
                let neighbours = Neighbours::of(&page, index);
                self.store(file, &mut page, index, (id, neighbours), size)?;
                resealed = true;
            }
        }
        Ok(resealed)
    }

    fn is_own(&self, file: &File, index: PageIndex, id: Option<FileId>) -> Result<bool> {
        Ok(matches!(self.state(file, index, id)?, State::Own(_)))
    }

    fn state(&self, file: &File, index: PageIndex, id: Option<FileId>) -> Result<State> {
        Ok(self.names.judge.state(&mut disk::read_page(file, index)?, index, id))
    }

    fn store(
        &mut self,
        file: &File,
        page: &mut Page,
        index: PageIndex,
        (id, neighbours): (FileId, Neighbours),
        size: u64,
    ) -> Result<()> {
        let label = Label { file: id, end_mark: index.end_mark(size) };
        self.names.judge.pages.seal(page, index, label, neighbours.salt(index));
        self.steps.write(file, page, index.stored_start().0)
    }
}
