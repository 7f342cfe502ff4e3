//! Makes a file whole that a crash has left half changed.
//!
//! The file ends after its last page that reached the disk, and lost pages before that become holes. The
//! pages are resealed and synced before the size is set, so a mend that is cut off comes to the same result
//! when it is run again.

use std::collections::BTreeSet;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::AsFd;
use std::time::Duration;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{self, FileId, PAYLOAD, PAYLOAD_LEN, Page, PageLabel};
use cryptfs_format::size::{PageIndex, Stored};
use lowerfs::locks::{self, LockKind};
use lowerfs::storage::is_remote;
use lowerfs::{Dir, File, LowerFile, Status, StoredName, inode};
use rustix::fs::{OFlags, Timespec};
use wrapfs::internal::LEASE_BYTE;

use super::LogCoverage;
use crate::check::FormatChecker;
use crate::check::native::NativeChecker;
use crate::check::scan::{FileLayout, PageScan, PageState, read_tail};

/// Where locks do not cross machines, a file's size and mtime must stand for this long to show that nobody is writing it.
const QUIET_TIME: Duration = Duration::from_millis(250);

#[derive(Default)]
struct MendPlan {
    /// Sealed pages to write.
    pages: Vec<(PageIndex, Page)>,
    /// The clear size to set, with a clean tail.
    size: Option<u64>,
}

/// Gives whether the file was changed. `coverage` is asked with the file's ID.
pub(super) fn mend_file(
    checker: &NativeChecker,
    dir: &Dir,
    name: &StoredName,
    coverage: impl Fn(Option<FileId>) -> Option<LogCoverage>,
) -> Result<bool> {
    let file = &dir.open_file(name, OFlags::RDONLY)?;
    let layout = checker.layout(file)?;
    let tail = read_tail(file, layout.stored_size())?;
    let plan = match layout.id {
        Some(id) => {
            let Some(coverage) = coverage(Some(id)) else { return Ok(false) };
            MendPlanner { checker, file, layout, id, coverage }.plan(&tail)?
        }
        None => {
            // In shared mode, the first write of a file can stop inside its first page.
            let begun = tail.first_chunk().filter(|_| layout.end == PageIndex::FIRST).map(|id| FileId(*id));
            let is_lost = match begun.filter(|id| id.is_marked()) {
                Some(id) => coverage(Some(id)).is_some_and(|coverage| coverage.is_named),
                None => {
                    coverage(None).is_some()
                        && tail.iter().all(|&byte| byte == 0)
                        && checker.scan(file, &layout, PageIndex::FIRST..layout.end)?.last_filled.is_none()
                }
            };
            MendPlan { size: is_lost.then_some(0), ..MendPlan::default() }
        }
    };
    if plan.pages.is_empty() && plan.size.is_none() {
        return Ok(false);
    }
    plan.carry_out(&dir.open_file(name, OFlags::RDWR)?, &layout.status).map(|()| true)
}

/// Plans for a file that has an authentic page.
struct MendPlanner<'a> {
    checker: &'a NativeChecker,
    file: &'a File,
    layout: FileLayout<FileId>,
    id: FileId,
    coverage: LogCoverage,
}

impl MendPlanner<'_> {
    fn plan(&self, tail: &[u8]) -> Result<MendPlan> {
        let (end, size) = (self.layout.end, self.layout.stored_size().clear_size().unwrap_or(0));
        let LogCoverage { is_named, scope, may_lack_pages } = self.coverage;
        let last = end.previous();
        let scan = |first| self.checker.scan(self.file, &self.layout, first..end);
        let scan = match scan(last)? {
            ending if ending.last_filled.is_none() && !is_named && !may_lack_pages => {
                return Ok(MendPlan::default());
            }
            ending if ending.last_filled.is_some() && !may_lack_pages => ending,
            _ => scan(scope.first.min(last))?,
        };
        if !is_named && scan.last_own == Some((last, 0)) && !page::is_tail(tail) {
            // An interrupted transfer is far likelier to have left this.
            return Ok(MendPlan::default());
        }
        // A damaged last page has taken the end mark along, and is left for a repair.
        let ending = scan.last_own.filter(|&(page, _)| scan.last_filled == Some(page));
        let new_size = ending.map_or(size, |(page, mark)| {
            let sealed = page.clear_start() + if mark == 0 { PAYLOAD_LEN as u64 } else { mark.into() };
            if scope.shrinks && (mark == 0 || sealed > size) { size } else { sealed }
        });
        let mut plan = MendPlan::default();
        for index in pages_to_reseal(&scan, new_size) {
            plan.pages.extend(self.resealed(index, &scan, new_size)?.map(|page| (index, page)));
        }
        let is_sized = self.layout.stored_size() == Stored::size_for(new_size) && page::is_tail(tail);
        plan.size = (ending.is_some() && !is_sized).then_some(new_size);
        Ok(plan)
    }

    /// The page as a file of `size` bytes must have it, unless it is that already.
    fn resealed(&self, index: PageIndex, scan: &PageScan, size: u64) -> Result<Option<Page>> {
        let (end, end_mark) = (PageIndex::after(size), index.end_mark(size));
        let (state, mut page) = self.checker.open_page(self.file, index, Some(self.id))?;
        let neighbours = match state {
            PageState::Zero if index == PageIndex::FIRST || index + 1 == end => Neighbours::NONE,
            PageState::Own(mark) => {
                let old = if self.id.is_marked() { Neighbours::of(&page, index) } else { Neighbours::NONE };
                let new = Neighbours {
                    before: old.before && !scan.is_zero(index.previous()),
                    after: old.after && !scan.is_zero(index + 1),
                };
                if new == old && mark == end_mark {
                    return Ok(None);
                }
                Neighbours { after: new.after && index + 1 < end, ..new }
            }
            _ => return Ok(None),
        };
        page[PAYLOAD][index.used(size)..].fill(0);
        let label = PageLabel { file: self.id, end_mark };
        self.checker.pages.seal(&mut page, index, label, neighbours.salt(index));
        Ok(Some(page))
    }
}

/// The pages of a file of `size` bytes that may need a new seal: the last, those with an end mark, those
/// beside zeros, and a first page of zeros.
fn pages_to_reseal(scan: &PageScan, size: u64) -> BTreeSet<PageIndex> {
    let end = PageIndex::after(size);
    let runs = scan.runs.iter().flat_map(|run| match run.state {
        PageState::Zero => vec![run.pages.start.previous(), run.pages.end],
        PageState::Own(_) => vec![run.pages.start],
        _ => Vec::new(),
    });
    runs.chain([end.previous()]).filter(|&index| index < end).collect()
}

impl MendPlan {
    /// `before` is the status that the plan was made from.
    fn carry_out(&self, file: &File, before: &Status) -> Result<()> {
        // In shared mode, what looks half changed may be a write under way on another machine.
        let is_free = locks::try_lock(file.as_fd(), LEASE_BYTE..=LEASE_BYTE, LockKind::Write).unwrap_or(true);
        if is_remote(file.as_fd())? {
            std::thread::sleep(QUIET_TIME);
        }
        if !is_free || Status::of(file)?.stamp() != before.stamp() {
            return Err(Error::new(ErrorKind::ResourceBusy, "another program or machine is changing a file"));
        }
        if !self.pages.is_empty() {
            // A page that is written while it is still dirty could reach the disk torn.
            file.sync(true)?;
            self.pages.iter().try_for_each(|(index, page)| file.write_at(page, index.stored_start().0))?;
            file.sync(true)?;
        }
        if let Some(size) = self.size {
            // Cutting to the boundary first makes the tail a hole.
            file.set_size(PageIndex::after(size).stored_start().0)?;
            file.set_size(Stored::size_for(size).0)?;
        }
        // rsync and make must take the file for out of date. If its size does not tell them, an earlier
        // mtime does. FAT counts in steps of two seconds.
        let step = if self.size.is_some() && file.size()? != before.size { 0 } else { 2 };
        let mtime = Timespec { tv_sec: before.modified.tv_sec.saturating_sub(step), ..before.modified };
        // Only the owner may set a time.
        let _ = inode::set_times(file, None, Some(mtime));
        Ok(())
    }
}
