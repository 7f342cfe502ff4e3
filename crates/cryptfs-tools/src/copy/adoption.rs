//! Moves unencrypted entries into a volume: those in its lower folder, or all in a bare view.
//!
//! Whoever can write there may have planted them. So they are listed first, and only what was listed is moved.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;
use wrapfs::StoredName;

use super::copy::enter_or_make;
use super::engine::{Engine, Existing, Rules};
use super::inventory::{Choice, Inventory, MAX_DEPTH};
use super::report::Reporter;
use super::tree::{Tree, is_draft};
use super::{Error, Observer, Refusal, Tally, Trouble};
use crate::check::Paths;
use crate::check::place::Place;
use crate::check::walk::{Step, Walk};
use crate::disk;
use cryptfs_volume::names::NameKind;
use cryptfs_volume::{Key, Location, Naming, RootScan, VolumeLayout, WriteKey, gocryptfs};

/// What is to be moved.
pub struct Adoption {
    from: Location,
    groups: Vec<Group>,
    /// What lies in folders that the key does not open, by stored path. It is not moved.
    pub of_other_keys: Vec<PathBuf>,
}

/// The unencrypted entries of one folder.
struct Group {
    /// The folder's path from the top.
    stored: PathBuf,
    /// Its path in the volume, which is the stored one until [`Adoption::resolve`] has found it.
    clear: PathBuf,
    /// The paths from there of all files, and of the folders that hold none.
    leaves: Vec<PathBuf>,
    /// Originals that a run had copied and put aside when it was killed.
    drafts: Vec<OsString>,
}

/// Where the entries go.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// A lower folder that is not mounted.
    Volume(&'a WriteKey),
    /// A mounted view.
    View(&'a Path),
}

impl Adoption {
    /// The unencrypted entries in a volume's folder, at any depth.
    pub fn of_lower(location: &Location, layout: &VolumeLayout) -> Result<Self, Error> {
        let strays = layout.search(&location.root()?).map_err(Error::at(location.dir()))?;
        Self::of(location, &disk::open_volume(location)?, strays.unencrypted)
    }

    /// All that `folder` holds.
    pub fn of_bare_view(folder: &Path) -> Result<Self, Error> {
        let from = Location::of(folder);
        let root = disk::open_volume(&from)?;
        let names = disk::names(&root).and_then(|names| names.collect::<io::Result<Vec<_>>>());
        let mut names = names.map_err(Error::at(folder))?;
        names.sort();
        Self::of(&from, &root, names.into_iter().map(|name| OsString::from_vec(name).into()).collect())
    }

    fn of(from: &Location, root: &File, entries: Vec<PathBuf>) -> Result<Self, Error> {
        let mut by_folder = BTreeMap::<&Path, Vec<&OsStr>>::new();
        for (folder, name) in entries.iter().filter_map(|path| path.parent().zip(path.file_name())) {
            by_folder.entry(folder).or_default().push(name);
        }
        let mut groups = Vec::new();
        for (stored, names) in by_folder {
            let path = from.dir().join(stored);
            let enter = |dir: io::Result<File>, name: &OsStr| disk::open_folder(dir?, name.as_bytes());
            let dir = stored.iter().fold(root.try_clone(), enter).map_err(Error::at(&path))?;
            let mut group =
                Group { stored: stored.into(), clear: stored.into(), leaves: Vec::new(), drafts: Vec::new() };
            for name in names {
                match is_draft(name.as_bytes()) {
                    true => group.drafts.push(name.into()),
                    false => group.leaves.extend(leaves_of(&dir, name, &path)?),
                }
            }
            groups.push(group);
        }
        Ok(Self { from: from.clone(), groups, of_other_keys: Vec::new() })
    }

    /// Whether there is nothing to move or delete.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether some entries lie in stored folders, whose clear names take the key.
    pub fn needs_key(&self) -> bool {
        self.groups.iter().any(|group| !group.stored.as_os_str().is_empty())
    }

    /// Finds the clear path of each stored folder, under `key` or one of the volume's retired keys.
    pub fn resolve(&mut self, location: &Location, key: &Key) -> Result<(), Error> {
        let retired = RootScan::new(location)?.retired_keys(key).into_iter().map(Key::Native);
        let keys = Vec::from_iter([key.clone()].into_iter().chain(retired));
        for mut group in std::mem::take(&mut self.groups) {
            let mut found = keys.iter().map(|key| clear_path(&self.from, &group.stored, key));
            match found.find_map(Result::transpose).transpose()? {
                Some(clear) => {
                    group.clear = clear;
                    self.groups.push(group);
                }
                None => self.of_other_keys.extend(group.leaves.iter().map(|leaf| group.stored.join(leaf))),
            }
        }
        Ok(())
    }

    /// Each file, and each folder that holds none. `stored` is where it lies, and `clear` where it goes.
    pub fn entries(&self) -> impl Iterator<Item = Paths> {
        self.groups.iter().flat_map(|group| {
            group
                .leaves
                .iter()
                .map(|leaf| Paths { clear: Some(group.clear.join(leaf)), stored: group.stored.join(leaf) })
        })
    }

    /// Moves the entries. [`resolve`](Self::resolve) must have run if that [needs the key](Self::needs_key).
    pub fn carry_out(&self, to: Destination<'_>, observer: &dyn Observer) -> Result<Tally, Error> {
        // A view is opened once. If it went meanwhile, its path would lead to the bare folder.
        let mut target = match to {
            Destination::Volume(key) => Tree::at(key.location(), Some(key.key()))?,
            Destination::View(view) => Tree::open(view, None)?,
        };
        let (top, mut tally) = (Arc::clone(&target.root), Tally::default());
        for group in &self.groups {
            let observer = Within { group, observer };
            let reporter = Reporter::new(&observer);
            target.root = Arc::clone(&top);
            self.move_group(group, &mut target, &reporter)?;
            tally.add(*reporter.tally.lock());
        }
        Ok(tally)
    }

    fn move_group(&self, group: &Group, target: &mut Tree, reporter: &Reporter<'_>) -> Result<(), Error> {
        let path = self.from.dir().join(&group.stored);
        let mut source = Tree::at(&self.from, None)?;
        for name in &group.stored {
            source.root =
                stored_name(name).and_then(|it| source.root.folder(&it)).map_err(Error::at(&path))?.into();
        }
        source.path = path.clone();
        for draft in &group.drafts {
            stored_name(draft).and_then(|draft| source.root.remove(&draft)).map_err(Error::at(&path))?;
        }
        let device = source.root.entry().status().map_err(Error::at(&path))?.identity.device;
        let choice = Choice::of(&group.leaves, false).map_err(Error::at(&path))?;
        let inventory = Inventory::take(&source, &choice, reporter, &mut |sight| {
            let is_elsewhere = sight.status.kind.is_dir() && sight.status.identity.device != device;
            if is_elsewhere { Err(Refusal::OtherDevice) } else { Ok(()) }
        })?;
        for name in &group.clear {
            match enter_or_make(&target.root, name, 0o700) {
                Ok(folder) => target.root = folder.into(),
                Err(error) => {
                    let here = Paths { clear: Some(PathBuf::new()), stored: PathBuf::new() };
                    reporter.tell([here], error.into());
                    return reporter.check_room().map_err(Error::at(&target.path));
                }
            }
        }
        let rules = Rules { existing: Existing::KeepBoth, keeps_all: false, distrusts: true };
        Engine::run((&source, target), &inventory, rules, reporter)?;
        source.root.sync().map_err(Error::at(&path))
    }
}

fn stored_name(name: &OsStr) -> io::Result<StoredName> {
    StoredName::new(name.as_bytes())
}

/// The leaves of the entry `name` of `dir`, which lies at `path`.
fn leaves_of(dir: &File, name: &OsStr, path: &Path) -> Result<Vec<PathBuf>, Error> {
    let is_folder = |dir: &File, name: &[u8]| disk::stat(dir, name).is_ok_and(|it| disk::kind(&it).is_dir());
    let mut leaves = vec![PathBuf::from(name)];
    if !is_folder(dir, name.as_bytes()) {
        return Ok(leaves);
    }
    let top = disk::open_folder(dir, name.as_bytes()).map_err(Error::at(&path.join(name)))?;
    let mut walk = Walk::new(&top);
    walk.enter(Place::root(), top.try_clone().map_err(Error::at(path))?, 1);
    while let Some(Step { place, state: depth, entry, kind }) = walk.next() {
        let path_of = |place: &Place| Path::new(name).join(place.paths().stored);
        let (dir, inner) = entry.map_err(|error| Error::at(&path.join(path_of(&place)))(error))?;
        if is_draft(&inner) {
            continue;
        }
        let place = place.child(inner, Vec::new());
        let leaf = path_of(&place);
        if matches!(kind, FileType::Directory | FileType::Unknown) && is_folder(&dir, &place.stored) {
            if *depth >= MAX_DEPTH {
                return Err(Refusal::TooDeep.at(path.join(name)));
            }
            let folder = disk::open_folder(&dir, &place.stored).map_err(Error::at(&path.join(&leaf)))?;
            walk.enter(place, folder, *depth + 1);
        }
        // A folder comes just before its first entry.
        leaves.pop_if(|last| leaf.parent() == Some(last));
        leaves.push(leaf);
    }
    Ok(leaves)
}

/// `None` if a folder on the way is another key's. One that was named by hand keeps its name.
fn clear_path(from: &Location, stored: &Path, key: &Key) -> Result<Option<PathBuf>, Error> {
    let (mut folder, mut clear) = (Tree::at(from, Some(key))?.root, PathBuf::new());
    let looks_stored = |name: &[u8]| match key.naming() {
        Naming::Native => NameKind::of(&disk::to_name(name)) == NameKind::Stored,
        _ => gocryptfs::looks_stored(&disk::to_name(name)),
    };
    let mut find = || {
        for name in stored {
            match folder.clear_name(&stored_name(name)?) {
                Ok(Some(name)) => clear.push(name),
                Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
                _ if looks_stored(name.as_bytes()) => return Ok(false),
                _ => clear.push(name),
            }
            folder = folder.folder(&stored_name(name)?)?.into();
        }
        Ok(true)
    };
    Ok(find().map_err(Error::at(&from.dir().join(stored)))?.then_some(clear))
}

/// Reports a group's troubles by their whole paths.
struct Within<'a> {
    group: &'a Group,
    observer: &'a dyn Observer,
}

impl Observer for Within<'_> {
    fn counting(&self, entries: u64) {
        self.observer.counting(entries);
    }

    fn begin(&self, total: super::Amount) {
        self.observer.begin(total);
    }

    fn advance(&self, done: super::Amount) {
        self.observer.advance(done);
    }

    fn trouble(&self, Paths { clear, stored }: &Paths, trouble: &Trouble) {
        let clear = clear.as_ref().map(|clear| self.group.clear.join(clear));
        self.observer.trouble(&Paths { clear, stored: self.group.stored.join(stored) }, trouble);
    }
}
