//! Finds, lists and reads a volume's entries. Nothing here writes, and no link is followed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cryptfs_format::name::is_made_up_for;
use lowerfs::Status;
use rustix::fs::FileType;
use wrapfs::{Layer, StoredName};

use super::contents::{PIECE, Source};
use super::inventory::{Choice, MAX_DEPTH};
use super::resources;
use super::tree::{Folder, Seen, Tree};
use super::{Damage, Error, Refusal, Trouble};
use crate::check::Paths;
use cryptfs_volume::{Key, RootScan};
use lowerfs::parent_of;

/// A volume, or one stored file of one, under its key.
pub struct Reader {
    pub(super) tree: Tree,
    /// The one entry that counts.
    lone: Option<StoredName>,
}

/// An entry of a volume.
#[derive(Clone)]
pub struct Found {
    /// Both are empty for the root.
    pub paths: Paths,
    /// With the clear size of a file or a link.
    pub status: Status,
    /// `None` for the root.
    place: Option<(Arc<Folder>, StoredName)>,
}

/// An item of a listing.
pub enum Listed {
    /// An entry.
    Entry(Found),
    /// What could not be listed.
    Trouble(Paths, Trouble),
}

/// A regular file, for reading from its start to its end.
pub struct OpenFile {
    source: Source,
    position: u64,
    buffer: Vec<u8>,
}

impl Reader {
    /// A volume, or any folder of one. Files under its retired keys are left out.
    pub fn open(scan: &RootScan, key: &Key) -> Result<Self, Error> {
        let (tree, layout) = (Tree::of_volume(scan, key)?, scan.layout(key));
        Ok(Self::of_tree(Tree {
            is_outside: Box::new(move |name| layout.is_retired(&crate::disk::to_name(name))),
            ..tree
        }))
    }

    pub(crate) fn of_tree(tree: Tree) -> Self {
        resources::allow_descriptors();
        Self { tree: tree.read_only(), lone: None }
    }

    /// A volume that holds nothing but the stored entry at `path`.
    pub fn of_file(path: &Path, key: &Key) -> Result<Self, Error> {
        let name =
            StoredName::new(path.file_name().unwrap_or_default().as_bytes()).map_err(Error::at(path))?;
        // Its stored name says more than a made-up one would.
        let tree = Tree { recovers_in_root: false, ..Tree::open(parent_of(path), Some(key))? };
        Ok(Self { lone: Some(name), ..Self::of_tree(tree) })
    }

    /// Whether the name or the first or last bytes of the lone file open, which only its key can do.
    pub fn opens_lone_file(&self) -> Result<bool, Error> {
        let found = self.find(Path::new(""))?;
        if found.paths.clear.is_some() || !found.status.kind.is_file() {
            return Ok(found.paths.clear.is_some());
        }
        let file = self.read(&found)?;
        let opens_at = |offset| matches!(file.source.entry.read(&mut [0], offset), Ok(1));
        Ok(opens_at(0) || opens_at(found.status.size.saturating_sub(1)))
    }

    /// The entry with this clear path. For a lone file, that is its name or nothing.
    pub fn find(&self, path: &Path) -> Result<Found, Error> {
        let Some(lone) = &self.lone else {
            let found = self.walk(path, |folder, name| folder.stored_name(name))?;
            return if found.paths.clear.is_some() { Ok(found) } else { Err(Refusal::NoSuchPath.at(path)) };
        };
        let found = self.find_stored(Path::new(OsStr::from_bytes(lone.as_bytes())))?;
        let names = PathBuf::from_iter(names_in(path)?);
        if names.as_os_str().is_empty() || found.paths.clear == Some(names) {
            Ok(found)
        } else {
            Err(Refusal::NoSuchPath.at(path))
        }
    }

    /// The entry with this stored path. It has no clear path if one of the names does not open.
    pub fn find_stored(&self, path: &Path) -> Result<Found, Error> {
        self.walk(path, |_, name| StoredName::new(name.as_bytes()))
    }

    fn walk(
        &self,
        path: &Path,
        stored: impl Fn(&Folder, &OsStr) -> io::Result<StoredName>,
    ) -> Result<Found, Error> {
        let status = self.tree.root.entry().status().map_err(Error::at(&self.tree.path))?;
        let paths = Paths { clear: Some(PathBuf::new()), stored: PathBuf::new() };
        let mut found = Found { paths, status, place: None };
        for name in names_in(path)? {
            let folder = self.enter(&found)?;
            let child = stored(&folder, name).and_then(|stored| {
                let clear = self
                    .tree
                    .clear_name(&folder, &stored)?
                    .filter(|_| !self.tree.leaves_out(&folder, &stored));
                found.child(&folder, stored, clear)
            });
            found = child.map_err(Error::at(path))?.ok_or_else(|| Refusal::NoSuchPath.at(path))?;
        }
        Ok(found)
    }

    fn enter(&self, found: &Found) -> Result<Arc<Folder>, Error> {
        match &found.place {
            None => Ok(Arc::clone(&self.tree.root)),
            Some(_) if !found.status.kind.is_dir() => Err(Refusal::NotAFolder.at(found.path())),
            Some(_) if found.paths.stored.iter().count() > MAX_DEPTH.into() => {
                Err(Refusal::TooDeep.at(&self.tree.path))
            }
            Some((parent, stored)) => Ok(parent.folder(stored).map_err(Error::at(found.path()))?.into()),
        }
    }

    /// What is in a folder, sorted by name. Only the names are held in memory.
    pub fn list(&self, found: &Found) -> Result<impl Iterator<Item = Listed> + use<>, Error> {
        let folder = self.enter(found)?;
        let (mut names, mut unreadable) = (Vec::new(), Vec::new());
        for stored in folder.stored_names().map_err(Error::at(found.path()))? {
            let stored = stored.map_err(Error::at(found.path()))?;
            match self.tree.see(&folder, &stored).map_err(Error::at(found.path()))? {
                Seen::Entry(clear) => names.push((clear.into_boxed_os_str(), stored)),
                Seen::Unreadable => unreadable.push((self.tree.why_unreadable(&folder, &stored), stored)),
                Seen::Other => {}
            }
        }
        names.sort_unstable();
        unreadable.sort_unstable_by(|one, other| one.1.cmp(&other.1));
        let (parent, paths) = (found.clone(), found.paths.clone());
        let troubles =
            unreadable.into_iter().map(move |(why, stored)| Listed::Trouble(paths.join(&stored, None), why));
        let items = move |(name, stored): (Box<OsStr>, StoredName)| {
            let trouble = |trouble| Some(Listed::Trouble(parent.paths.join(&stored, Some(&name)), trouble));
            match parent.child(&folder, stored.clone(), Some(name.to_os_string())) {
                Ok(Some(found)) if is_made_up_for(name.as_bytes(), stored.as_bytes()) => {
                    [trouble(Trouble::Damaged(Damage::MadeUpName)), Some(Listed::Entry(found))]
                }
                Ok(found) => [found.map(Listed::Entry), None],
                Err(error) => [trouble(error.into()), None],
            }
        };
        Ok(troubles.chain(names.into_iter().flat_map(items).flatten()))
    }

    /// Opens a regular file.
    pub fn read(&self, found: &Found) -> Result<OpenFile, Error> {
        let Some((folder, stored)) = found.place.as_ref().filter(|_| found.status.kind.is_file()) else {
            return Err(Refusal::NotAFile.at(found.path()));
        };
        let source = folder.open(stored, FileType::RegularFile).and_then(|entry| Source::new(entry, true));
        Ok(OpenFile { source: source.map_err(Error::at(found.path()))?, position: 0, buffer: Vec::new() })
    }

    /// Just these clear paths, or all if there are none.
    pub(super) fn choose(&self, paths: &[PathBuf]) -> Result<Choice, Error> {
        let whole = [PathBuf::new()];
        let paths = if paths.is_empty() { &whole } else { paths };
        let stored = paths.iter().map(|path| Ok(self.find(path)?.paths.stored));
        Choice::of(&stored.collect::<Result<Vec<_>, Error>>()?, true).map_err(Error::at(&self.tree.path))
    }
}

impl Found {
    /// A link's target.
    pub fn target(&self) -> Option<Result<OsString, Trouble>> {
        let (folder, stored) = self.place.as_ref().filter(|_| self.status.kind.is_symlink())?;
        Some(
            folder
                .open(stored, FileType::Symlink)
                .and_then(|link| link.target())
                .map(OsString::from_vec)
                .map_err(|error| {
                    if super::error::is_damage(&error) {
                        Trouble::Damaged(Damage::Link)
                    } else {
                        error.into()
                    }
                }),
        )
    }

    /// The clear path if there is one, and `.` for the root.
    pub fn path(&self) -> &Path {
        let path = self.paths.clear.as_ref().unwrap_or(&self.paths.stored);
        if self.place.is_some() { path } else { Path::new(".") }
    }

    fn child(
        &self,
        folder: &Arc<Folder>,
        stored: StoredName,
        clear: Option<OsString>,
    ) -> io::Result<Option<Self>> {
        let Some(mut status) = folder.status_of(&stored)? else { return Ok(None) };
        let layer = folder.entry().layer();
        match status.kind {
            FileType::RegularFile => status.size = layer.clear_size(status.size),
            FileType::Symlink => status.size = layer.clear_target_len(status.size),
            _ => {}
        }
        let paths = self.paths.join(&stored, clear.as_deref());
        Ok(Some(Self { paths, status, place: Some((Arc::clone(folder), stored)) }))
    }
}

impl OpenFile {
    /// The next bytes, with zeros for what is damaged. There are none at the end.
    pub fn next_bytes(&mut self) -> Result<&[u8], Trouble> {
        self.buffer.resize((self.source.size - self.position).min(PIECE) as usize, 0);
        self.source.read(&mut self.buffer, self.position)?;
        self.position += self.buffer.len() as u64;
        Ok(&self.buffer)
    }

    /// Fails if the file, which has been read to its end, is damaged.
    pub fn check(&self) -> Result<(), Trouble> {
        self.source.damage()?.map_or(Ok(()), |damage| Err(Trouble::Damaged(damage)))
    }
}

/// A leading slash stands for the volume's root.
pub(super) fn names_in(path: &Path) -> Result<Vec<&OsStr>, Error> {
    let names = path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(Refusal::PathLeadsUp.at(path))),
        _ => None,
    });
    names.collect()
}
