//! Makes a file whole that a crash has left half changed.
//!
//! The file ends after its last page that reached the disk, and lost pages before that become holes. The
//! pages are resealed and synced before the size is set, so a mend that is cut off comes to the same result
//! when it is run again.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{Error, ErrorKind, Result};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::intent::Scope;
use cryptfs_format::page::{self, FileId, Label, PAGE_LEN, PAYLOAD, PAYLOAD_LEN, Page};
use cryptfs_format::size::{PageIndex, Stored};
use lowerfs::inode;
use lowerfs::locks::{self, LockKind};
use lowerfs::storage::is_remote;
use rustix::fs::{Mode, OFlags, Timespec};
use wrapfs::internal::GUARD_BYTE;

use crate::check::native::Judge;
use crate::check::native::pages::{Scan, State};
use crate::disk::{self, Stamp};

/// Where locks do not cross machines, a file must keep still for this long to count as nobody's.
const PAUSE: Duration = Duration::from_millis(250);

/// What the logs say that a crash may have done to a file.
#[derive(Clone, Copy)]
pub(super) struct Cover {
    /// Whether a log names the file. Otherwise only its ctime suggests that the mount changed it.
    pub(super) is_named: bool,
    /// If the file shrinks, what lies past the size may have been cut off on purpose, and last pages of
    /// zeros may be holes that were synced.
    pub(super) scope: Scope,
    /// Whether pages before the last may have been on their way to the disk.
    pub(super) may_lack_pages: bool,
}

impl Cover {
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            is_named: self.is_named || other.is_named,
            scope: self.scope.union(other.scope),
            may_lack_pages: self.may_lack_pages || other.may_lack_pages,
        }
    }
}

#[derive(Default)]
struct Plan {
    /// Sealed pages to write.
    pages: Vec<(PageIndex, Page)>,
    /// The clear size to set, with a clean tail.
    size: Option<u64>,
}

/// Gives whether the file was changed. `cover` is asked with the file's ID.
pub(super) fn file(
    judge: &Judge,
    dir: &File,
    name: &[u8],
    cover: impl Fn(Option<FileId>) -> Option<Cover>,
) -> Result<bool> {
    let file = open_as_owner(dir, name, OFlags::RDONLY)?;
    let (status, opening) = (file.metadata()?, judge.opening(&file)?);
    let end = opening.end();
    let tail = &mut [0; PAGE_LEN][..(opening.stamp.size.0 % PAGE_LEN as u64) as usize];
    file.read_exact_at(tail, end.stored_start().0)?;
    let plan = match opening.id {
        Some(id) => {
            let Some(cover) = cover(Some(id)) else { return Ok(false) };
            Survey { judge, file: &file, id, stored: opening.stamp.size, cover }.plan(tail)?
        }
        None => {
            // In shared mode, the first write of a file can stop inside its first page.
            let begun = tail.first_chunk().filter(|_| end == PageIndex::FIRST).map(|id| FileId(*id));
            let is_lost = match begun.filter(|id| id.is_marked()) {
                Some(id) => cover(Some(id)).is_some_and(|cover| cover.is_named),
                None => {
                    cover(None).is_some()
                        && tail.iter().all(|&byte| byte == 0)
                        && judge.scan(&file, None, PageIndex::FIRST..end)?.last_filled.is_none()
                }
            };
            Plan { size: is_lost.then_some(0), ..Plan::default() }
        }
    };
    if plan.pages.is_empty() && plan.size.is_none() {
        return Ok(false);
    }
    plan.carry_out(&open_as_owner(dir, name, OFlags::RDWR)?, &status).map(|()| true)
}

struct Survey<'a> {
    judge: &'a Judge,
    file: &'a File,
    id: FileId,
    stored: Stored,
    cover: Cover,
}

impl Survey<'_> {
    fn plan(&self, tail: &[u8]) -> Result<Plan> {
        let (end, size) = (self.stored.page(), self.stored.clear_size().unwrap_or(0));
        let last = end.previous();
        let scan = |first| self.judge.scan(self.file, Some(self.id), first..end);
        let scan = match scan(last)? {
            ending if ending.last_filled.is_none() && !self.cover.is_named && !self.cover.may_lack_pages => {
                return Ok(Plan::default());
            }
            ending if ending.last_filled.is_some() && !self.cover.may_lack_pages => ending,
            _ => scan(self.cover.scope.first.min(last))?,
        };
        if !self.cover.is_named && scan.last_own == Some((last, 0)) && !page::is_tail(tail) {
            // An interrupted transfer is far likelier to have left this.
            return Ok(Plan::default());
        }
        // A damaged last page has taken the end mark along, and is left for a repair.
        let ending = scan.last_own.filter(|&(page, _)| scan.last_filled == Some(page));
        let new_size = ending.map_or(size, |(page, mark)| {
            let sealed = page.clear_start() + if mark == 0 { PAYLOAD_LEN as u64 } else { mark.into() };
            if self.cover.scope.shrinks && (mark == 0 || sealed > size) { size } else { sealed }
        });
        let mut plan = Plan::default();
        for index in suspects(&scan, new_size) {
            plan.pages.extend(self.resealed(index, &scan, new_size)?.map(|page| (index, page)));
        }
        let is_sized = self.stored == Stored::size_for(new_size) && page::is_tail(tail);
        plan.size = (ending.is_some() && !is_sized).then_some(new_size);
        Ok(plan)
    }

    /// The page as a file of `size` bytes must have it, unless it is that already.
    fn resealed(&self, index: PageIndex, scan: &Scan, size: u64) -> Result<Option<Page>> {
        let (end, end_mark) = (PageIndex::after(size), index.end_mark(size));
        let mut page = disk::read_page(self.file, index)?;
        let neighbours = match self.judge.state(&mut page, index, Some(self.id)) {
            State::Zero if index == PageIndex::FIRST || index + 1 == end => Neighbours::NONE,
            State::Own(mark) => {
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
        self.judge.pages.seal(&mut page, index, Label { file: self.id, end_mark }, neighbours.salt(index));
        Ok(Some(page))
    }
}

/// The pages of a file of `size` bytes that may need a new seal: the last, those with an end mark, those
/// beside zeros, and a first page of zeros.
fn suspects(scan: &Scan, size: u64) -> BTreeSet<PageIndex> {
    let end = PageIndex::after(size);
    let runs = scan.runs.iter().flat_map(|run| match run.state {
        State::Zero => vec![run.pages.start.previous(), run.pages.end],
        State::Own(_) => vec![run.pages.start],
        _ => Vec::new(),
    });
    runs.chain([end.previous()]).filter(|&index| index < end).collect()
}

impl Plan {
    /// `before` is the status that the plan was made from.
    fn carry_out(&self, file: &File, before: &Metadata) -> Result<()> {
        // In shared mode, what looks half changed may be a write under way on another machine.
        let is_free = locks::try_lock(file.as_fd(), GUARD_BYTE..=GUARD_BYTE, LockKind::Write).unwrap_or(true);
        if is_remote(file.as_fd())? {
            std::thread::sleep(PAUSE);
        }
        if !is_free || Stamp::of(&file.metadata()?) != Stamp::of(before) {
            return Err(Error::new(ErrorKind::ResourceBusy, "another program or machine is changing a file"));
        }
        if !self.pages.is_empty() {
            // A page that is written while it is still dirty could reach the disk torn.
            file.sync_data()?;
            self.pages
                .iter()
                .try_for_each(|(index, page)| file.write_all_at(page, index.stored_start().0))?;
            file.sync_data()?;
        }
        if let Some(size) = self.size {
            // Cutting to the boundary first makes the tail a hole.
            file.set_len(PageIndex::after(size).stored_start().0)?;
            file.set_len(Stored::size_for(size).0)?;
        }
        // rsync and make must take the file for out of date. If its size does not tell them, an earlier
        // mtime does. FAT counts in steps of two seconds.
        let step = if self.size.is_some() && file.metadata()?.len() != before.len() { 0 } else { 2 };
        let earlier =
            Timespec { tv_sec: before.mtime().saturating_sub(step), tv_nsec: before.mtime_nsec() as _ };
        // Only the owner may set a time.
        let _ = inode::set_times(file, None, Some(earlier));
        Ok(())
    }
}

/// A file can be written through a descriptor and have any mode, as git's objects do.
fn open_as_owner(dir: &File, name: &[u8], flags: OFlags) -> Result<File> {
    let refusal = match disk::open_file(dir, name, flags) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => error,
        opened => return opened,
    };
    let handle = disk::open_file(dir, name, OFlags::PATH)?;
    let mode = Mode::from_raw_mode(handle.metadata()?.mode() as _);
    inode::set_mode(handle.as_fd(), (mode | Mode::RUSR | Mode::WUSR).bits()).map_err(|_| refusal)?;
    let opened = disk::open_file(dir, name, flags);
    inode::set_mode(handle.as_fd(), mode.bits())?;
    opened
}
