//! Reads a lower folder's entries in batches.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, SeekFrom};
use rustix::io::Result;

use super::{as_owner, reopen, retry};
use crate::sys::names::read_into;

pub(crate) struct RawEntry {
    /// May be `.` or `..`.
    pub(crate) name: Vec<u8>,
    pub(crate) inode: u64,
    pub(crate) kind: FileType,
    /// Where the listing goes on after this entry.
    pub(crate) next: u64,
}

pub(crate) struct FolderReader {
    /// `None` once the folder has been read to its end.
    fd: Option<OwnedFd>,
    batch: VecDeque<RawEntry>,
    position: u64,
    /// Whether `batch` keeps all entries, and a position is an index in it.
    is_whole: bool,
}

impl FolderReader {
    /// `position` is zero or some entry's `next`. `flags` are added when the folder is opened.
    pub(crate) fn open(folder: BorrowedFd<'_>, position: u64, flags: OFlags) -> Result<Self> {
        let fd = reopen(folder, OFlags::RDONLY | OFlags::DIRECTORY | flags)?;
        if position != 0 {
            retry(|| rustix::fs::seek(&fd, SeekFrom::Start(position)))?;
        }
        Ok(Self { position, ..Self::new(fd) })
    }

    /// `folder` must have just been opened for reading.
    pub(super) fn new(folder: OwnedFd) -> Self {
        Self { fd: Some(folder), batch: VecDeque::new(), position: 0, is_whole: false }
    }

    /// Reads it all at once, and never seeks: sshfs aborts at that.
    pub(crate) fn whole(folder: BorrowedFd<'_>, flags: OFlags) -> Result<Self> {
        let mut reader = Self { is_whole: true, ..Self::open(folder, 0, flags)? };
        while reader.fd.is_some() {
            reader.read_batch()?;
        }
        reader.batch.iter_mut().zip(1..).for_each(|(entry, next)| entry.next = next);
        Ok(reader)
    }

    /// Whether it holds a [reserved](crate::descriptors) descriptor.
    pub(crate) fn is_reserved(&self) -> bool {
        self.fd.as_ref().is_some_and(crate::descriptors::is_reserved)
    }

    /// The entries that have been read and not let go.
    pub(crate) fn at_hand(&self) -> impl Iterator<Item = &RawEntry> {
        self.batch.iter()
    }

    /// Returns whether it can go on from there.
    pub(crate) fn resume_at(&mut self, position: u64) -> bool {
        if self.is_whole {
            self.position = position;
        }
        self.position == position
    }

    /// The entry that [`advance`](Self::advance) will pass.
    pub(crate) fn peek(&mut self) -> Result<Option<&RawEntry>> {
        if self.is_whole {
            return Ok(usize::try_from(self.position).ok().and_then(|index| self.batch.get(index)));
        }
        if self.batch.is_empty() {
            self.read_batch()?;
        }
        Ok(self.batch.front())
    }

    pub(crate) fn advance(&mut self) {
        if self.is_whole {
            self.position += 1;
        } else if let Some(entry) = self.batch.pop_front() {
            self.position = entry.next;
        }
    }

    fn read_batch(&mut self) -> Result<()> {
        let Some(fd) = &self.fd else { return Ok(()) };
        // Some servers check the mode again at each call.
        if !as_owner(fd.as_fd(), Mode::RUSR, || read_into(&mut self.batch, fd))? {
            self.fd = None;
        }
        Ok(())
    }
}
