//! An open lower file.

use std::io::{ErrorKind, Result};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use rustix::fs::{self, FallocateFlags, Mode, SeekFrom};
use rustix::io::{Errno, pread, pwrite};
use rustix::process::{Resource, getrlimit};

use crate::errno::retry;
use crate::page_cache::{self, Readahead, drop_behind, read_direct, write_direct};
use crate::{LowerFile, Region, Settle, Widening, storage};

/// An open file. Reads and writes need a regular one, but an `O_PATH` descriptor serves for the rest.
pub struct File {
    fd: Arc<OwnedFd>,
    widening: Widening,
    readahead: Readahead,
    is_stacked: OnceLock<bool>,
    is_shared: bool,
    settles: bool,
    is_remote: bool,
    is_image: bool,
    /// This process's `ulimit -f`, as it was at the first write.
    size_limit: OnceLock<Option<u64>>,
}

impl File {
    /// Takes over a descriptor.
    pub fn new(fd: impl Into<Arc<OwnedFd>>, widening: Widening) -> Self {
        Self {
            fd: fd.into(),
            widening,
            readahead: Readahead::default(),
            is_stacked: OnceLock::new(),
            is_shared: false,
            settles: true,
            is_remote: false,
            is_image: false,
            size_limit: OnceLock::new(),
        }
    }

    /// The same for shared mode. Asking what kind of storage a remote file is on would take a round trip.
    pub fn shared(fd: OwnedFd, is_remote: bool) -> Self {
        let is_stacked = if is_remote { false.into() } else { OnceLock::new() };
        Self { is_stacked, is_shared: true, is_remote, ..Self::new(fd, Widening::Always) }
    }

    /// Whether it is open in shared mode on network or FUSE storage.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// The same file, but it does not wait for writeback before a page is changed. That suits one with no synced bytes.
    pub fn without_settling(self) -> Self {
        Self { settles: false, ..self }
    }

    /// The same file, as a disk image if `is_image`. Its large writes then bypass the cache, and a sync leaves its times
    /// for later, which saves a commit of the lower journal.
    pub fn as_image(self, is_image: bool) -> Self {
        Self { is_image, ..self }
    }

    /// Which calls on it may widen its mode.
    pub fn widening(&self) -> Widening {
        self.widening
    }

    /// Fills all of `buffer`, or fails with `UnexpectedEof`.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let len = self.read_at(buffer, offset)?;
        if len == buffer.len() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Fills `buffer` as far as the file goes, and tells the page cache nothing.
    pub(crate) fn read_without_advice(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let read = || pread(self, &mut buffer[done..], offset + done as u64);
            match self.widening.read(self.as_fd(), Mode::RUSR, read)? {
                0 => break,
                len => done += len,
            }
        }
        Ok(done)
    }

    /// One `pread`, which may be short and has no effect on readahead.
    pub fn read_once(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        Ok(retry(|| pread(self, &mut *buffer, offset))?)
    }

    /// The descriptor, for those who keep it beyond this file.
    pub fn shared_fd(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.fd)
    }

    /// Whether its pages belong to a file on another file system, where `sync_file_range` and `cachestat` do not see them.
    fn is_stacked(&self) -> bool {
        *self.is_stacked.get_or_init(|| storage::is_stacked(self.as_fd()).unwrap_or(true))
    }

    /// Some servers check the mode at every call, whoever asks and however the file was opened. And the kernel may read
    /// the rest of a page that is written in part.
    fn change<T>(&self, call: impl FnMut() -> rustix::io::Result<T>) -> Result<T> {
        Ok(self.widening.write(self.as_fd(), Mode::RUSR | Mode::WUSR, call)?)
    }

    fn fallocate(&self, flags: FallocateFlags, range: Range<u64>) -> Result<()> {
        self.change(|| {
            fs::fallocate(self, flags | FallocateFlags::KEEP_SIZE, range.start, range.end - range.start)
        })
    }

    /// The kernel would cut a write at this process's `ulimit -f`, leaving a part of it done.
    fn check_size_limit(&self, end: u64) -> Result<()> {
        let limit = self.size_limit.get_or_init(|| getrlimit(Resource::Fsize).current);
        if limit.is_some_and(|limit| end > limit) { Err(Errno::FBIG.into()) } else { Ok(()) }
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl LowerFile for File {
    fn size(&self) -> Result<u64> {
        Ok(retry(|| fs::fstat(self))?.st_size as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.readahead.before_read(self.as_fd(), buffer.len());
        let direct = read_direct(self.as_fd(), buffer, offset, self.widening);
        let done = direct + self.read_without_advice(&mut buffer[direct..], offset + direct as u64)?;
        drop_behind(self.as_fd(), offset, done);
        Ok(done)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        self.check_size_limit(offset.saturating_add(data.len() as u64))?;
        let mut done =
            if self.is_image { write_direct(self.as_fd(), data, offset, self.widening) } else { 0 };
        while done < data.len() {
            match self.change(|| pwrite(self, &data[done..], offset + done as u64))? {
                0 => return Err(Errno::IO.into()),
                len => done += len,
            }
        }
        drop_behind(self.as_fd(), offset, done);
        Ok(())
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.change(|| fs::ftruncate(self, size))
    }

    fn reserve(&self, range: Range<u64>) -> Result<()> {
        self.fallocate(FallocateFlags::empty(), range)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.fallocate(FallocateFlags::PUNCH_HOLE, range)
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let target = match region {
            Region::Data => SeekFrom::Data(offset),
            Region::Hole => SeekFrom::Hole(offset),
        };
        match retry(|| fs::seek(self, target)) {
            Err(Errno::NXIO) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    fn settle(&self, range: Range<u64>, how: Settle) -> Result<()> {
        // To the kernel, a length of zero means the rest of the file.
        if range.is_empty() || !self.settles {
            return Ok(());
        }
        if how == Settle::Flush && self.is_stacked() {
            return self.sync(true);
        }
        Ok(retry(|| page_cache::settle(self.as_fd(), range.clone(), how))?)
    }

    fn is_dirty(&self, range: Range<u64>) -> Option<bool> {
        if !self.settles {
            return None;
        }
        let pages = page_cache::cachestat(self.as_fd(), range).ok()?;
        if pages.dirty > 0 { Some(true) } else { (!self.is_stacked()).then_some(false) }
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }

    fn sync(&self, data_only: bool) -> Result<()> {
        Ok(retry(|| if data_only || self.is_image { fs::fdatasync(self) } else { fs::fsync(self) })?)
    }
}
