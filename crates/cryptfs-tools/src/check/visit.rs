//! Turns each entry of the tree into jobs.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use lowerfs::unique_identity;
use rustix::fs::{FileType, OFlags, Stat};

use super::gather::{Done, Entry, Gatherer, waited_for};
use super::place::Place;
use super::pool::Pool;
use super::rules::{Named, Rules};
use super::walk::{Step, Walk};
use super::{Fault, Finding};
use crate::disk;
use cryptfs_volume::EntryClass;
use cryptfs_volume::VolumeLayout;

/// The pages in one job. Small parts keep the threads close together, so that the disk sees one stream.
const PART: u64 = 2048;
/// The stored size up to which a file is one job.
const SMALL: u64 = PART * 4096;

struct Visitor<'a, 'scope, 'g, F: Rules> {
    judge: &'scope F,
    layout: &'a VolumeLayout,
    mounted: bool,
    walk: Walk<'a, F::Folder>,
    pool: Pool<'scope, Done<F>>,
    gatherer: &'a mut Gatherer<'g, F>,
    /// Files that have been read, by device and inode, with how many of their names are still to come.
    links: HashMap<(u64, u64), u64>,
}

pub(super) fn tree<F: Rules>(
    root: &File,
    judge: &F,
    layout: &VolumeLayout,
    mounted: bool,
    gatherer: &mut Gatherer<'_, F>,
) {
    std::thread::scope(|scope| {
        let (walk, pool) = (Walk::new(root), Pool::new(scope));
        let mut visitor = Visitor { judge, layout, mounted, walk, pool, gatherer, links: HashMap::new() };
        visitor.folder(Entry::new(Place::root()), root);
        while let Some(step) = visitor.walk.next() {
            visitor.entry(step);
            visitor.gather();
        }
        while let Some(done) = visitor.pool.wait() {
            visitor.gatherer.take(done);
        }
    });
}

impl<F: Rules> Visitor<'_, '_, '_, F> {
    fn gather(&mut self) {
        while let Some(done) = self.pool.due() {
            self.gatherer.take(done);
        }
    }

    fn pass(&mut self, entry: Box<Entry<F>>) {
        self.pool.pass(Done::Entry(entry));
    }

    fn give_up(&mut self, place: Arc<Place>, error: io::Error) {
        let mut entry = Entry::new(place);
        entry.attempt::<()>(Err(error));
        self.pass(entry);
    }

    fn entry(&mut self, Step { place: folder, state, entry, .. }: Step<F::Folder>) {
        let (dir, stored) = match entry {
            Ok(entry) => entry,
            Err(error) => return self.give_up(folder, error),
        };
        let (clear, fault) = match self.judge.name(&dir, &state, &stored) {
            Ok(Named::Entry { clear, fault }) => (clear, fault),
            Ok(Named::Hidden { passed_over, in_the_way }) => {
                let name = disk::to_name(&stored);
                let class = disk::to_dir(&dir).map(|dir| self.layout.class_of(&dir, &name, folder.is_root()));
                match class.unwrap_or(EntryClass::Other) {
                    EntryClass::Unencrypted => return self.unencrypted(folder.child(stored.clone(), stored)),
                    EntryClass::Stored if passed_over => {
                        self.search_hidden(&dir, folder.child(stored.clone(), b"?".into()))
                    }
                    EntryClass::Stored | EntryClass::Other => {}
                }
                let is_retired = folder.is_root() && self.layout.is_retired(&name);
                self.gatherer.totals.passed_over += u64::from(passed_over && !is_retired);
                if in_the_way {
                    let mut entry = Entry::new(folder.child(stored, b"?".into()));
                    entry.add_note(Finding::InTheWay);
                    self.pass(entry);
                }
                return;
            }
            Err(error) => return self.give_up(folder.child(stored, b"?".into()), error),
        };
        let is_copy = self.judge.is_conflict_copy(&clear);
        let place = folder.child(stored, clear);
        let stat = match disk::stat(&dir, &place.stored) {
            Ok(stat) => stat,
            Err(error) => return self.give_up(place, error),
        };
        let mut entry = Entry::new(place.clone());
        if is_copy {
            entry.add_note(Finding::ConflictCopy);
        }
        if let Some(fault) = fault {
            entry.faulty.name = true;
            entry.add_fault(fault);
        }
        if disk::kind(&stat) == FileType::Directory {
            self.gatherer.totals.folders += 1;
            return self.folder(entry, &dir);
        }
        self.gatherer.totals.files += 1;
        let (judge, mounted) = (self.judge, self.mounted);
        match disk::kind(&stat) {
            FileType::RegularFile if self.has_been_read(&dir, &place.stored, &stat) => self.pass(entry),
            FileType::RegularFile if stat.st_size as u64 > SMALL => {
                self.large_file(entry, &dir);
            }
            FileType::RegularFile => self.pool.submit(move || {
                if let Some(file) = entry.attempt(disk::open_file(&dir, &place.stored, OFlags::RDONLY)) {
                    entry.add_attributes(judge, &file);
                    entry.add_contents(judge, &file, judge.whole(&file), mounted);
                }
                Done::Entry(entry)
            }),
            FileType::Symlink => self.pool.submit(move || {
                if let Some(fault) = entry.attempt(judge.link_fault(&dir, &place.stored)).flatten() {
                    entry.faulty.link = true;
                    entry.add_fault(fault);
                }
                Done::Entry(entry)
            }),
            // Nothing of a pipe, socket or device is sealed but its name.
            _ => self.pass(entry),
        }
    }

    fn unencrypted(&mut self, place: Arc<Place>) {
        let mut entry = Entry::new(place);
        entry.add_note(Finding::Unencrypted);
        self.pass(entry);
    }

    /// Clear text is a leak in any key's folder. Nothing else in there is checked.
    fn search_hidden(&mut self, parent: &File, place: Arc<Place>) {
        let folder = disk::open_folder(parent, &place.stored);
        let found = folder.and_then(disk::to_dir).map(|folder| self.layout.unencrypted_beneath(&folder));
        for path in found.unwrap_or_default() {
            let name = |name: &std::ffi::OsStr| name.as_encoded_bytes().to_vec();
            let folders = path.parent().into_iter().flatten();
            let folder = folders.fold(place.clone(), |above, stored| above.child(name(stored), b"?".into()));
            let last = name(path.file_name().unwrap_or_default());
            self.unencrypted(folder.child(last.clone(), last));
        }
    }

    fn folder(&mut self, mut entry: Box<Entry<F>>, parent: &File) {
        let place = entry.faulty.place.clone();
        if let Some(dir) = entry.attempt(disk::open_folder(parent, &place.stored))
            && let Some((state, fault)) = entry.attempt(self.settled_folder(&dir, &place))
        {
            fault.into_iter().for_each(|fault| entry.add_fault(fault));
            entry.add_attributes(self.judge, &dir);
            self.walk.enter(place, dir, state);
        }
        self.pass(entry);
    }

    /// Where a folder has a file of its own, a daemon takes two steps to make or remove it.
    fn settled_folder(&self, dir: &File, place: &Place) -> io::Result<(F::Folder, Option<Fault>)> {
        let first = self.judge.folder(dir, place)?;
        if first.1.is_none() || !waited_for(dir, self.mounted)? {
            return Ok(first);
        }
        if dir.metadata()?.nlink() == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let second = self.judge.folder(dir, place)?;
        // A daemon that has stalled between the steps leaves nothing else in it.
        if second.1.is_some() && disk::names(dir)?.nth(1).is_none() {
            Err(disk::changed())
        } else {
            Ok(second)
        }
    }

    fn large_file(&mut self, mut entry: Box<Entry<F>>, dir: &File) {
        let judge = self.judge;
        let opened = disk::open_file(dir, &entry.faulty.place.stored, OFlags::RDONLY)
            .and_then(|file| Ok((judge.begin(&file)?, Arc::new(file))));
        let Some(((opening, pages), file)) = entry.attempt(opened) else { return self.pass(entry) };
        entry.add_attributes(judge, &file);
        let mut start = 0;
        while start < pages {
            // A hole of any length joins the part that follows it.
            let end = judge.next_data(&file, start).map_or(pages, |data| pages.min(data + PART));
            let file = file.clone();
            self.pool.submit(move || Done::Part(judge.scan_part(&file, opening, start..end)));
            self.gather();
            start = end;
        }
        self.pool.pass(Done::Large { entry, file, opening, mounted: self.mounted });
    }

    #[allow(clippy::useless_conversion)] // The widths depend on the processor.
    fn has_been_read(&mut self, dir: &File, stored: &[u8], stat: &Stat) -> bool {
        if stat.st_nlink < 2 {
            return false;
        }
        let file = disk::open_quietly(dir, stored, OFlags::PATH | OFlags::NOFOLLOW);
        let Ok(identity) = file.and_then(|file| Ok(unique_identity(file.as_fd())?)) else { return false };
        match self.links.entry(identity) {
            Vacant(first) => {
                first.insert(u64::from(stat.st_nlink) - 1);
                return false;
            }
            Occupied(last) if *last.get() == 1 => drop(last.remove()),
            Occupied(mut next) => *next.get_mut() -= 1,
        }
        true
    }
}
