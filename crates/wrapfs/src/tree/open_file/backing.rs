//! The lower file behind an open one.

use std::io::Result;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use lowerfs::{File, inode};
use parking_lot::Mutex;

use crate::tree::Atime;
use crate::tree::write_errors::{FileErrors, errno_or_io};
use crate::{LowerFile, Region, Settle};

/// Records the error of every call that waits for the disk. The kernel reports a failed writeback only once, and that
/// call may not be the `fsync` of the program whose data it was.
pub(crate) struct BackingFile {
    /// For calls that do not wait for the disk.
    pub(crate) file: File,
    pub(crate) errors: FileErrors,
    /// What the descriptor was last asked to do. A leaf lock.
    atime: Mutex<Atime>,
}

impl BackingFile {
    /// `atime` is what the file was opened with.
    pub(crate) fn new(file: File, errors: FileErrors, atime: Atime) -> Self {
        Self { file, errors, atime: Mutex::new(atime) }
    }

    /// Holds for the reads from now on. It makes a system call only if that is a change.
    pub(crate) fn set_atime(&self, wanted: Atime) {
        let mut atime = self.atime.lock();
        if std::mem::replace(&mut *atime, wanted) != wanted {
            // The storage refuses a daemon that does not own the file. The read must work all the same.
            let _ = inode::set_noatime(self, wanted == Atime::Keep);
        }
    }

    /// Has the storage count a read.
    pub(crate) fn touch_atime(&self) {
        self.set_atime(Atime::Update);
        let _ = self.file.read_once(&mut [0], 0);
    }

    fn recorded(&self, result: Result<()>) -> Result<()> {
        result.inspect_err(|error| self.errors.record(errno_or_io(error)))
    }
}

impl AsFd for BackingFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl LowerFile for BackingFile {
    fn size(&self) -> Result<u64> {
        self.file.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        self.file.write_at(data, offset)
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.file.set_size(size)
    }

    fn reserve(&self, range: Range<u64>) -> Result<()> {
        self.file.reserve(range)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.file.punch_hole(range)
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        self.file.find_region(region, offset)
    }

    fn settle(&self, range: Range<u64>, how: Settle) -> Result<()> {
        self.recorded(self.file.settle(range, how))
    }

    fn is_dirty(&self, range: Range<u64>) -> Option<bool> {
        self.file.is_dirty(range)
    }

    fn is_shared(&self) -> bool {
        self.file.is_shared()
    }

    fn sync(&self, data_only: bool) -> Result<()> {
        self.recorded(self.file.sync(data_only))
    }
}
