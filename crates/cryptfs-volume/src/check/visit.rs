//! Turns each entry of the tree into jobs.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::fs::File;
use std::sync::Arc;

use cryptfs_format::name;
use cryptfs_format::size::PageIndex;
use rustix::fs::{FileType, OFlags, Stat};

use super::Finding;
use super::gather::{Done, Entry, Gatherer};
use super::native::Judge;
use super::native::names::{FolderIds, Name, Names};
use super::place::Place;
use super::pool::Pool;
use super::walk::{Step, Walk};
use crate::disk;
use crate::entries::KEPT;

/// The pages in one job. Small parts keep the threads close together, so that the disk sees one stream.
const PART: usize = 2048;

struct Visitor<'a, 'scope, 'g> {
    judge: &'scope Judge,
    mounted: bool,
    walk: Walk<'a, FolderIds>,
    pool: Pool<'scope, Done>,
    gatherer: &'a mut Gatherer<'g>,
    /// Files that have been read, by device and inode, with how many of their names are still to come.
    links: HashMap<(u64, u64), u64>,
}

pub(super) fn tree(root: &File, judge: &Judge, mounted: bool, gatherer: &mut Gatherer<'_>) {
    std::thread::scope(|scope| {
        let (walk, pool) = (Walk::new(root), Pool::new(scope));
        let mut visitor = Visitor { judge, mounted, walk, pool, gatherer, links: HashMap::new() };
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

impl Visitor<'_, '_, '_> {
    fn gather(&mut self) {
        while let Some(done) = self.pool.due() {
            self.gatherer.take(done);
        }
    }

    fn pass(&mut self, entry: Box<Entry>) {
        self.pool.pass(Done::Entry(entry));
    }

    fn give_up(&mut self, place: Arc<Place>, error: std::io::Error) {
        let mut entry = Entry::new(place);
        entry.attempt::<()>(Err(error));
        self.pass(entry);
    }

    fn entry(&mut self, Step { place: folder, state: ids, entry }: Step<FolderIds>) {
        let (dir, stored) = match entry {
            Ok((_, stored)) if folder.is_root() && stored == KEPT.as_bytes() => return,
            Ok(entry) => entry,
            Err(error) => return self.give_up(folder, error),
        };
        let (clear, fault) = match (Names { judge: self.judge, dir: &dir, ids: &ids }).judge(&stored) {
            Ok(Name::Sound(clear)) => (clear, None),
            Ok(Name::Damaged(damaged)) => (damaged.clear, Some(damaged.fault)),
            Ok(hidden @ (Name::Auxiliary | Name::Other)) => {
                self.gatherer.totals.passed_over += u64::from(matches!(hidden, Name::Other));
                if !folder.is_root() && !name::goes_with_its_folder(&stored) {
                    let mut entry = Entry::new(folder.child(stored, b"?".into()));
                    entry.add_note(Finding::InTheWay);
                    self.pass(entry);
                }
                return;
            }
            Err(error) => return self.give_up(folder.child(stored, b"?".into()), error),
        };
        let place = folder.child(stored, clear);
        let stat = match disk::stat(&dir, &place.stored) {
            Ok(stat) => stat,
            Err(error) => return self.give_up(place, error),
        };
        let mut entry = Entry::new(place.clone());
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
            FileType::RegularFile if self.has_been_read(&stat) => self.pass(entry),
            FileType::RegularFile if stat.st_size as u64 > PageIndex(PART as u64).stored_start().0 => {
                self.large_file(entry, &dir);
            }
            FileType::RegularFile => self.pool.submit(move || {
                if let Some(file) = entry.attempt(disk::open_file(&dir, &place.stored, OFlags::RDONLY)) {
                    entry.add_attributes(judge, &file);
                    entry.add_contents(judge, &file, judge.contents(&file), mounted);
                }
                Done::Entry(entry)
            }),
            FileType::Symlink => self.pool.submit(move || {
                if let Some(link) = entry.attempt(judge.damaged_link(&dir, &place.stored)).flatten() {
                    entry.faulty.link = true;
                    entry.add_fault(link.fault());
                }
                Done::Entry(entry)
            }),
            // Nothing of a pipe, socket or device is sealed but its name.
            _ => self.pass(entry),
        }
    }

    fn folder(&mut self, mut entry: Box<Entry>, parent: &File) {
        let place = entry.faulty.place.clone();
        if let Some(dir) = entry.attempt(disk::open_folder(parent, &place.stored))
            && let Some(ids) = entry.attempt(self.judge.folder_ids(&dir, &place))
        {
            entry.add_attributes(self.judge, &dir);
            self.walk.enter(place, dir, ids);
        }
        self.pass(entry);
    }

    fn large_file(&mut self, mut entry: Box<Entry>, dir: &File) {
        let judge = self.judge;
        let opened = disk::open_file(dir, &entry.faulty.place.stored, OFlags::RDONLY)
            .and_then(|file| Ok((judge.opening(&file)?, Arc::new(file))));
        let Some((opening, file)) = entry.attempt(opened) else { return self.pass(entry) };
        entry.add_attributes(judge, &file);
        let mut start = PageIndex::FIRST;
        while start < opening.end() {
            // A hole of any length joins the part that follows it.
            let end =
                disk::next_data(&file, start).map_or(opening.end(), |data| opening.end().min(data + PART));
            let file = file.clone();
            self.pool.submit(move || Done::Part(judge.scan(&file, opening.id, start..end)));
            self.gather();
            start = end;
        }
        self.pool.pass(Done::Large { entry, file, opening, mounted: self.mounted });
    }

    #[allow(clippy::useless_conversion)] // The widths depend on the processor.
    fn has_been_read(&mut self, stat: &Stat) -> bool {
        if stat.st_nlink < 2 {
            return false;
        }
        match self.links.entry((stat.st_dev.into(), stat.st_ino.into())) {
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
