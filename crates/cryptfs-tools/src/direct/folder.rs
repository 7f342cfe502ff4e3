//! An open folder, and the names in it.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use lowerfs::{Dir, File, MAX_NAME_LEN, Replace, Status, Widening, is_one_inode, is_valid_name, storage};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use wrapfs::{Durability, Layer, LowerEntry, LowerFolder, StoredName};

use super::Entry;

/// A stored folder under a layer.
pub struct Folder<L: Layer> {
    entry: Entry<L>,
    dir: Dir,
    state: L::Folder,
}

/// What [`Folder::make`] makes, open to its owner alone.
#[derive(Clone, Copy)]
pub enum NewEntry<'a> {
    /// An empty regular file.
    File,
    /// A link with this clear target.
    Symlink(&'a [u8]),
    /// A pipe, a socket, or a device with this number.
    Special(FileType, u64),
}

impl<L: Layer> Folder<L> {
    /// The top of a tree.
    pub fn root(layer: Arc<L>, dir: &Dir) -> Self {
        Self::new(layer, dir.with_widening(Widening::Always))
    }

    fn new(layer: Arc<L>, dir: Dir) -> Self {
        Self { entry: Entry::new(layer, dir.as_file()), dir, state: L::Folder::default() }
    }

    /// Makes reading fail with `EACCES` where it would have to widen a mode, here and in all that is opened from here.
    pub fn keep_modes(&mut self) {
        *self = Self::new(Arc::clone(self.entry.layer()), self.dir.with_widening(Widening::ToWrite));
    }

    /// Opens a folder in this one.
    pub fn folder(&self, stored: &StoredName) -> Result<Self> {
        Ok(Self::new(Arc::clone(self.entry.layer()), self.dir.open_dir(stored)?))
    }

    /// The folder's own metadata.
    pub fn entry(&self) -> &Entry<L> {
        &self.entry
    }

    /// The stored names, read as they are asked for.
    pub fn stored_names(&self) -> Result<impl Iterator<Item = Result<StoredName>> + use<L>> {
        self.dir.names()
    }

    /// As [`Layer::clear_name`], but never a name that could lead out of a folder.
    pub fn clear_name(&self, stored: &StoredName) -> Result<Option<OsString>> {
        let name = self.layer().clear_name(&self.state, &self.below(), stored)?;
        Ok(name.filter(|name| name.len() <= MAX_NAME_LEN && is_valid_name(name.as_bytes())))
    }

    /// As [`Layer::stored_name`].
    pub fn stored_name(&self, name: &OsStr) -> Result<StoredName> {
        match name.len() {
            0..=MAX_NAME_LEN if is_valid_name(name.as_bytes()) => {
                self.layer().stored_name(&self.state, &self.below(), name)
            }
            0..=MAX_NAME_LEN => Err(Errno::INVAL.into()),
            _ => Err(Errno::NAMETOOLONG.into()),
        }
    }

    /// As [`Layer::is_litter`].
    pub fn is_litter(&self, stored: &StoredName) -> Result<bool> {
        self.layer().is_litter(&self.state, &self.below(), stored)
    }

    /// As [`Layer::before_create`]. With `Unsynced`, the caller syncs before the entry appears.
    pub fn prepare(&self, name: &OsStr, stored: &StoredName, durability: Durability) -> Result<()> {
        self.layer().before_create(&self.state, &Below { folder: self, durability }, name, stored)
    }

    /// As [`Layer::furnish_folder`].
    pub fn furnish(&self, durability: Durability) -> Result<()> {
        self.layer().furnish_folder(&self.state, &Below { folder: self, durability })
    }

    /// The status of an entry, with its stored size, or `None` if there is none.
    pub fn status_of(&self, stored: &StoredName) -> Result<Option<Status>> {
        self.dir.status_of(stored)
    }

    /// The same, not from the kernel's cache. After a listing or an `open`, SMB's says that a file has one link.
    pub fn fresh_status_of(&self, stored: &StoredName) -> Result<Option<Status>> {
        self.dir.fresh_status_of(stored)
    }

    /// Opens an entry that has been seen to be of this kind. A regular file is opened for reading.
    pub fn open(&self, stored: &StoredName, kind: FileType) -> Result<Entry<L>> {
        let is_file = kind == FileType::RegularFile;
        Ok(self.adopt(if is_file {
            self.dir.open_file(stored, OFlags::RDONLY)
        } else {
            self.dir.open_path(stored)
        }?))
    }

    /// Whether `stored` is a name of `entry`'s inode, as far as the kernel can say.
    ///
    /// It does not open the file: SMB refuses to open one hard link while another is open.
    pub fn is_name_of(&self, stored: &StoredName, entry: &Entry<L>) -> Result<bool> {
        let named = self.dir.open_path(stored)?;
        Ok(Status::of(named.as_fd())?.identity == entry.status()?.identity
            && is_one_inode(named.as_fd(), entry.as_fd()) == Some(true))
    }

    /// Makes an entry that must not exist, and opens it.
    pub fn make(&self, stored: &StoredName, new: NewEntry<'_>) -> Result<Entry<L>> {
        let kind = match new {
            NewEntry::File => return Ok(self.adopt(self.dir.create_file(stored, 0o600)?)),
            NewEntry::Symlink(target) => self
                .dir
                .create_symlink(stored, &self.layer().stored_target(target)?)
                .map(|()| FileType::Symlink)?,
            NewEntry::Special(kind, device) => {
                self.dir.create_special(stored, kind, 0o600, device).map(|()| kind)?
            }
        };
        // Another user of the folder may have swapped it, for a file that must not get a new owner.
        let entry = self.open(stored, kind)?;
        let found = entry.status()?;
        if found.kind == kind && found.links == 1 { Ok(entry) } else { Err(Errno::EXIST.into()) }
    }

    /// Makes a folder, which the caller has to furnish.
    pub fn make_folder(&self, stored: &StoredName, mode: u32) -> Result<()> {
        self.dir.create_dir(stored, mode)
    }

    /// Gives `entry` a further name.
    pub fn link(&self, entry: &Entry<L>, stored: &StoredName) -> Result<()> {
        self.dir.link(stored, entry.file())
    }

    /// Renames an entry into `folder`. Unless it may `replace`, it fails if the name is taken.
    pub fn rename(&self, from: &StoredName, folder: &Self, to: &StoredName, replace: bool) -> Result<()> {
        self.dir.rename(from, &folder.dir, to, if replace { Replace::Yes } else { Replace::No })
    }

    /// Removes an entry that is no folder, if it is there. Its side files stay.
    pub fn remove(&self, stored: &StoredName) -> Result<()> {
        self.dir.remove(stored)
    }

    /// Removes an empty folder.
    pub fn remove_folder(&self, stored: &StoredName) -> Result<()> {
        self.dir.remove_dir(stored)
    }

    /// Makes the names in it durable.
    pub fn sync(&self) -> Result<()> {
        self.dir.sync()
    }

    /// A descriptor that `syncfs` takes, unless the storage is of a kind that this call may not reach.
    pub fn storage(&self) -> Result<Option<OwnedFd>> {
        if storage::is_remote(self.as_fd())? {
            return Ok(None);
        }
        Ok(Some(self.dir.with_widening(Widening::Always).open_for_reading()?))
    }

    /// Whether two files here never have the same inode number.
    pub fn has_unique_numbers(&self) -> bool {
        storage::is_remote(self.as_fd()) == Ok(false)
    }

    /// Whether the hard links of one file have different inode numbers here.
    pub fn numbers_each_name(&self) -> Result<bool> {
        Ok(storage::numbers_each_name(self.as_fd())?)
    }

    /// The folder as a layer sees it.
    pub fn below(&self) -> impl LowerFolder {
        Below { folder: self, durability: Durability::Synced }
    }

    fn layer(&self) -> &L {
        self.entry.layer()
    }

    fn adopt(&self, file: File) -> Entry<L> {
        Entry::new(Arc::clone(self.entry.layer()), file)
    }
}

impl<L: Layer> AsFd for Folder<L> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.entry.as_fd()
    }
}

/// Writes side files with the caller's durability, not with the layer's.
struct Below<'a, L: Layer> {
    folder: &'a Folder<L>,
    durability: Durability,
}

impl<L: Layer> LowerFolder for Below<'_, L> {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.folder.dir.name_on_disk()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        self.folder.stored_names()?.try_for_each(|name| visit(&name?))
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.folder.status_of(name)?.is_some())
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        self.folder.dir.read_side_file(name, limit)
    }

    fn write_side_file(&self, name: &StoredName, contents: &[u8], _: Durability) -> Result<()> {
        self.folder.dir.write_side_file(name, contents, self.durability)
    }

    fn remove_side_file(&self, name: &StoredName, durability: Durability) -> Result<()> {
        if durability == Durability::Synced {
            self.folder.sync()?;
        }
        self.folder.remove(name)
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        self.folder.dir.open_entry(name)
    }
}
