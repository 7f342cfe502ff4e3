//! Lists a volume's folders under their clear names.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::rc::Rc;

use cryptfs_format::name::is_made_up_for;
use cryptfs_volume::diagnostic::Result;
use lowerfs::ffi::OsStrExt;
use lowerfs::{DirEntry, FileType, ListingOrder, StoredName, Walk, WalkStep};

use super::error::{DamagedPart, EntryError, fatal_at};
use super::reader::{VolumeEntry, VolumeReader};
use crate::layered::{EntryName, LayerDirState, LayeredDir};
use crate::paths::Paths;

/// The names in one folder. The status of an entry is read only when it is asked for.
pub struct Listing {
    dir: LayeredDir,
    paths: Paths,
    /// Sorted by their clear names.
    pub entries: Vec<ListedEntry>,
}

/// An entry of a [`Listing`].
pub struct ListedEntry {
    /// `None` if the name does not decrypt.
    pub clear: Option<Box<OsStr>>,
    /// Its name on the storage.
    pub stored: StoredName,
    /// Its `d_type`, which some storage leaves unknown.
    pub kind: FileType,
}

impl Listing {
    /// One of its entries, with its status.
    pub fn entry(&self, listed: &ListedEntry) -> Result<VolumeEntry, EntryError> {
        let paths = self.paths.join(&listed.stored, listed.clear.as_deref());
        VolumeEntry::at(self.dir.clone(), listed.stored.clone(), paths)?.ok_or(EntryError::Changed)
    }
}

impl VolumeReader {
    /// The entries of `folder`.
    pub fn list(&self, folder: &VolumeEntry) -> Result<Listing> {
        let (dir, mut entries) = (self.open_dir(folder)?, Vec::new());
        let mut add = |entry: io::Result<DirEntry>| {
            let DirEntry { name: stored, kind } = entry?;
            match self.tree.classify(&dir, &stored)? {
                EntryName::Clear(clear) => {
                    entries.push(ListedEntry { clear: Some(clear.into()), stored, kind })
                }
                EntryName::Undecryptable => entries.push(ListedEntry { clear: None, stored, kind }),
                EntryName::Foreign => {}
            }
            Ok(())
        };
        dir.lower
            .entries()
            .and_then(|mut all| all.try_for_each(&mut add))
            .map_err(fatal_at(folder.path()))?;
        entries.sort_unstable_by(|a, b| (&a.clear, &a.stored).cmp(&(&b.clear, &b.stored)));
        Ok(Listing { dir, paths: folder.paths.clone(), entries })
    }

    /// What is wrong with the name of an entry of `listing`, if anything is.
    pub fn name_error(
        &self,
        listing: &Listing,
        ListedEntry { clear, stored, .. }: &ListedEntry,
    ) -> Option<EntryError> {
        match clear {
            None => Some(EntryError::of_name(self.tree.is_unencrypted(&listing.dir, stored))),
            Some(clear) => is_made_up_for(clear.as_bytes(), stored.as_bytes())
                .then_some(EntryError::Damaged(DamagedPart::MadeUpName)),
        }
    }

    /// A walk through the entries of `top`. It gives none if that is no folder.
    pub fn walk(&self, top: &VolumeEntry) -> Result<EntryWalk<'_>> {
        let mut walk = EntryWalk { reader: self, walk: Walk::empty(ListingOrder::Unsorted) };
        walk.enter(top).map(|_| walk)
    }
}

/// Gives the entries of the folders that the caller enters, sorted by their clear names. It holds only the names of
/// those folders in memory.
pub struct EntryWalk<'a> {
    reader: &'a VolumeReader,
    walk: Walk<Rc<ListedDir>>,
}

struct ListedDir {
    state: LayerDirState,
    paths: Paths,
    /// One for each stored name that the walk has yet to give.
    clear_names: RefCell<std::vec::IntoIter<Option<Box<OsStr>>>>,
}

impl EntryWalk<'_> {
    /// If the entry that came last is a folder, this makes its entries come next. It says how many there are.
    pub fn enter(&mut self, entry: &VolumeEntry) -> Result<usize> {
        if !entry.status.kind.is_dir() {
            return Ok(0);
        }
        let Listing { dir, entries, .. } = self.reader.list(entry)?;
        let count = entries.len();
        let (clear, stored): (Vec<_>, _) = entries.into_iter().map(|it| (it.clear, it.stored)).unzip();
        let listed = ListedDir {
            state: dir.state.clone(),
            paths: entry.paths.clone(),
            clear_names: clear.into_iter().into(),
        };
        self.walk.enter_only(dir.lower.clone(), listed.into(), stored);
        Ok(count)
    }
}

impl Iterator for EntryWalk<'_> {
    type Item = Result<VolumeEntry, (Paths, EntryError)>;

    fn next(&mut self) -> Option<Self::Item> {
        let tree = &self.reader.tree;
        self.walk.find_map(|WalkStep { state: listed, entry }| {
            let (dir, stored) = match entry {
                Ok((lower, entry)) => (tree.root.with(lower, listed.state.clone()), entry.name),
                Err(error) => return Some(Err((listed.paths.clone(), error.into()))),
            };
            let clear = listed.clear_names.borrow_mut().next().flatten();
            let paths = || listed.paths.join(&stored, clear.as_deref());
            if clear.is_none() {
                return Some(Err((paths(), EntryError::of_name(tree.is_unencrypted(&dir, &stored)))));
            }
            VolumeEntry::at(dir, stored.clone(), paths()).map_err(|error| (paths(), error.into())).transpose()
        })
    }
}
