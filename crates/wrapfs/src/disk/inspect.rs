//! Opens lower entries for a layer that only wants to see what they hold.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;

use super::{DiskFile, FolderReader, Status, keeping_modes, open_at, reopen, retry, side_file};
use crate::sys::names::NO_ATIME;
use crate::{Durability, LowerEntry, LowerFolder, StoredName};

/// As [`LowerFolder::open_entry`].
pub(crate) fn open_entry(
    folder: BorrowedFd<'_>,
    name: &StoredName,
) -> rustix::io::Result<Option<LowerEntry>> {
    // Opening a device can act on it, so the kind is learned through `O_PATH`.
    let fd = match open_at(folder, name, OFlags::PATH, 0) {
        Err(Errno::NOENT) => return Ok(None),
        result => result?,
    };
    Ok(Some(match Status::of(fd.as_fd())?.kind {
        FileType::RegularFile => {
            let file = keeping_modes(|| reopen(fd.as_fd(), OFlags::RDONLY | NO_ATIME))?;
            LowerEntry::File(Box::new(DiskFile::new(file)))
        }
        FileType::Directory => LowerEntry::Folder(Box::new(ReadOnlyFolder { fd, name: name.clone() })),
        FileType::Symlink => LowerEntry::Link(retry(|| fs::readlinkat(&fd, c"", Vec::new()))?.into_bytes()),
        _ => LowerEntry::Special,
    }))
}

struct ReadOnlyFolder {
    fd: OwnedFd,
    name: StoredName,
}

impl LowerFolder for ReadOnlyFolder {
    fn name_on_disk(&self) -> Option<StoredName> {
        Some(self.name.clone())
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        keeping_modes(|| {
            let mut reader = FolderReader::open(self.fd.as_fd(), 0, NO_ATIME)?;
            while let Some(entry) = reader.peek()? {
                if let Ok(name) = StoredName::new(entry.name.as_slice()) {
                    visit(&name)?;
                }
                reader.advance();
            }
            Ok(())
        })
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        match Status::at(self.fd.as_fd(), name) {
            Err(Errno::NOENT) => Ok(false),
            status => Ok(status.map(|_| true)?),
        }
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        keeping_modes(|| side_file::read(self.fd.as_fd(), name, limit))
    }

    fn write_side_file(&self, _: &StoredName, _: &[u8], _: Durability) -> Result<()> {
        Err(Errno::ROFS.into())
    }

    fn remove_side_file(&self, _: &StoredName, _: Durability) -> Result<()> {
        Err(Errno::ROFS.into())
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        Ok(open_entry(self.fd.as_fd(), name)?)
    }
}
