//! An open file, and its status.

use std::fs;
use std::io::Result;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FileType, Stat, Timespec, fstat, stat};
use rustix::io::pread;

use super::read_only;
use crate::{LowerFile, Region, Settle};

/// An open file or folder.
#[derive(Clone, Debug)]
pub struct File(Arc<fs::File>);

/// What a browser says about a file or folder.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Status {
    pub identity: u64,
    pub kind: FileType,
    pub size: u64,
    pub modified: Timespec,
}

impl Status {
    /// The status of an open file or folder.
    pub fn of(file: &impl AsRef<File>) -> Result<Self> {
        Ok(Self::convert(fstat(&file.as_ref().0)?))
    }

    /// The same, since nothing is cached.
    pub fn fresh(file: &File) -> Result<Self> {
        Self::of(file)
    }

    pub(super) fn at(path: &Path) -> Result<Self> {
        Ok(Self::convert(stat(path)?))
    }

    fn convert(raw: Stat) -> Self {
        Self {
            identity: raw.st_ino,
            kind: FileType::from_raw_mode(raw.st_mode),
            size: raw.st_size as u64,
            modified: Timespec { tv_sec: raw.st_mtim.tv_sec, tv_nsec: raw.st_mtim.tv_nsec },
        }
    }
}

/// Up to `limit + 1` bytes of `path`, or `None` if it is not a regular file.
pub(super) fn read_small(path: &Path, limit: usize) -> Result<Option<Vec<u8>>> {
    let status = Status::at(path)?;
    if !status.kind.is_file() {
        return Ok(None);
    }
    let mut bytes = vec![0; status.size.min(limit as u64 + 1) as usize];
    File::open(path)?.read_exact_at(&mut bytes, 0).map(|()| Some(bytes))
}

impl File {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self(fs::File::open(path)?.into()))
    }

    /// The same file, since nothing is ever written back.
    pub fn without_settling(self) -> Self {
        self
    }

    /// Fills all of `buffer`, or fails with `UnexpectedEof`.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let len = self.read_at(buffer, offset)?;
        if len == buffer.len() { Ok(()) } else { Err(std::io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl AsRef<Self> for File {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl LowerFile for File {
    fn size(&self) -> Result<u64> {
        Ok(Status::of(self)?.size)
    }

    /// The page answers a read in full, unless the file ends.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        Ok(pread(&self.0, buffer, offset)?)
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let size = self.size()?;
        Ok((offset < size).then_some(if region == Region::Data { offset } else { size }))
    }

    fn write_at(&self, _: &[u8], _: u64) -> Result<()> {
        read_only()
    }

    fn set_size(&self, _: u64) -> Result<()> {
        read_only()
    }

    fn reserve(&self, _: Range<u64>) -> Result<()> {
        read_only()
    }

    fn punch_hole(&self, _: Range<u64>) -> Result<()> {
        read_only()
    }

    fn settle(&self, _: Range<u64>, _: Settle) -> Result<()> {
        read_only()
    }

    fn sync(&self, _: bool) -> Result<()> {
        read_only()
    }
}
