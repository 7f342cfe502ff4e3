//! An open folder, and all that is done to the entries in it.

use std::io::{ErrorKind, Result};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::errno::unless_absent;
use crate::inode_lock::InodeLocks;
use crate::{
    DirEntry, DirReader, Durability, File, LowerFile, Status, StoredName, Widening, cached_identity, entry,
    inode, side_file,
};

/// An open folder. Its descriptor is `O_PATH`, so opening it takes no permission on it, and clones share that descriptor.
///
/// All that is opened from it has its [`Widening`].
#[derive(Clone, Debug)]
pub struct Dir {
    fd: Arc<OwnedFd>,
    name: Option<StoredName>,
    widening: Widening,
    /// If this is set, side files are written with it, whatever a layer asks for.
    pub(crate) durability: Option<Durability>,
}

/// Whether a rename may take a name from another entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replace {
    /// It may.
    Yes,
    /// It fails with `EEXIST`.
    No,
}

impl Dir {
    /// Takes over any descriptor of a folder. The top of a tree has no `name`.
    pub fn new(fd: impl Into<Arc<OwnedFd>>, name: Option<StoredName>, widening: Widening) -> Self {
        Self { fd: fd.into(), name, widening, durability: None }
    }

    /// The same folder under another rule for modes.
    pub fn with_widening(&self, widening: Widening) -> Self {
        Self { widening, ..self.clone() }
    }

    /// The same folder for a caller that decides how durable a layer's side files are, because it syncs many at once.
    pub fn with_durability(&self, durability: Durability) -> Self {
        Self { durability: Some(durability), ..self.clone() }
    }

    /// Which calls in it may widen a mode.
    pub fn widening(&self) -> Widening {
        self.widening
    }

    /// The name by which it was opened, unless it is the top of a tree.
    pub fn name(&self) -> Option<&StoredName> {
        self.name.as_ref()
    }

    /// The folder itself, for calls that treat all inodes alike.
    pub fn as_file(&self) -> File {
        File::new(Arc::clone(&self.fd), self.widening)
    }

    /// A new descriptor that is not `O_PATH`, as locks and `syncfs` need. It takes read permission.
    pub fn open_for_reading(&self) -> Result<OwnedFd> {
        Ok(inode::reopen(self, OFlags::RDONLY | OFlags::DIRECTORY, self.widening)?)
    }

    /// The entries but `.` and `..`, read as they are asked for.
    pub fn entries(&self) -> Result<Entries> {
        Ok(Entries(Some(DirReader::open(self.as_fd(), 0, OFlags::NOATIME, self.widening)?)))
    }

    /// The names of the [entries](Self::entries).
    pub fn names(&self) -> Result<impl Iterator<Item = Result<StoredName>> + use<>> {
        Ok(self.entries()?.map(|entry| Ok(entry?.name)))
    }

    /// The status of an entry, or `None` if there is none.
    pub fn status_of(&self, name: &StoredName) -> Result<Option<Status>> {
        self.status_by(name, Status::at)
    }

    /// The same, not from the kernel's cache. After a listing or an `open`, SMB's says that a file has one link.
    pub fn fresh_status_of(&self, name: &StoredName) -> Result<Option<Status>> {
        self.status_by(name, Status::fresh_at)
    }

    /// Opens a folder in this one.
    pub fn open_dir(&self, name: &StoredName) -> Result<Self> {
        Ok(Self::new(
            self.open_fd(name, OFlags::PATH | OFlags::DIRECTORY)?,
            Some(name.clone()),
            self.widening,
        ))
    }

    /// Opens an entry of any kind with `O_PATH`, which acts on no device.
    pub fn open_path(&self, name: &StoredName) -> Result<File> {
        Ok(File::new(self.open_fd(name, OFlags::PATH)?, self.widening))
    }

    /// Opens an entry that has been seen to be a regular file. `access` is `RDONLY` or `RDWR`.
    pub fn open_file(&self, name: &StoredName, access: OFlags) -> Result<File> {
        let flags = access | OFlags::NOATIME;
        let fd = match entry::open(self, name, flags, 0) {
            Err(Errno::ACCESS) if self.widening != Widening::Never => {
                inode::reopen(self.open_fd(name, OFlags::PATH)?, flags | OFlags::NONBLOCK, self.widening)
            }
            opened => opened,
        };
        Ok(File::new(fd?, self.widening))
    }

    /// Up to `limit + 1` bytes of an entry, or `None` if it is not a regular file. One that is absent is an error.
    pub fn read_small(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        if self.status_of(name)?.ok_or(Errno::NOENT)?.kind != FileType::RegularFile {
            return Ok(None);
        }
        // NFS revalidates the dentry of a file that is opened by name, and not of one that is reopened through `/proc`.
        read_prefix(&self.open_file(name, OFlags::RDONLY)?, limit + 1).map(Some)
    }

    /// The target of a symbolic link.
    pub fn read_link(&self, name: &StoredName) -> Result<Vec<u8>> {
        let read = || fs::readlinkat(self, name.as_os_str(), Vec::new());
        Ok(self.widening.read(self.as_fd(), Mode::XUSR, read)?.into_bytes())
    }

    /// Makes a file that must not exist, and opens it for reading and writing.
    pub fn create_file(&self, name: &StoredName, mode: u32) -> Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::NOATIME;
        Ok(File::new(self.change(|| entry::open(self, name, flags, mode))?, self.widening))
    }

    /// Makes a folder.
    pub fn create_dir(&self, name: &StoredName, mode: u32) -> Result<()> {
        Ok(self.change(|| entry::mkdir(self, name, mode))?)
    }

    /// Makes a symbolic link.
    pub fn create_symlink(&self, name: &StoredName, target: &[u8]) -> Result<()> {
        Ok(self.change(|| entry::symlink(self, name, target))?)
    }

    /// Makes a pipe, a socket, or a device with this number.
    pub fn create_special(&self, name: &StoredName, kind: FileType, mode: u32, device: u64) -> Result<()> {
        Ok(self.change(|| entry::mknod(self, name, kind, mode, device))?)
    }

    /// Gives `file` a further name.
    pub fn link(&self, name: &StoredName, file: &File) -> Result<()> {
        let link = || entry::link(self, name, file);
        Ok(match self.change(link) {
            // With `fs.protected_hardlinks`, a file that the storage has given to another user must be writable.
            Err(Errno::PERM) => self
                .widening
                .write(file.as_fd(), Mode::RUSR | Mode::WUSR, || link().map_err(|_| Errno::ACCESS))
                .map_err(|_| Errno::PERM),
            result => result,
        }?)
    }

    /// Renames an entry into `to_dir`.
    ///
    /// On storage that lacks `RENAME_NOREPLACE`, [`Replace::No`] holds against this process's threads, but another process
    /// could take the name at the same moment. Where that matters, use a [`TempFile`](crate::TempFile).
    pub fn rename(&self, from: &StoredName, to_dir: &Self, to: &StoredName, replace: Replace) -> Result<()> {
        static TARGET_FOLDERS: InodeLocks = InodeLocks::new();
        let rename = |flags| self.change(|| entry::rename((self, from), (to_dir, to), flags));
        if replace == Replace::Yes {
            return Ok(rename(RenameFlags::empty())?);
        }
        Ok(match rename(RenameFlags::NOREPLACE) {
            // Network and FUSE file systems may lack the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                // Where case is ignored, two threads with different names can be after one entry.
                let _lock = TARGET_FOLDERS.lock(cached_identity(to_dir.as_fd())?);
                if to_dir.status_of(to)?.is_some() { Err(Errno::EXIST) } else { rename(RenameFlags::empty()) }
            }
            result => result,
        }?)
    }

    /// Removes an entry that is no folder, if it is there.
    pub fn remove(&self, name: &StoredName) -> Result<()> {
        side_file::remove(self.as_fd(), name, self.widening)
    }

    /// Removes an empty folder.
    pub fn remove_dir(&self, name: &StoredName) -> Result<()> {
        Ok(self.change(|| entry::rmdir(self, name))?)
    }

    /// Makes the names in it durable.
    pub fn sync(&self) -> Result<()> {
        Ok(inode::sync_dir(self, self.widening)?)
    }

    /// The same, but does nothing in a folder that this user may write to and not read, which cannot be opened for a sync.
    pub fn sync_if_readable(&self) -> Result<()> {
        match self.sync() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            synced => synced,
        }
    }

    /// Runs one call that changes an entry.
    pub(crate) fn change<T>(&self, call: impl FnMut() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        self.widening.write(self.as_fd(), Mode::RWXU, call)
    }

    fn open_fd(&self, name: &StoredName, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        self.widening.read(self.as_fd(), Mode::XUSR, || entry::open(self, name, flags, 0))
    }

    fn status_by(
        &self,
        name: &StoredName,
        statx: fn(BorrowedFd<'_>, &StoredName) -> rustix::io::Result<Status>,
    ) -> Result<Option<Status>> {
        let found = match statx(self.as_fd(), name) {
            Err(Errno::ACCESS) => self.open_fd(name, OFlags::PATH).and_then(Status::fresh),
            found => found,
        };
        unless_absent(found.map_err(Into::into))
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Up to `len` bytes from the start of a file. The size in its status may be a network client's stale one, so the
/// reads decide where it ends.
pub(crate) fn read_prefix(file: &File, len: usize) -> Result<Vec<u8>> {
    const FIRST_READ: usize = 8 << 10;
    let mut bytes = Vec::new();
    loop {
        let done = bytes.len();
        bytes.resize((2 * done).max(FIRST_READ).min(len), 0);
        let end = done + file.read_at(&mut bytes[done..], done as u64)?;
        if end < bytes.len() || end == len {
            bytes.truncate(end);
            return Ok(bytes);
        }
    }
}

/// A folder's entries. It ends after its first error.
pub struct Entries(Option<DirReader>);

impl Iterator for Entries {
    type Item = Result<DirEntry>;

    fn next(&mut self) -> Option<Result<DirEntry>> {
        loop {
            let raw = match self.0.as_mut()?.take() {
                Ok(raw) => raw?,
                Err(errno) => return self.0.take().map(|_| Err(errno.into())),
            };
            if let Ok(name) = StoredName::new(raw.name) {
                return Some(Ok(DirEntry { name, kind: raw.kind }));
            }
        }
    }
}
