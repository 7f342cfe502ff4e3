//! An open folder, and the names in it.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{Entry, reading};
use crate::disk::{self, FolderReader, Status, as_owner, open_at, retry, side_file};
use crate::lower::is_valid_name;
use crate::sys::inode;
use crate::sys::names::{self, NO_ATIME, RenameFlags};
use crate::tree::MAX_NAME_LEN;
use crate::{Durability, Layer, LowerEntry, LowerFolder, StoredName};

/// A stored folder under a layer.
pub struct Folder<L: Layer> {
    entry: Entry<L>,
    name: Option<StoredName>,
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
    /// The top of a tree. `path` may lead through links.
    pub fn root(layer: Arc<L>, path: &Path) -> Result<Self> {
        let fd = retry(|| fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()))?;
        Ok(Self { entry: Entry::new(layer, fd, false), name: None, state: L::Folder::default() })
    }

    /// Makes reading fail with `EACCES` where it would have to widen a mode, here and in all that is opened from here.
    pub fn keep_modes(&mut self) {
        self.entry.keeps_modes = true;
    }

    /// Opens a folder in this one.
    pub fn folder(&self, stored: &StoredName) -> Result<Self> {
        let entry = self.adopt(self.open_fd(stored, OFlags::PATH | OFlags::DIRECTORY)?);
        Ok(Self { entry, name: Some(stored.clone()), state: L::Folder::default() })
    }

    /// The folder's own metadata.
    pub fn entry(&self) -> &Entry<L> {
        &self.entry
    }

    /// The stored names, read as they are asked for.
    pub fn stored_names(&self) -> Result<impl Iterator<Item = Result<StoredName>> + use<L>> {
        let keeps_modes = self.entry.keeps_modes;
        let mut reader = Some(self.reading(|| FolderReader::open(self.as_fd(), 0, NO_ATIME))?);
        Ok(std::iter::from_fn(move || {
            loop {
                let open = reader.as_mut()?;
                let name = match reading(keeps_modes, || open.peek()) {
                    Ok(entry) => StoredName::new(entry?.name.as_slice()),
                    Err(errno) => return reader.take().map(|_| Err(errno.into())),
                };
                reader.as_mut()?.advance();
                if name.is_ok() {
                    return Some(name);
                }
            }
        }))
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
        self.unless_absent(stored, Status::at(self.as_fd(), stored))
    }

    /// The same, not from the kernel's cache. After a listing or an `open`, SMB's says that a file has one link.
    pub fn fresh_status_of(&self, stored: &StoredName) -> Result<Option<Status>> {
        self.unless_absent(stored, Status::fresh_at(self.as_fd(), stored))
    }

    fn unless_absent(
        &self,
        stored: &StoredName,
        found: rustix::io::Result<Status>,
    ) -> Result<Option<Status>> {
        let found = match found {
            Err(Errno::ACCESS) => self.open_fd(stored, OFlags::PATH).and_then(|fd| Status::fresh(fd.as_fd())),
            found => found,
        };
        match found {
            Err(Errno::NOENT) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// Opens an entry that has been seen to be of this kind. A regular file is opened for reading.
    pub fn open(&self, stored: &StoredName, kind: FileType) -> Result<Entry<L>> {
        let path = || self.open_fd(stored, OFlags::PATH);
        if kind != FileType::RegularFile {
            return Ok(self.adopt(path()?));
        }
        Ok(self.adopt(match open_at(self.as_fd(), stored, OFlags::RDONLY | NO_ATIME, 0) {
            Err(Errno::ACCESS) if !self.entry.keeps_modes => {
                disk::reopen(path()?.as_fd(), OFlags::RDONLY | NO_ATIME)
            }
            opened => opened,
        }?))
    }

    /// Whether `stored` is a name of `entry`'s inode, as far as the kernel can say.
    ///
    /// It does not open the file: SMB refuses to open one hard link while another is open.
    pub fn is_name_of(&self, stored: &StoredName, entry: &Entry<L>) -> Result<bool> {
        let named = self.open_fd(stored, OFlags::PATH)?;
        Ok(Status::of(named.as_fd())?.identity == entry.status()?.identity
            && disk::is_one_inode(named.as_fd(), entry.as_fd()) == Some(true))
    }

    /// Makes an entry that must not exist, and opens it.
    pub fn make(&self, stored: &StoredName, new: NewEntry<'_>) -> Result<Entry<L>> {
        let (name, private) = (stored.as_os_str(), Mode::RUSR | Mode::WUSR);
        let kind = match new {
            NewEntry::File => {
                let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | NO_ATIME;
                return Ok(
                    self.adopt(self.change(|| open_at(self.as_fd(), stored, flags, private.bits() as _))?)
                );
            }
            NewEntry::Symlink(target) => {
                let target = self.layer().stored_target(target)?;
                self.change(|| fs::symlinkat(target.as_slice(), self, name)).map(|()| FileType::Symlink)?
            }
            NewEntry::Special(kind, device) => {
                self.change(|| fs::mknodat(self, name, kind, private, device)).map(|()| kind)?
            }
        };
        // Another user of the folder may have swapped it, for a file that must not get a new owner.
        let entry = self.open(stored, kind)?;
        let found = entry.status()?;
        if found.kind == kind && found.links == 1 { Ok(entry) } else { Err(Errno::EXIST.into()) }
    }

    /// Makes a folder, which the caller has to furnish.
    pub fn make_folder(&self, stored: &StoredName, mode: u32) -> Result<()> {
        Ok(self.change(|| fs::mkdirat(self, stored.as_os_str(), disk::mode(mode)))?)
    }

    /// Gives `entry` a further name.
    pub fn link(&self, entry: &Entry<L>, stored: &StoredName) -> Result<()> {
        let link = || inode::link(entry.as_fd(), self.as_fd(), stored.as_os_str());
        Ok(match self.change(link) {
            // With `fs.protected_hardlinks`, a file that the storage has given to another user must be writable.
            Err(Errno::PERM) => {
                as_owner(entry.as_fd(), Mode::RUSR | Mode::WUSR, || link().map_err(|_| Errno::ACCESS))
                    .map_err(|_| Errno::PERM)
            }
            result => result,
        }?)
    }

    /// Renames an entry into `folder`. Unless it may `replace`, it fails if the name is taken.
    pub fn rename(&self, from: &StoredName, folder: &Self, to: &StoredName, replace: bool) -> Result<()> {
        let rename = |flags| {
            self.change(|| {
                names::rename((self.as_fd(), from.as_os_str()), (folder.as_fd(), to.as_os_str()), flags)
            })
        };
        Ok(match rename(if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE }) {
            // Network and FUSE file systems may lack the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if !replace => {
                // Where case is ignored, two threads with different names can be after one place.
                static LOOKING: Mutex<()> = Mutex::new(());
                let _looking = LOOKING.lock();
                match folder.status_of(to)? {
                    None => rename(RenameFlags::empty()),
                    Some(_) => Err(Errno::EXIST),
                }
            }
            result => result,
        }?)
    }

    /// Removes an entry that is no folder, if it is there. Its side files stay.
    pub fn remove(&self, stored: &StoredName) -> Result<()> {
        side_file::remove(self.as_fd(), stored)
    }

    /// Removes an empty folder.
    pub fn remove_folder(&self, stored: &StoredName) -> Result<()> {
        Ok(self.change(|| fs::unlinkat(self, stored.as_os_str(), AtFlags::REMOVEDIR))?)
    }

    /// Makes the names in it durable.
    pub fn sync(&self) -> Result<()> {
        side_file::sync_folder(self.as_fd())
    }

    /// A descriptor that `syncfs` takes, unless the storage is of a kind that this call may not reach.
    pub fn storage(&self) -> Result<Option<OwnedFd>> {
        if disk::is_remote(self.as_fd())? {
            return Ok(None);
        }
        Ok(Some(disk::reopen(self.as_fd(), OFlags::RDONLY | OFlags::DIRECTORY)?))
    }

    /// Whether two files here never have the same inode number.
    pub fn has_unique_numbers(&self) -> bool {
        disk::is_remote(self.as_fd()) == Ok(false)
    }

    /// Whether the hard links of one file have different inode numbers here.
    pub fn numbers_each_name(&self) -> Result<bool> {
        Ok(crate::sys::storage::numbers_each_name(self.as_fd())?)
    }

    /// The folder as a layer sees it.
    pub fn below(&self) -> impl LowerFolder {
        Below { folder: self, durability: Durability::Synced }
    }

    fn layer(&self) -> &L {
        self.entry.layer()
    }

    fn adopt(&self, fd: OwnedFd) -> Entry<L> {
        Entry::new(Arc::clone(self.entry.layer()), fd, self.entry.keeps_modes)
    }

    fn reading<T>(&self, read: impl FnOnce() -> T) -> T {
        reading(self.entry.keeps_modes, read)
    }

    fn open_fd(&self, stored: &StoredName, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        self.reading(|| as_owner(self.as_fd(), Mode::XUSR, || open_at(self.as_fd(), stored, flags, 0)))
    }

    fn change<T>(&self, call: impl FnMut() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        as_owner(self.as_fd(), Mode::RWXU, call)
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
        self.folder.name.clone()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        self.folder.stored_names()?.try_for_each(|name| visit(&name?))
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.folder.status_of(name)?.is_some())
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        self.folder.reading(|| side_file::read(self.folder.as_fd(), name, limit))
    }

    fn write_side_file(&self, name: &StoredName, contents: &[u8], _: Durability) -> Result<()> {
        side_file::write(self.folder.as_fd(), name, contents, self.durability)
    }

    fn remove_side_file(&self, name: &StoredName, durability: Durability) -> Result<()> {
        if durability == Durability::Synced {
            self.folder.sync()?;
        }
        self.folder.remove(name)
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        Ok(disk::open_entry(self.folder.as_fd(), name)?)
    }
}
