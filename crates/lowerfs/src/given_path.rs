//! Paths that a user has given. Unlike all else in this crate, they are resolved through symbolic links.

use std::io::{self, Result};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::dir::read_prefix;
use crate::errno::{retry, unless_absent};
use crate::inode::open_with;
use crate::{Dir, File, Status, StoredName, Widening, parent_of};

/// A path, and the folder that it starts from. Nothing that is opened through it widens a mode.
#[derive(Clone, Copy)]
pub struct GivenPath<'a> {
    base: Option<&'a Dir>,
    path: &'a Path,
}

impl<'a> GivenPath<'a> {
    /// An absolute path, or one from the working folder.
    pub fn new(path: &'a Path) -> Self {
        Self { base: None, path }
    }

    /// A path from `base`, whatever has been mounted on that folder since it was opened. An empty one is `base` itself.
    pub fn from_dir(base: &'a Dir, path: &'a Path) -> Self {
        Self { base: Some(base), path: if path.as_os_str().is_empty() { Path::new(".") } else { path } }
    }

    /// Opens the folder that it leads to.
    pub fn open_dir(self) -> Result<Dir> {
        Ok(Dir::new(self.open(OFlags::PATH | OFlags::DIRECTORY)?, None, Widening::Never))
    }

    /// Opens the folder that it leads to with a descriptor that is not `O_PATH`, as locks need.
    pub fn open_dir_for_reading(self) -> Result<OwnedFd> {
        Ok(self.open(OFlags::RDONLY | OFlags::DIRECTORY)?)
    }

    /// Opens the folder that holds its last component, and gives that component.
    pub fn open_parent(self) -> Result<(Dir, StoredName)> {
        let name = StoredName::new(self.path.file_name().ok_or(Errno::ISDIR)?.as_bytes())?;
        Ok((Self { path: parent_of(self.path), ..self }.open_dir()?, name))
    }

    /// Opens whatever it leads to with `O_PATH`, which acts on no device.
    pub fn open_path(self) -> Result<File> {
        Ok(File::new(self.open(OFlags::PATH)?, Widening::Never))
    }

    /// The status of what it leads to.
    pub fn status(self) -> Result<Status> {
        Ok(Status::of(self.open(OFlags::PATH)?)?)
    }

    /// The status of its last component, which is not followed if it is a link.
    pub fn link_status(self) -> Result<Status> {
        Ok(Status::of(self.open(OFlags::PATH | OFlags::NOFOLLOW)?)?)
    }

    /// Opens it for reading, or gives `None` if it is not a regular file.
    pub fn open_regular(self) -> Result<Option<File>> {
        if self.status()?.kind != FileType::RegularFile {
            return Ok(None);
        }
        // The file may have been swapped for a FIFO or a terminal since it was examined.
        let fd = self.open(OFlags::RDONLY | OFlags::NOATIME | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        Ok(Some(File::new(fd, Widening::Never)))
    }

    /// Makes the folder with this mode, and those above it for their owner alone, durably and as far as they are absent.
    /// An error comes with the folder that it concerns.
    pub fn create_dirs(self, mode: u32) -> std::result::Result<CreatedDirs, (&'a Path, io::Error)> {
        let is_absent =
            |it: &Self| it.path.file_name().is_some() && matches!(unless_absent(it.link_status()), Ok(None));
        let absent =
            Vec::from_iter(self.path.ancestors().map(|path| Self { path, ..self }).take_while(is_absent));
        let mut created = CreatedDirs::default();
        for dir in absent.into_iter().rev() {
            let (parent, name) = dir.open_parent().map_err(|error| (dir.path, error))?;
            match parent.create_dir(&name, if dir.path == self.path { mode } else { 0o700 }) {
                Ok(()) => created.0.push((parent.clone(), name)),
                // Another process has made it meanwhile.
                Err(_) if dir.open_dir().is_ok() => {}
                Err(error) => return Err((dir.path, error)),
            }
            parent.sync_if_readable().map_err(|error| (parent_of(dir.path), error))?;
        }
        Ok(created)
    }

    /// As [`Dir::read_small`].
    pub fn read_small(self, limit: usize) -> Result<Option<Vec<u8>>> {
        self.open_regular()?.map(|file| read_prefix(&file, limit + 1)).transpose()
    }

    fn open(self, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let base = self.base.map_or(CWD, AsFd::as_fd);
        open_with(flags | OFlags::CLOEXEC, |flags| {
            retry(|| fs::openat(base, self.path, flags, Mode::empty()))
        })
    }
}

/// Folders that were made for a step that can still fail. Dropping this removes them again.
#[derive(Default)]
pub struct CreatedDirs(Vec<(Dir, StoredName)>);

impl CreatedDirs {
    /// Lets the folders stay.
    pub fn keep(&mut self) {
        self.0.clear();
    }
}

impl Drop for CreatedDirs {
    fn drop(&mut self) {
        for (parent, name) in self.0.iter().rev() {
            // This fails if someone has put something into the folder, which then stays.
            let _ = parent.remove_dir(name);
        }
    }
}

impl Dir {
    /// Opens the top of a tree. `path` may lead through links.
    pub fn open(path: &Path, widening: Widening) -> Result<Self> {
        Ok(GivenPath::new(path).open_dir()?.with_widening(widening))
    }
}
