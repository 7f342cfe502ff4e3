//! Sets the entries of a folder in the volume against those of its original, and walks what is left over.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::name::is_made_up_for;
use cryptfs_volume::names::{NameKind, is_temp_copy};
use lowerfs::{ListingOrder, Status, StoredName, Walk, WalkStep};

use crate::copy::exclusions::Exclusions;
use crate::copy::report::Reporter;
use crate::layered::{EntryName, LayeredDir, LayeredTree};
use crate::paths::Paths;
use crate::read::{DamagedPart, EntryError};

/// The names of a source folder are held in memory up to this many, which is more than one on FAT can have.
const MAX_LISTED: u32 = 1 << 16;

/// An open folder of the volume. Its clear path begins at the mirror's top, and its stored one at the volume's path.
#[derive(Clone)]
pub(super) struct StoredDir {
    pub(super) dir: LayeredDir,
    pub(super) paths: Paths,
}

/// An entry that is this key's, has its true name, and is not excluded. No other may be deleted.
pub(super) struct StoredEntry {
    pub(super) stored: StoredName,
    pub(super) clear: OsString,
    pub(super) status: Status,
}

/// What a name in a folder of the volume is to the mirror.
pub(super) enum Finding {
    /// A copy, and the status of its original. Both are folders, or neither is.
    Pair(StoredEntry, Status),
    /// The source has no such entry.
    Extra(StoredEntry),
    /// The source has a folder in the place of this entry, or something else in the place of this folder.
    InTheWay(StoredEntry),
    /// An interrupted run has left it.
    Draft,
}

/// A source folder in which names are looked up by their exact bytes.
pub(super) struct SourceDir<'a> {
    dir: &'a LayeredDir,
    /// Where case is ignored, a lookup alone would find a file under the name that it had before a rename.
    listed: Option<HashSet<StoredName>>,
}

impl<'a> SourceDir<'a> {
    /// Lists it, unless it has too many `entries`.
    pub(super) fn listed(dir: &'a LayeredDir, entries: u32) -> io::Result<Self> {
        let listed = (entries <= MAX_LISTED).then(|| dir.lower.names()?.collect());
        Ok(Self { dir, listed: listed.transpose()? })
    }

    /// For a folder in which nothing has been renamed since it was mirrored.
    pub(super) fn unlisted(dir: &'a LayeredDir) -> Self {
        Self { dir, listed: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.listed.as_ref().is_some_and(HashSet::is_empty)
    }

    fn status_of(&self, entry: &StoredEntry) -> io::Result<Option<Status>> {
        let name = StoredName::new(entry.clear.as_bytes())?;
        if self.listed.as_ref().is_some_and(|listed| !listed.contains(&name)) {
            return Ok(None);
        }
        self.dir.lower.fresh_status_of(&name)
    }
}

impl StoredDir {
    pub(super) fn paths_of(&self, entry: &StoredEntry) -> Paths {
        self.paths.join(&entry.stored, Some(&entry.clear))
    }
}

/// It reports what it cannot read, and passes over that.
pub(super) struct Comparison<'a> {
    pub(super) volume: &'a LayeredTree,
    pub(super) exclusions: &'a Exclusions,
    pub(super) reporter: &'a Reporter<'a>,
}

impl Comparison<'_> {
    /// Fails if `target` cannot be listed.
    pub(super) fn for_each(
        &self,
        source: &SourceDir<'_>,
        target: &StoredDir,
        mut visit: impl FnMut(Finding),
    ) -> io::Result<()> {
        for stored in target.dir.lower.names()? {
            let stored = stored?;
            if is_temp_copy(&stored) {
                visit(Finding::Draft);
            }
            let Some(entry) = self.examine(target, &stored) else { continue };
            match source.status_of(&entry) {
                Err(error) => self.reporter.report([target.paths_of(&entry)], error.into()),
                Ok(None) => visit(Finding::Extra(entry)),
                Ok(Some(original)) if original.kind.is_dir() == entry.status.kind.is_dir() => {
                    visit(Finding::Pair(entry, original))
                }
                Ok(Some(original)) if self.is_excluded(target, &entry.clear, &original) => {}
                Ok(Some(_)) => visit(Finding::InTheWay(entry)),
            }
        }
        Ok(())
    }

    /// Gives `None` for what must stay as it is.
    pub(super) fn examine(&self, parent: &StoredDir, stored: &StoredName) -> Option<StoredEntry> {
        let (dir, report) = (&parent.dir, |clear, error| {
            self.reporter.report([parent.paths.join(stored, clear)], error);
            None
        });
        let clear = match self.volume.classify(dir, stored) {
            Ok(EntryName::Clear(clear)) => clear,
            Ok(EntryName::Foreign) => return None,
            Ok(EntryName::Undecryptable) => {
                return report(None, EntryError::of_name(self.volume.is_unencrypted(dir, stored)));
            }
            Err(error) => return report(None, error.into()),
        };
        if is_made_up_for(clear.as_bytes(), stored.as_bytes()) {
            return report(Some(&clear), EntryError::Damaged(DamagedPart::MadeUpName));
        }
        match dir.lower.status_of(stored) {
            Ok(status) => status
                .filter(|status| !self.is_excluded(parent, &clear, status))
                .map(|status| StoredEntry { stored: stored.clone(), clear: clear.clone(), status }),
            Err(error) => report(Some(&clear), error.into()),
        }
    }

    fn is_excluded(&self, parent: &StoredDir, name: &std::ffi::OsStr, status: &Status) -> bool {
        self.exclusions.matches(|| parent.paths.clear.clone(), name, status.kind.is_dir())
    }

    /// Gives `visit` all that is to be deleted with `top`, each folder after its entries and with its own handle. A folder
    /// stays if anything in it does. `visit` says whether the entry is gone.
    pub(super) fn for_each_within(
        &self,
        parent: &StoredDir,
        top: StoredEntry,
        mut visit: impl FnMut(&StoredDir, &StoredEntry, Option<&LayeredDir>) -> io::Result<bool>,
    ) {
        /// A folder that the walk is in, and whether all so far has gone.
        struct Level(StoredDir, Option<StoredEntry>, bool);
        if is_kept_beside_plain_names(parent, &top) {
            return;
        }
        let mut visit = |parent: &StoredDir, entry: &StoredEntry, own: io::Result<Option<&LayeredDir>>| {
            let report = |error: io::Error| self.reporter.report([parent.paths_of(entry)], error.into());
            own.and_then(|own| visit(parent, entry, own)).map_err(report) == Ok(true)
        };
        let (mut walk, mut levels) =
            (Walk::empty(ListingOrder::Unsorted), vec![Level(parent.clone(), None, true)]);
        let mut next = Some(top);
        loop {
            let depth = levels.len() - 1;
            if let Some(entry) = next.take() {
                let Level(parent, _, is_gone) = &mut levels[depth];
                match entry.status.kind.is_dir().then(|| parent.dir.open_dir(&entry.stored)).transpose() {
                    Ok(Some(dir)) => {
                        walk.enter(dir.lower.clone(), depth + 1);
                        let own = StoredDir { dir, paths: parent.paths_of(&entry) };
                        levels.push(Level(own, Some(entry), true));
                    }
                    other => *is_gone &= visit(parent, &entry, other.map(|_| None)),
                }
            }
            let step = walk.next();
            let depth = step.as_ref().map_or(0, |step| step.state);
            while levels.len() > depth + 1
                && let Some(Level(own, Some(entry), is_empty)) = levels.pop()
                && let Some(Level(parent, _, is_gone)) = levels.last_mut()
            {
                *is_gone &= is_empty && visit(parent, &entry, Ok(Some(&own.dir)));
            }
            let Some(WalkStep { entry, .. }) = step else { return };
            let Level(own, _, is_gone) = &mut levels[depth];
            let is_disposable = entry.and_then(|(_, entry)| {
                next = self.examine(own, &entry.name);
                Ok(next.is_some() || is_temp_copy(&entry.name) || own.dir.is_litter(&entry.name)?)
            });
            let report = |error: io::Error| self.reporter.report([own.paths.clone()], error.into());
            *is_gone &= is_disposable.map_err(report) == Ok(true);
        }
    }
}

/// In a gocryptfs volume with plain names, sync tools' files and copies of the config pass for entries.
fn is_kept_beside_plain_names(parent: &StoredDir, StoredEntry { stored, clear, .. }: &StoredEntry) -> bool {
    parent.dir.is_root()
        && stored.as_os_str() == clear
        && (NameKind::of(stored) != NameKind::Clear || stored.as_bytes().starts_with(FILE_NAME.as_bytes()))
}
