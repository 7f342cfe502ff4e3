//! An open folder.

use std::fs::{self, ReadDir};
use std::io::Result;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::file::{File, Status, read_small};
use super::read_only;
use crate::errno::unless_absent;
use crate::ffi::OsStringExt;
use crate::{DirEntry, Durability, LowerEntry, LowerFolder, StoredName, Widening};

/// An open folder. The page's tree never changes, so its entries are reached by their paths.
#[derive(Clone, Debug)]
pub struct Dir {
    pub(super) path: Arc<Path>,
    file: File,
    name: Option<StoredName>,
}

impl Dir {
    pub(super) fn at(path: PathBuf, name: Option<StoredName>) -> Result<Self> {
        let file = File::open(&path)?;
        if !Status::of(&file)?.kind.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        Ok(Self { path: path.into(), file, name })
    }

    /// The same folder, since it has no mode to widen.
    pub fn with_widening(&self, _: Widening) -> Self {
        self.clone()
    }

    /// Which calls in it may widen a mode.
    pub fn widening(&self) -> Widening {
        Widening::Never
    }

    /// The name by which it was opened, unless it is the top of a tree.
    pub fn name(&self) -> Option<&StoredName> {
        self.name.as_ref()
    }

    /// The folder itself.
    pub fn as_file(&self) -> File {
        self.file.clone()
    }

    /// The same, since whatever is open may be read.
    pub fn open_for_reading(&self) -> Result<File> {
        Ok(self.as_file())
    }

    /// The entries but `.` and `..`.
    pub fn entries(&self) -> Result<Entries> {
        fs::read_dir(&self.path).map(Entries)
    }

    /// The names of the [entries](Self::entries).
    pub fn names(&self) -> Result<impl Iterator<Item = Result<StoredName>> + use<>> {
        Ok(self.entries()?.map(|entry| Ok(entry?.name)))
    }

    /// The status of an entry, or `None` if there is none.
    pub fn status_of(&self, name: &StoredName) -> Result<Option<Status>> {
        unless_absent(Status::at(&self.path_of(name)))
    }

    /// Opens a folder in this one.
    pub fn open_dir(&self, name: &StoredName) -> Result<Self> {
        Self::at(self.path_of(name), Some(name.clone()))
    }

    /// Opens an entry of any kind.
    pub fn open_path(&self, name: &StoredName) -> Result<File> {
        File::open(&self.path_of(name))
    }

    /// Opens a regular file, for reading alone.
    pub fn open_file(&self, name: &StoredName, access: OFlags) -> Result<File> {
        if access == OFlags::RDONLY { self.open_path(name) } else { read_only() }
    }

    /// Up to `limit + 1` bytes of an entry, or `None` if it is not a regular file. One that is absent is an error.
    pub fn read_small(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        read_small(&self.path_of(name), limit)
    }

    /// Fails as `readlink` does on an entry that is no link.
    pub fn read_link(&self, name: &StoredName) -> Result<Vec<u8>> {
        super::inode::read_link(&self.open_path(name)?)
    }

    fn path_of(&self, name: &StoredName) -> PathBuf {
        self.path.join(name.as_os_str())
    }
}

impl AsRef<File> for Dir {
    fn as_ref(&self) -> &File {
        &self.file
    }
}

impl LowerFolder for Dir {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.name.clone()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        self.names()?.try_for_each(|name| visit(&name?))
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.status_of(name)?.is_some())
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        Ok(unless_absent(self.read_small(name, limit))?.flatten().filter(|bytes| bytes.len() <= limit))
    }

    fn write_side_file(&self, _: &StoredName, _: &[u8], _: Durability) -> Result<()> {
        read_only()
    }

    fn remove_side_file(&self, _: &StoredName, _: Durability) -> Result<()> {
        read_only()
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        let open = |status: Status| match status.kind.is_dir() {
            true => self.open_dir(name).map(|dir| LowerEntry::Folder(Box::new(dir))),
            false => self.open_path(name).map(|file| LowerEntry::File(Box::new(file))),
        };
        self.status_of(name)?.map(open).transpose()
    }
}

/// A folder's entries.
pub struct Entries(ReadDir);

impl Iterator for Entries {
    type Item = Result<DirEntry>;

    fn next(&mut self) -> Option<Result<DirEntry>> {
        Some(self.0.next()?.and_then(|entry| {
            let kind = if entry.file_type()?.is_dir() { FileType::Directory } else { FileType::RegularFile };
            Ok(DirEntry { name: StoredName::new(entry.file_name().into_vec())?, kind })
        }))
    }
}
