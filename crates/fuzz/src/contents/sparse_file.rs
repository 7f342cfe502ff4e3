//! A lower file in memory that can be as large and as sparse as a real one.

use std::collections::BTreeMap;
use std::io::Result;
use std::ops::Range;

use cryptfs_format::page::{PAGE_LEN, Page};
use parking_lot::Mutex;
use rustix::io::Errno;
use wrapfs::{LowerFile, Region, Settle};

const PAGE: u64 = PAGE_LEN as u64;

#[derive(Default)]
pub struct SparseFile {
    size: Mutex<u64>,
    /// The allocated pages by index, with zeros past the file's end.
    pub pages: Mutex<BTreeMap<u64, Box<Page>>>,
}

impl LowerFile for SparseFile {
    fn size(&self) -> Result<u64> {
        Ok(*self.size.lock())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        assert_eq!(offset % PAGE, 0);
        let len = self.size()?.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (part, index) in buffer[..len].chunks_mut(PAGE_LEN).zip(offset / PAGE..) {
            let pages = self.pages.lock();
            part.copy_from_slice(&pages.get(&index).map_or(&[0; PAGE_LEN], |page| page)[..part.len()]);
        }
        Ok(len)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        assert_eq!(offset % PAGE, 0);
        assert!(offset + data.len() as u64 <= self.size()?, "a page is written before the size covers it");
        for (part, index) in data.chunks(PAGE_LEN).zip(offset / PAGE..) {
            let mut pages = self.pages.lock();
            pages.entry(index).or_insert_with(|| Box::new([0; PAGE_LEN]))[..part.len()].copy_from_slice(part);
        }
        Ok(())
    }

    fn set_size(&self, size: u64) -> Result<()> {
        i64::try_from(size).map_err(|_| Errno::INVAL)?;
        *self.size.lock() = size;
        let mut pages = self.pages.lock();
        pages.retain(|&index, _| index < size.div_ceil(PAGE));
        if let Some(tail) = pages.get_mut(&(size / PAGE)) {
            tail[(size % PAGE) as usize..].fill(0);
        }
        Ok(())
    }

    fn reserve(&self, _: Range<u64>) -> Result<()> {
        Ok(())
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        assert_eq!((range.start % PAGE, range.end % PAGE), (0, 0));
        self.pages.lock().retain(|index, _| !range.contains(&(index * PAGE)));
        Ok(())
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let (size, pages) = (self.size()?, self.pages.lock());
        let index = match region {
            Region::Data => pages.range(offset / PAGE..).next().map(|(&index, _)| index),
            Region::Hole => (offset / PAGE..).find(|index| !pages.contains_key(index)),
        };
        Ok(index.filter(|_| offset < size).map(|index| (index * PAGE).clamp(offset, size)))
    }

    fn settle(&self, _: Range<u64>, _: Settle) -> Result<()> {
        Ok(())
    }

    fn sync(&self, _: bool) -> Result<()> {
        Ok(())
    }
}
