//! A small file in memory, in which the bottom layer of a stack stores a side file of the top one.

use std::io::Result;
use std::ops::Range;

use parking_lot::Mutex;

use crate::{LowerFile, Region, Settle};

pub(super) struct SideFileBuffer(Mutex<Vec<u8>>);

impl SideFileBuffer {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self(Mutex::new(bytes))
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.0.into_inner()
    }
}

/// The part of `range` that `bytes` has.
fn within(bytes: &mut [u8], range: Range<u64>) -> &mut [u8] {
    let end = range.end.min(bytes.len() as u64);
    &mut bytes[range.start.min(end) as usize..end as usize]
}

impl LowerFile for SideFileBuffer {
    fn size(&self) -> Result<u64> {
        Ok(self.0.lock().len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut bytes = self.0.lock();
        let part = within(&mut bytes, offset..offset.saturating_add(buffer.len() as u64));
        buffer[..part.len()].copy_from_slice(part);
        Ok(part.len())
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        let (mut bytes, end) = (self.0.lock(), offset as usize + data.len());
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        bytes[offset as usize..end].copy_from_slice(data);
        Ok(())
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.0.lock().resize(size as usize, 0);
        Ok(())
    }

    fn reserve(&self, _: Range<u64>) -> Result<()> {
        Ok(())
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        within(&mut self.0.lock(), range).fill(0);
        Ok(())
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let size = self.size()?;
        Ok((offset < size).then_some(if region == Region::Data { offset } else { size }))
    }

    fn settle(&self, _: Range<u64>, _: Settle) -> Result<()> {
        Ok(())
    }

    fn sync(&self, _: bool) -> Result<()> {
        Ok(())
    }
}
