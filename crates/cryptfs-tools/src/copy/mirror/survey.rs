//! Compares a source with its mirror, on several threads, and says what is to be done. It writes nothing.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use lowerfs::{Dir, Identity, Status};
use parking_lot::Mutex;

use super::comparison::{Comparison, Finding, SourceDir, StoredDir};
use crate::copy::error::EntryError;
use crate::copy::inventory::{DirIndex, Inventory, ROOT, SourceEntry};
use crate::copy::plan::{DirWork, MirrorPlan};
use crate::copy::quick_check::{QuickCheck, stored_at};
use crate::copy::report::Workload;
use crate::copy::resources::{data_len, in_parallel, thread_count};
use crate::layered::{LayeredDir, LayeredTree};
use crate::paths::Paths;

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

/// What the target holds. Folders count only in `entries_to_delete`.
#[derive(Clone, Copy, Default, derive_more::AddAssign)]
pub(super) struct Tally {
    /// Those that need nothing.
    pub(super) current: Workload,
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
    pub(super) fn run(self, target: Option<StoredDir>) -> (MirrorPlan, Tally, Vec<Surplus>) {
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
        let Findings { tally, surplus, outdated_links } = findings.into_inner();
        let Workload { entries, bytes } = self.inventory.workload;
        let workload = Workload {
            entries: entries.saturating_sub(tally.current.entries),
            bytes: bytes.saturating_sub(tally.current.bytes),
        };
        (MirrorPlan { check: self.check, dirs, outdated_links, workload }, tally, surplus)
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
        let Some(target) = target else {
            // A folder that cannot be listed is not made.
            drop(source.lower.names()?);
            self.list_additions(index, source, None)?;
            return Ok(DirWork::Copy);
        };
        let names = SourceDir::open(source, entries)?;
        if names.is_empty() && index != ROOT && !self.is_forced && !self.was_emptied(&original, target)? {
            return Err(EntryError::Unplugged);
        }
        // The volume's root keeps its own metadata.
        let mut is_due =
            !target.dir.is_root() && !self.check.is_current(&original, &Status::of(&target.dir.lower)?);
        if is_due {
            self.tell(Change::Change, || target.paths.clone(), &original);
        }
        let (mut tally, mut pairs) = (Tally::default(), 0);
        self.comparison.for_each(&names, target, |finding| {
            let is_in_the_way = matches!(finding, Finding::InTheWay(_));
            match finding {
                Finding::Draft => is_due = true,
                Finding::Pair(_, original) if original.kind.is_dir() => pairs += 1,
                Finding::Pair(entry, original) => {
                    (pairs, tally.shared) = (pairs + 1, tally.shared + 1);
                    if self.check.is_current(&original, &entry.status) {
                        let bytes = data_len(&source.layer, &original) / u64::from(original.links.max(1));
                        tally +=
                            Tally { current: Workload { entries: 1, bytes }, alike: 1, ..Tally::default() };
                        return;
                    }
                    is_due = true;
                    tally.alike += u64::from(self.check.looks_alike(&original, &entry.status));
                    if entry.status.links > 1 && !self.check.has_contents(&original, &entry.status) {
                        all.lock().outdated_links.insert(entry.status.identity);
                    }
                    self.tell(Change::Change, || target.paths_of(&entry), &original);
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
            self.list_additions(index, source, Some(target))?;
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
        Ok(if is_due || pairs != entries || tally.entries_to_delete > 0 {
            DirWork::Copy
        } else {
            DirWork::Nothing
        })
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

    fn list_additions(
        &self,
        index: DirIndex,
        source: &LayeredDir,
        target: Option<&StoredDir>,
    ) -> io::Result<()> {
        if self.listener.is_none() {
            return Ok(());
        }
        let (paths, reporter) = (self.inventory.paths(index), self.comparison.reporter);
        for stored in source.lower.names()? {
            // The inventory has reported what cannot be examined.
            let found = self.inventory.examine(self.source, index, source, stored?, Dir::status_of, reporter);
            let Ok(Some(SourceEntry { stored, clear: Some(clear), status })) = found else { continue };
            let there = target.map_or(Ok(None), |target| lookup(&target.dir, &clear))?;
            if there.is_none_or(|(_, there)| there.kind.is_dir() != status.kind.is_dir()) {
                self.tell(Change::Add, || paths.join(&stored, Some(&clear)), &status);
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
