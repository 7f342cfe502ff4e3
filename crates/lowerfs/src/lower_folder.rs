//! A [`Dir`] as a layer sees it.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use crate::{
    Dir, Durability, File, LowerEntry, LowerFolder, Status, StoredName, Widening, entry, inode, side_file,
};

impl LowerFolder for Dir {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.name().cloned()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        self.names()?.try_for_each(|name| visit(&name?))
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.status_of(name)?.is_some())
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        side_file::read(self.as_fd(), name, limit, self.widening())
    }

    fn write_side_file(&self, name: &StoredName, contents: &[u8], durability: Durability) -> Result<()> {
        side_file::write(self.as_fd(), name, contents, self.durability.unwrap_or(durability), self.widening())
    }

    fn remove_side_file(&self, name: &StoredName, durability: Durability) -> Result<()> {
        if durability == Durability::Synced {
            self.sync()?;
        }
        self.remove(name)
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        Ok(open_entry(self.as_fd(), name)?)
    }
}

/// As [`LowerFolder::open_entry`].
pub fn open_entry(folder: BorrowedFd<'_>, name: &StoredName) -> rustix::io::Result<Option<LowerEntry>> {
    // Opening a device can act on it, so the kind is learned through `O_PATH`.
    let fd = match entry::open(folder, name, OFlags::PATH, 0) {
        Err(Errno::NOENT) => return Ok(None),
        result => result?,
    };
    Ok(Some(match Status::of(&fd)?.kind {
        FileType::RegularFile => {
            let file = inode::reopen(&fd, OFlags::RDONLY | OFlags::NOATIME, Widening::Never)?;
            LowerEntry::File(Box::new(File::new(file, Widening::Never)))
        }
        FileType::Directory => {
            LowerEntry::Folder(Box::new(ReadOnly(Dir::new(fd, Some(name.clone()), Widening::Never))))
        }
        FileType::Symlink => LowerEntry::Link(inode::read_link(&fd)?),
        _ => LowerEntry::Special,
    }))
}

struct ReadOnly(Dir);

impl LowerFolder for ReadOnly {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.0.name_on_disk()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        self.0.for_each(visit)
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        self.0.contains(name)
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        self.0.read_side_file(name, limit)
    }

    fn write_side_file(&self, _: &StoredName, _: &[u8], _: Durability) -> Result<()> {
        Err(Errno::ROFS.into())
    }

    fn remove_side_file(&self, _: &StoredName, _: Durability) -> Result<()> {
        Err(Errno::ROFS.into())
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        self.0.open_entry(name)
    }
}
