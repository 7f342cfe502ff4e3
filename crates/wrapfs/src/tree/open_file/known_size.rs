//! A lower file that need not be asked for its size.

use std::io::Result;
use std::ops::Range;

use rustix::io::Errno;

use crate::{LowerFile, Region, Settle};

/// It serves for one read, of a file whose status has just been taken and that nothing can change through the view.
pub(crate) struct KnownSize<'a> {
    pub(crate) file: &'a dyn LowerFile,
    pub(crate) size: u64,
}

impl LowerFile for KnownSize<'_> {
    fn size(&self) -> Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        self.file.find_region(region, offset)
    }

    fn write_at(&self, _: &[u8], _: u64) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn set_size(&self, _: u64) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn reserve(&self, _: Range<u64>) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn punch_hole(&self, _: Range<u64>) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn settle(&self, range: Range<u64>, how: Settle) -> Result<()> {
        self.file.settle(range, how)
    }

    fn sync(&self, data_only: bool) -> Result<()> {
        self.file.sync(data_only)
    }
}
