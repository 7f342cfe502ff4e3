//! Walks the tree, and turns each entry into jobs.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;

use cryptfs_format::size::{PAGE_LEN, PageIndex};
use cryptfs_volume::names::NameKind;
use cryptfs_volume::{EntryClass, RootScan, VolumeLayout};
use lowerfs::{
    Dir, File, FileType, GivenPath, ListingOrder, Status, StoredName, Walk, Widening, known_name,
    unique_identity,
};
use rustix::fs::OFlags;

use super::collect::{JobResult, ResultCollector};
use super::entry_path::{EntryPath, UNKNOWN_NAME};
use super::entry_report::{EntryReport, wait_for_writer};
use super::finding::{Fault, Finding};
use super::format::{FormatChecker, NameReport};
use super::in_the_way::VisitedDir;
use super::long_paths::LongPathCounter;
use super::pool::OrderedPool;
use super::scan::changed;

/// The pages in one job. Small parts keep the threads close together, so that the disk sees one stream.
const PAGES_PER_JOB: usize = 2048;
/// The stored size up to which a file is one job.
const SMALL_FILE: u64 = (PAGES_PER_JOB * PAGE_LEN) as u64;

/// What the walk keeps about a folder that it is in.
type DirState<C> = Rc<VisitedDir<C>>;

struct Visitor<'a, 'scope, 'checker, C: FormatChecker> {
    checker: &'scope C,
    layout: &'a VolumeLayout,
    pool: OrderedPool<'scope, JobResult<C>>,
    collector: &'a mut ResultCollector<'checker, C>,
    /// Files that have been read, by device and inode, with how many of their hard links are still to come.
    links: HashMap<(u64, u64), u32>,
    long_paths: LongPathCounter,
}

pub(super) fn tree<C: FormatChecker>(
    scan: &RootScan,
    layout: &VolumeLayout,
    collector: &mut ResultCollector<'_, C>,
) {
    let (checker, root, long_paths) =
        (collector.checker, scan.root(), LongPathCounter::new(scan.location().dir()));
    std::thread::scope(|scope| {
        let mut visitor = Visitor {
            checker,
            layout,
            pool: OrderedPool::new(scope),
            collector,
            links: HashMap::new(),
            long_paths,
        };
        if let Some((root, state)) = visitor.folder(EntryReport::new(EntryPath::ROOT), Ok(root.clone())) {
            visitor.walk(Walk::new(root, state, ListingOrder::Sorted));
        }
        while let Some(result) = visitor.pool.wait_for_next() {
            visitor.collector.take(result);
        }
        for (path, found) in visitor.long_paths.notes() {
            visitor.collector.report(&path.paths(), &Finding::LongPath(found));
        }
    });
}

impl<C: FormatChecker> Visitor<'_, '_, '_, C> {
    fn walk(&mut self, mut walk: Walk<DirState<C>>) {
        while let Some(step) = walk.next() {
            match step.entry {
                Ok((dir, entry)) => {
                    if let Some((inner, state)) = self.entry(&step.state, dir, entry.name) {
                        walk.enter(inner, state);
                    }
                }
                Err(error) => self.fail(step.state.path.clone(), error),
            }
            self.collect();
        }
    }

    fn collect(&mut self) {
        while let Some(result) = self.pool.next_due() {
            self.collector.take(result);
        }
    }

    fn finish(&mut self, report: EntryReport<C>) {
        self.pool.submit_result(JobResult::Entry(report));
    }

    fn fail(&mut self, path: EntryPath, error: io::Error) {
        let mut report = EntryReport::new(path);
        report.or_record::<()>(Err(error));
        self.finish(report);
    }

    fn note(&mut self, path: EntryPath, finding: Finding) {
        let mut report = EntryReport::new(path);
        report.findings.push(finding);
        self.finish(report);
    }

    /// Gives the folder to enter, if the entry is one.
    fn entry(&mut self, folder: &VisitedDir<C>, dir: Dir, stored: StoredName) -> Option<(Dir, DirState<C>)> {
        let parent = &folder.path;
        match self.checker.check_name(&dir, &folder.state, &stored) {
            Ok(NameReport::Entry { clear, fault, has_conflict_name }) => {
                let mut report = EntryReport::new(parent.child(stored.clone(), clear));
                let Some(status) = report.or_record(Status::at(dir.as_fd(), &stored).map_err(Into::into))
                else {
                    self.finish(report);
                    return None;
                };
                self.long_paths.add(parent, &stored, &report.path);
                report.findings.extend(has_conflict_name.then_some(Finding::ConflictCopy));
                report.add_faults(fault);
                if status.kind == FileType::Directory {
                    self.collector.totals.folders += 1;
                    return self.folder(report, dir.open_dir(&stored));
                }
                self.collector.totals.files += 1;
                self.file(report, dir, stored, &status);
            }
            Ok(NameReport::Hidden { passed_over, is_litter }) => {
                if !passed_over {
                    self.long_paths.add(parent, &stored, parent);
                }
                self.hidden(folder, &dir, stored, passed_over, is_litter)
            }
            Err(error) => self.fail(parent.child(stored, UNKNOWN_NAME), error),
        }
        None
    }

    fn hidden(
        &mut self,
        folder: &VisitedDir<C>,
        dir: &Dir,
        stored: StoredName,
        passed_over: bool,
        is_litter: bool,
    ) {
        let parent = &folder.path;
        let path = parent.child(stored.clone(), UNKNOWN_NAME);
        match self.layout.class_of(dir, &stored, parent.is_root()) {
            EntryClass::Unencrypted => return self.unencrypted(parent, stored),
            // Clear text is a leak in any key's folder. Nothing else in there is checked.
            EntryClass::Stored if passed_over => {
                for found in
                    dir.open_dir(&stored).iter().flat_map(|inner| self.layout.unencrypted_beneath(inner))
                {
                    let mut names = found.iter().map(|name| known_name(name.as_bytes()));
                    let Some(last) = names.next_back() else { continue };
                    let above = names.fold(path.clone(), |above, name| above.child(name, UNKNOWN_NAME));
                    self.unencrypted(&above, last);
                }
            }
            EntryClass::Stored | EntryClass::Other => {}
        }
        let is_retired = parent.is_root() && self.layout.is_retired(&stored);
        self.collector.totals.passed_over += u64::from(passed_over && !is_retired);
        if folder.is_blocked_by(self.checker, dir, &stored, is_litter) {
            self.note(path, Finding::BlocksRmdir(NameKind::of(&stored)));
        }
    }

    fn unencrypted(&mut self, parent: &EntryPath, name: StoredName) {
        self.note(parent.child(name.clone(), name.as_os_str()), Finding::Unencrypted);
    }

    fn folder(&mut self, mut report: EntryReport<C>, dir: io::Result<Dir>) -> Option<(Dir, DirState<C>)> {
        let checked = dir.and_then(|dir| {
            // Opening `.` takes search permission. So a folder that can only be listed gets one finding,
            // and not one for each entry.
            let readable = GivenPath::from_dir(&dir, ".".as_ref()).open_dir_for_reading()?;
            let readable = File::new(readable, Widening::Never);
            let (folder, fault) = self.settled_folder(&dir, &readable)?;
            report.add_faults(fault);
            report.check_xattrs(self.checker, &readable);
            Ok((dir, Rc::new(VisitedDir::new(report.path.clone(), folder))))
        });
        let entered = report.or_record(checked);
        self.finish(report);
        entered
    }

    /// Where a folder has a side file of its own, a daemon takes two steps to make or remove it.
    fn settled_folder(&self, dir: &Dir, readable: &File) -> io::Result<(C::Folder, Option<Fault>)> {
        let first = self.checker.check_folder(dir)?;
        if first.1.is_none() || !wait_for_writer(readable, self.collector.mounted)? {
            return Ok(first);
        }
        if Status::of(readable)?.links == 0 {
            return Err(ErrorKind::NotFound.into());
        }
        let second = self.checker.check_folder(dir)?;
        // A daemon that has stalled between the steps leaves nothing else in it.
        if second.1.is_some() && dir.names()?.nth(1).is_none() { Err(changed()) } else { Ok(second) }
    }

    /// Anything but a folder.
    fn file(&mut self, mut report: EntryReport<C>, dir: Dir, stored: StoredName, status: &Status) {
        let (checker, mounted) = (self.checker, self.collector.mounted);
        match status.kind {
            FileType::RegularFile if self.has_been_read(&dir, &stored, status) => self.finish(report),
            FileType::RegularFile if status.size > SMALL_FILE => self.large_file(report, &dir, &stored),
            FileType::RegularFile => self.pool.submit(move || {
                if let Some(file) = report.or_record(dir.open_file(&stored, OFlags::RDONLY)) {
                    report.check_xattrs(checker, &file);
                    report.add_contents(checker, &file, checker.check_contents(&file), mounted);
                }
                JobResult::Entry(report)
            }),
            FileType::Symlink => self.pool.submit(move || {
                let fault = report.or_record(checker.check_link(&dir, &stored));
                report.add_faults(fault.flatten());
                JobResult::Entry(report)
            }),
            // Nothing of a pipe, socket or device is sealed but its name.
            _ => self.finish(report),
        }
    }

    fn large_file(&mut self, mut report: EntryReport<C>, dir: &Dir, stored: &StoredName) {
        let checker = self.checker;
        let opened = dir
            .open_file(stored, OFlags::RDONLY)
            .and_then(|file| Ok((checker.layout(&file)?, Arc::new(file))));
        let Some((layout, file)) = report.or_record(opened) else { return self.finish(report) };
        report.check_xattrs(checker, &file);
        let mut start = PageIndex::FIRST;
        while start < layout.end {
            // A hole of any length joins the part that follows it.
            let end = layout
                .next_data(&file, start)
                .map_or(layout.end, |data| layout.end.min(data + PAGES_PER_JOB));
            let file = file.clone();
            self.pool.submit(move || JobResult::Part(checker.scan(&file, &layout, start..end)));
            self.collect();
            start = end;
        }
        self.pool.submit_result(JobResult::LargeFile(report, file, layout.into()));
    }

    /// Whether this is a further hard link of a file that has been read.
    fn has_been_read(&mut self, dir: &Dir, stored: &StoredName, status: &Status) -> bool {
        if status.links < 2 {
            return false;
        }
        let Ok(identity) = dir.open_path(stored).and_then(|file| Ok(unique_identity(file.as_fd())?)) else {
            return false;
        };
        match self.links.entry(identity) {
            Vacant(first) => {
                first.insert(status.links - 1);
                return false;
            }
            Occupied(last) if *last.get() == 1 => drop(last.remove()),
            Occupied(mut next) => *next.get_mut() -= 1,
        }
        true
    }
}
