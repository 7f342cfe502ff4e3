//! Moves unencrypted entries into a volume: those in its lower folder, or all in the folder of an unmounted view.
//!
//! Whoever can write there may have planted them. So they are listed first, and only what was listed is moved.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::names::{NameKind, is_temp_copy};
use cryptfs_volume::{Key, Location, Naming, RootScan, VolumeLayout, WriteKey, gocryptfs};
use lowerfs::{DirEntry, FileType, ListingOrder, Status, StoredName, Walk, WalkStep, known_name};

use super::copy_tree;
use super::inventory::{Inventory, other_device};
use super::mode::CopyMode;
use super::report::{CopyObserver, Reporter};
use super::selection::Selection;
use crate::layered::{LayeredTree, TargetDir};
use crate::paths::{Paths, top_paths};
use crate::read::{MAX_DEPTH, fatal_at, too_deep};

/// The list of what is to be moved.
pub struct Adoption {
    from: Location,
    groups: Vec<StrayGroup>,
    /// The stored paths of what lies in folders that the key does not open. It is not moved.
    pub of_other_keys: Vec<PathBuf>,
}

/// The unencrypted entries of one folder.
struct StrayGroup {
    /// The folder's path from the top.
    stored: PathBuf,
    /// Its path in the volume, which is the stored one until [`Adoption::resolve`] has found it.
    clear: PathBuf,
    /// The paths from there of all files, and of the folders that hold none.
    leaves: Vec<PathBuf>,
    /// Originals that a killed run had copied and renamed, and not yet removed.
    temp_copies: Vec<StoredName>,
}

/// Where the entries go.
#[derive(Clone, Copy)]
pub enum AdoptionTarget<'a> {
    /// A lower folder that is not mounted.
    Volume(&'a WriteKey),
    /// A mounted view.
    View(&'a Path),
}

impl Adoption {
    /// The unencrypted entries in a volume's folder, at any depth.
    pub fn of_lower(location: &Location, layout: &VolumeLayout) -> Result<Self> {
        let strays = layout.search(&location.root()?).map_err(fatal_at(location.dir()))?;
        let mut by_dir = BTreeMap::<&Path, Vec<StoredName>>::new();
        for (dir, name) in strays.unencrypted.iter().filter_map(|path| path.parent().zip(path.file_name())) {
            by_dir.entry(dir).or_default().push(known_name(name.as_bytes()));
        }
        Self::of(location.clone(), by_dir)
    }

    /// All that `dir` holds.
    pub fn of_bare_view(dir: &Path) -> Result<Self> {
        let from = Location::of(dir);
        let names = from.root()?.names().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut names = names.map_err(fatal_at(dir))?;
        names.sort();
        Self::of(from, (!names.is_empty()).then_some((Path::new(""), names)))
    }

    fn of<'a>(from: Location, dirs: impl IntoIterator<Item = (&'a Path, Vec<StoredName>)>) -> Result<Self> {
        let mut groups = Vec::new();
        for (stored, names) in dirs {
            let (temp_copies, names) = names.into_iter().partition(is_temp_copy);
            let leaves = find_leaves(&open_beneath(&from, stored)?, names)?;
            groups.push(StrayGroup { stored: stored.into(), clear: stored.into(), leaves, temp_copies });
        }
        Ok(Self { from, groups, of_other_keys: Vec::new() })
    }

    /// Whether there is nothing to move or delete.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether some entries lie in stored folders, whose clear names only the key gives.
    pub fn needs_key(&self) -> bool {
        self.groups.iter().any(|group| !group.stored.as_os_str().is_empty())
    }

    /// Finds the clear path of each stored folder, under `key` or one of the volume's retired keys.
    pub fn resolve(&mut self, location: &Location, key: &Key) -> Result<()> {
        let retired = RootScan::new(location)?.retired_keys(key).into_iter().map(Key::Native);
        let keys = Vec::from_iter([key.clone()].into_iter().chain(retired));
        for group in std::mem::take(&mut self.groups) {
            let mut found = keys.iter().map(|key| clear_path(&self.from, &group.stored, key));
            match found.find_map(Result::transpose).transpose()? {
                Some(clear) => self.groups.push(StrayGroup { clear, ..group }),
                None => self.of_other_keys.extend(group.leaves.iter().map(|leaf| group.stored.join(leaf))),
            }
        }
        Ok(())
    }

    /// Each file, and each folder that holds none. `stored` is where it lies, and `clear` where it goes.
    pub fn entries(&self) -> impl Iterator<Item = Paths> {
        self.groups.iter().flat_map(|StrayGroup { clear, stored, leaves, .. }| {
            leaves.iter().map(|leaf| Paths { clear: Some(clear.join(leaf)), stored: stored.join(leaf) })
        })
    }

    /// Moves the entries. [`resolve`](Self::resolve) must have run if that [needs the key](Self::needs_key).
    pub fn move_to(&self, to: AdoptionTarget<'_>, observer: &dyn CopyObserver) -> Result<()> {
        // A view is opened only once. If it were unmounted meanwhile, its path would lead to the folder under it.
        let target = match to {
            AdoptionTarget::Volume(key) => TargetDir::root(key.location(), Some(key))?,
            AdoptionTarget::View(view) => TargetDir::root(&Location::of(view), None)?,
        };
        self.groups.iter().try_for_each(|group| self.move_group(group, &target, observer))
    }

    fn move_group(&self, group: &StrayGroup, target: &TargetDir, observer: &dyn CopyObserver) -> Result<()> {
        let reporter = &mut Reporter::new(observer);
        reporter.top = Paths { clear: Some(group.clear.clone()), stored: group.stored.clone() };
        let source = LayeredTree::open(&open_beneath(&self.from, &group.stored)?, None)?;
        let (lower, path) = (&source.root.lower, &source.path);
        group.temp_copies.iter().try_for_each(|name| lower.remove(name)).map_err(fatal_at(path))?;
        let device = Status::of(lower).map_err(fatal_at(path))?.identity.device;
        let selection = Selection::of(&group.leaves, false);
        let inventory = Inventory::take(&source, &selection, reporter, &mut |_, entry| {
            let is_elsewhere = entry.status.kind.is_dir() && entry.status.identity.device != device;
            if is_elsewhere { Err(other_device) } else { Ok(()) }
        })?;
        let open = |dir: TargetDir, name| dir.open_or_create_dir(name, 0o700);
        let moved = match group.clear.iter().try_fold(target.clone(), open) {
            Ok(dir) => copy_tree(&source, &inventory, &dir, CopyMode::Adopt, reporter),
            Err(error) => {
                reporter.report([top_paths()], error.into());
                reporter.check_not_full()
            }
        };
        moved.map_err(fatal_at(&target.tree_path))?;
        lower.sync().map_err(fatal_at(path))
    }
}

/// The folder at the path `stored`, held open. No link is followed.
fn open_beneath(top: &Location, stored: &Path) -> Result<Location> {
    let (root, path) = (top.root()?, top.dir().join(stored));
    let dir = stored.iter().try_fold(root, |dir, name| dir.open_dir(&known_name(name.as_bytes())));
    Ok(Location::of(&path).with_root(&dir.map_err(fatal_at(&path))?))
}

/// The files and empty folders among these entries of `top`, and within them.
fn find_leaves(top: &Location, names: Vec<StoredName>) -> Result<Vec<PathBuf>> {
    let (mut walk, mut leaves) = (Walk::empty(ListingOrder::Sorted), Vec::<PathBuf>::new());
    walk.enter_only(top.root()?, None, names);
    while let Some(WalkStep { state: dir_name, entry }) = walk.next() {
        let dir_path = || top.dir().join(dir_name.map(|name| walk.path_to(&name)).unwrap_or_default());
        let (dir, DirEntry { name, kind }) = entry.map_err(|error| fatal_at(&dir_path())(error))?;
        if is_temp_copy(&name) {
            continue;
        }
        let leaf = walk.path_to(&name);
        let is_dir = || dir.status_of(&name).is_ok_and(|status| status.is_some_and(|it| it.kind.is_dir()));
        if matches!(kind, FileType::Directory | FileType::Unknown) && is_dir() {
            if walk.depth() >= MAX_DEPTH.into() {
                return Err(too_deep(&top.dir().join(leaf.iter().next().unwrap_or_default())));
            }
            walk.enter(dir.open_dir(&name).map_err(fatal_at(&top.dir().join(&leaf)))?, Some(name));
        }
        // A folder comes just before its first entry, which shows that it is no leaf.
        leaves.pop_if(|last| leaf.parent() == Some(last));
        leaves.push(leaf);
    }
    Ok(leaves)
}

/// `None` if a folder on the way is another key's. One that was named by hand keeps its name.
fn clear_path(from: &Location, stored: &Path, key: &Key) -> Result<Option<PathBuf>> {
    let (mut dir, mut clear) = (LayeredTree::open(from, Some(key))?.root.clone(), PathBuf::new());
    let looks_stored = |name: &StoredName| match key.naming() {
        Naming::Native => NameKind::of(name) == NameKind::Stored,
        _ => gocryptfs::looks_stored(name),
    };
    let at = |error| fatal_at::<io::Error>(&from.dir().join(stored))(error);
    for name in stored.iter().map(|name| known_name(name.as_bytes())) {
        match dir.clear_name(&name) {
            Ok(Some(name)) => clear.push(name),
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(at(error)),
            _ if looks_stored(&name) => return Ok(None),
            _ => clear.push(name.as_os_str()),
        }
        dir = dir.open_dir(&name).map_err(at)?;
    }
    Ok(Some(clear))
}
