//! Compares a source with its mirror, on several threads, and says what is to be done. It writes nothing.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use lowerfs::{Dir, Identity, Status, storage};
use parking_lot::Mutex;

use super::comparison::{Comparison, Finding, SourceDir, StoredDir};
use crate::copy::inventory::{DirIndex, Inventory, ROOT, SourceEntry};
use crate::copy::plan::{DirWork, MirrorPlan};
use crate::copy::quick_check::{QuickCheck, stored_at};
use crate::copy::report::Workload;
use crate::copy::resources::{data_len, in_parallel, thread_count};
use crate::layered::{LayeredDir, LayeredTree};
use crate::paths::Paths;
use crate::read::EntryError;

/// What a mirror does to an entry of the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum Change {
    Add,
    Change,
    Delete,
}

/// Is told of each change, with the entry's clear path from the top and whether it is a folder.
pub type ChangeListener<'a> = &'a (dyn Fn(Change, &Path, bool) + Sync);

/// Counts of files, which are all entries but folders. Only `entries_to_delete` has those too.
#[derive(Clone, Copy, Default, derive_more::AddAssign)]
pub(super) struct Tally {
    /// Of the source's files, those that are to be copied.
    due: Workload,
    /// Of the target's files, those that need nothing.
    pub(super) current: u64,
    /// Those whose path the source has too.
    pub(super) shared: u64,
    /// Those of them that also agree in size and mtime.
    pub(super) alike: u64,
    pub(super) files_to_delete: u64,
    pub(super) entries_to_delete: u64,
}

/// A folder that holds entries to delete.
pub(super) struct Surplus {
    pub(super) index: DirIndex,
    /// As those of a [`StoredDir`].
    pub(super) paths: Paths,
    /// That of the source folder, which is another once a disk is unmounted from it.
    pub(super) device: u64,
}

#[derive(Default)]
struct Findings {
    tally: Tally,
    surplus: Vec<Surplus>,
    outdated_links: HashSet<Identity>,
    links: Inventory,
}

/// What a survey gives.
pub(super) struct Surveyed {
    pub(super) plan: MirrorPlan,
    pub(super) tally: Tally,
    pub(super) surplus: Vec<Surplus>,
    /// For [`Inventory::with_links`].
    pub(super) links: Inventory,
}

pub(super) struct Survey<'a> {
    pub(super) source: &'a LayeredTree,
    pub(super) inventory: &'a Inventory,
    pub(super) comparison: &'a Comparison<'a>,
    pub(super) check: QuickCheck,
    pub(super) listener: Option<ChangeListener<'a>>,
    /// Whether an empty source folder is taken at its word.
    pub(super) is_forced: bool,
}

/// A source folder, and its counterpart if it has one.
type Folders = (LayeredDir, Option<StoredDir>);

impl Survey<'_> {
    /// `target` is the counterpart of the source's top.
    pub(super) fn run(self, target: Option<StoredDir>) -> Surveyed {
        let count = self.inventory.dir_count();
        let (dirs, findings) = (Mutex::new(vec![DirWork::Skip; count as usize]), Mutex::default());
        // The inventory is in the order of a walk, so this holds the folders above the next one.
        let mut above = vec![Some((self.source.root.clone(), target))];
        let opened = (ROOT..count).filter_map(|index| {
            if index != ROOT {
                above.truncate(self.inventory.dir(index).depth.into());
                let child = above.last()?.as_ref().map(|parent| self.open_child(parent, index));
                above.push(child.and_then(|child| child.map_err(|error| self.report(index, error)).ok()));
            }
            Some((index, above.last()?.clone()?))
        });
        // A listing keeps the order of the walk.
        in_parallel(if self.listener.is_some() { 1 } else { thread_count() }, opened, |(index, folders)| {
            match self.compare(index, &folders, &findings) {
                Ok(work) => dirs.lock()[index as usize] = work,
                Err(error) => self.report(index, error),
            }
        });
        let Findings { tally, surplus, outdated_links, links } = findings.into_inner();
        let plan = MirrorPlan { check: self.check, dirs, outdated_links, workload: tally.due };
        Surveyed { plan, tally, surplus, links }
    }

    fn report(&self, index: DirIndex, error: EntryError) {
        self.comparison.reporter.report([self.inventory.paths(index)], error);
    }

    fn open_child(&self, (source, target): &Folders, index: DirIndex) -> Result<Folders, EntryError> {
        let name = self.inventory.dir_name(index);
        let source = source.open_dir(&name.stored).map_err(EntryError::in_source)?;
        Ok((source, target.as_ref().map_or(Ok(None), |parent| existing_dir(parent, &name.clear))?))
    }

    fn compare(
        &self,
        index: DirIndex,
        (source, target): &Folders,
        all: &Mutex<Findings>,
    ) -> Result<DirWork, EntryError> {
        let (entries, original) = (self.inventory.dir(index).entries, Status::of(&source.lower)?);
        let mut tally = Tally::default();
        // Each of the source's files comes here once.
        let note = |name: &OsStr, original: &Status, is_due: bool, due: &mut Workload| {
            if original.links > 1 {
                all.lock().links.add_link(index, [name; 2], original);
            }
            if is_due {
                *due += Workload {
                    entries: 1,
                    bytes: data_len(&source.layer, original) / u64::from(original.links.max(1)),
                };
            }
        };
        let Some(target) = target else {
            self.for_each_addition(index, source, None, |name, status| {
                note(name, status, true, &mut tally.due)
            })?;
            all.lock().tally += tally;
            return Ok(DirWork::Copy);
        };
        // The volume's root keeps its own metadata.
        let is_root = target.dir.is_root();
        let mut is_due = !is_root && !self.check.is_current(&original, &Status::of(&target.dir.lower)?);
        // A rename may leave the times of a folder as they are on FAT and FUSE.
        let fd = source.lower.as_fd();
        let names = match is_due || is_root || entries == 0 || storage::is_remote(fd)? || storage::is_fat(fd)?
        {
            true => SourceDir::listed(source, entries)?,
            false => SourceDir::unlisted(source),
        };
        if names.is_empty() && index != ROOT && !self.is_forced && !self.was_emptied(&original, target)? {
            return Err(EntryError::Unplugged);
        }
        if is_due {
            self.tell(Change::Change, || target.paths.clone(), &original);
        }
        let mut pairs = 0;
        self.comparison.for_each(&names, target, |finding| {
            let is_in_the_way = matches!(finding, Finding::InTheWay(_));
            match finding {
                Finding::Draft => is_due = true,
                Finding::Pair(_, original) if original.kind.is_dir() => pairs += 1,
                Finding::Pair(entry, original) => {
                    let is_current = self.check.is_current(&original, &entry.status);
                    let is_alike = is_current || self.check.looks_alike(&original, &entry.status);
                    tally += Tally {
                        shared: 1,
                        alike: is_alike.into(),
                        current: is_current.into(),
                        ..Tally::default()
                    };
                    note(&entry.clear, &original, !is_current, &mut tally.due);
                    (pairs, is_due) = (pairs + 1, is_due || !is_current);
                    if !is_current {
                        if entry.status.links > 1 && !self.check.has_contents(&original, &entry.status) {
                            all.lock().outdated_links.insert(entry.status.identity);
                        }
                        self.tell(Change::Change, || target.paths_of(&entry), &original);
                    }
                }
                Finding::Extra(entry) | Finding::InTheWay(entry) => {
                    tally.shared += u64::from(is_in_the_way);
                    self.comparison.for_each_within(target, entry, |parent, entry, own| {
                        tally.entries_to_delete += 1;
                        tally.files_to_delete += u64::from(own.is_none());
                        self.tell(Change::Delete, || parent.paths_of(entry), &entry.status);
                        Ok(true)
                    });
                }
            }
        })?;
        if pairs != entries {
            self.for_each_addition(index, source, Some(target), |name, status| {
                note(name, status, true, &mut tally.due)
            })?;
        }
        let all = &mut *all.lock();
        all.tally += tally;
        if tally.entries_to_delete > 0 {
            all.surplus.push(Surplus {
                index,
                paths: target.paths.clone(),
                device: original.identity.device,
            });
        }
        is_due |= pairs != entries || tally.entries_to_delete > 0;
        Ok(if is_due { DirWork::Copy } else { DirWork::Nothing })
    }

    /// Whether the empty folder `original` can have held what `target` holds. It must have been there when an entry was
    /// stored, and have changed since. A mount point without its disk has not changed, or has been made anew.
    fn was_emptied(&self, original: &Status, target: &StoredDir) -> io::Result<bool> {
        let mut is_empty = true;
        for stored in target.dir.lower.names()? {
            let Some(entry) = self.comparison.examine(target, &stored?) else { continue };
            let stored_at = stored_at(&entry.status).or(entry.status.birth_time());
            if stored_at.is_some_and(|time| original.birth_time() <= Some(time) && time <= original.changed) {
                return Ok(true);
            }
            is_empty = false;
        }
        Ok(is_empty)
    }

    /// Tells of the entries that `target` lacks, and gives `visit` those that are no folders.
    fn for_each_addition(
        &self,
        index: DirIndex,
        source: &LayeredDir,
        target: Option<&StoredDir>,
        mut visit: impl FnMut(&OsStr, &Status),
    ) -> io::Result<()> {
        let reporter = self.comparison.reporter;
        for stored in source.lower.names()? {
            let found =
                self.inventory.examine(self.source, index, source, stored?, Dir::fresh_status_of, reporter);
            let found = found.map_err(|(paths, error)| reporter.report([paths], error.into()));
            let Ok(Some(SourceEntry { stored, clear: Some(clear), status })) = found else { continue };
            // The copy reports a name that the volume does not take.
            let there = target.and_then(|target| lookup(&target.dir, &clear).ok()?);
            if there.is_none_or(|(_, there)| there.kind.is_dir() != status.kind.is_dir()) {
                self.tell(Change::Add, || self.inventory.paths(index).join(&stored, Some(&clear)), &status);
                if !status.kind.is_dir() {
                    visit(&clear, &status);
                }
            }
        }
        Ok(())
    }

    fn tell(&self, change: Change, paths: impl FnOnce() -> Paths, status: &Status) {
        if let Some(listener) = self.listener {
            listener(change, &paths().clear.unwrap_or_default(), status.kind.is_dir());
        }
    }
}

/// The subfolder of `parent` with this clear name, if there is one.
pub(super) fn existing_dir(parent: &StoredDir, name: &OsStr) -> io::Result<Option<StoredDir>> {
    let Some((stored, _)) = lookup(&parent.dir, name)?.filter(|(_, status)| status.kind.is_dir()) else {
        return Ok(None);
    };
    Ok(Some(StoredDir { dir: parent.dir.open_dir(&stored)?, paths: parent.paths.join(&stored, Some(name)) }))
}

fn lookup(dir: &LayeredDir, name: &OsStr) -> io::Result<Option<(lowerfs::StoredName, Status)>> {
    match dir.stored_name(name) {
        // A kill has left a gocryptfs folder without its IV. The copy mends that if it is empty, or else reports it.
        Err(error) if error.kind() == ErrorKind::InvalidData => Ok(None),
        Err(error) => Err(error),
        Ok(stored) => Ok(dir.lower.status_of(&stored)?.map(|status| (stored, status))),
    }
}
