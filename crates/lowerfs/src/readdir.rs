//! Reads a lower folder's entries in batches.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, RawDir, SeekFrom};
use rustix::io::{Errno, Result};

use crate::Widening;
use crate::errno::retry;
use crate::inode::reopen;

/// An entry as `getdents` gives it.
pub struct RawEntry {
    /// May be `.` or `..`.
    pub name: Vec<u8>,
    /// Its `d_ino`.
    pub inode: u64,
    /// Its `d_type`, which some storage leaves unknown.
    pub kind: FileType,
    /// Where the listing goes on after this entry.
    pub next: u64,
}

/// A listing that can be taken up again at any entry, as READDIR needs.
pub struct DirReader {
    /// `None` once the folder has been read to its end.
    fd: Option<OwnedFd>,
    batch: VecDeque<RawEntry>,
    position: u64,
    /// Whether `batch` keeps all entries, and a position is an index in it.
    is_whole: bool,
    widening: Widening,
}

impl DirReader {
    /// `position` is zero or some entry's `next`. `flags` are added when the folder is opened.
    pub fn open(folder: BorrowedFd<'_>, position: u64, flags: OFlags, widening: Widening) -> Result<Self> {
        let fd = reopen(folder, OFlags::RDONLY | OFlags::DIRECTORY | flags, widening)?;
        if position != 0 {
            retry(|| rustix::fs::seek(&fd, SeekFrom::Start(position)))?;
        }
        Ok(Self { fd: Some(fd), batch: VecDeque::new(), position, is_whole: false, widening })
    }

    /// Reads the whole folder at once, and never seeks: sshfs aborts at that.
    pub fn whole(folder: BorrowedFd<'_>, flags: OFlags) -> Result<Self> {
        let mut reader = Self { is_whole: true, ..Self::open(folder, 0, flags, Widening::Always)? };
        while reader.fd.is_some() {
            reader.read_batch()?;
        }
        reader.batch.iter_mut().zip(1..).for_each(|(entry, next)| entry.next = next);
        Ok(reader)
    }

    /// The descriptor that it holds until the folder has been read to its end.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.fd.as_ref().map(AsFd::as_fd)
    }

    /// The entries that it has in memory: all of them, if it has read the [whole](Self::whole) folder.
    pub fn buffered(&self) -> impl Iterator<Item = &RawEntry> {
        self.batch.iter()
    }

    /// Goes on from `position` if that needs no seek, and returns whether it does.
    pub fn resume_at(&mut self, position: u64) -> bool {
        if self.is_whole {
            self.position = position;
        }
        self.position == position
    }

    /// The entry that [`advance`](Self::advance) will pass.
    pub fn peek(&mut self) -> Result<Option<&RawEntry>> {
        if self.is_whole {
            return Ok(usize::try_from(self.position).ok().and_then(|index| self.batch.get(index)));
        }
        if self.batch.is_empty() {
            self.read_batch()?;
        }
        Ok(self.batch.front())
    }

    /// Passes one entry and gives it. It is not for a reader that has the [whole](Self::whole) folder.
    pub(crate) fn take(&mut self) -> Result<Option<RawEntry>> {
        self.peek()?;
        Ok(self.batch.pop_front().inspect(|entry| self.position = entry.next))
    }

    /// Passes one entry.
    pub fn advance(&mut self) {
        if self.is_whole {
            self.position += 1;
        } else if let Some(entry) = self.batch.pop_front() {
            self.position = entry.next;
        }
    }

    fn read_batch(&mut self) -> Result<()> {
        let Some(fd) = &self.fd else { return Ok(()) };
        // Some servers check the mode again at each call.
        if !self.widening.read(fd.as_fd(), Mode::RUSR, || read_into(&mut self.batch, fd))? {
            self.fd = None;
        }
        Ok(())
    }
}

/// Returns whether there may be more.
fn read_into(batch: &mut VecDeque<RawEntry>, folder: &OwnedFd) -> Result<bool> {
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut entries = RawDir::new(folder, &mut buffer);
    loop {
        match entries.next() {
            // A folder that has been removed answers ENOENT.
            None | Some(Err(Errno::NOENT)) => return Ok(false),
            Some(entry) => batch.push_back(entry.map(|entry| RawEntry {
                name: entry.file_name().to_bytes().to_vec(),
                inode: entry.ino(),
                kind: entry.file_type(),
                next: entry.next_entry_cookie(),
            })?),
        }
        if entries.is_buffer_empty() {
            return Ok(true);
        }
    }
}
