//! A lower file in memory that can be as large and as sparse as a real one.

use std::collections::BTreeMap;
use std::io::Result;
use std::ops::Range;

use cryptfs_format::page::{PAGE_LEN, Page};
use parking_lot::Mutex;
use rustix::io::Errno;
use wrapfs::{LowerFile, Region, Settle};

const PAGE: u64 = PAGE_LEN as u64;

/// By default it checks the native layer's rule: calls begin at a page, and a write stays within the size.
#[derive(Default)]
pub struct SparseFile {
    allows_any_range: bool,
    pub writes: Mutex<usize>,
    size: Mutex<u64>,
    /// The allocated pages by index, with zeros past the file's end.
    pub pages: Mutex<BTreeMap<u64, Box<Page>>>,
}

impl SparseFile {
    /// A file with these bytes, for a layer that reads and writes at any offset.
    pub fn unaligned(bytes: &[u8]) -> Self {
        let file = Self { allows_any_range: true, ..Self::default() };
        file.store(bytes, 0);
        file
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; *self.size.lock() as usize];
        self.read_at(&mut bytes, 0).unwrap();
        bytes
    }

    fn store(&self, data: &[u8], offset: u64) {
        let (mut size, mut pages) = (self.size.lock(), self.pages.lock());
        *size = (*size).max(offset + data.len() as u64);
        for (index, in_page, in_data) in pieces(offset, data.len()) {
            pages.entry(index).or_insert_with(|| Box::new([0; PAGE_LEN]))[in_page]
                .copy_from_slice(&data[in_data]);
        }
    }
}

/// Cuts `len` bytes at `offset` into pages: each index, with the range in that page and the range among the bytes.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let skipped = (offset % PAGE) as usize;
    (0..skipped + len).step_by(PAGE_LEN).zip(offset / PAGE..).map(move |(page, index)| {
        let (start, end) = (page.max(skipped), (page + PAGE_LEN).min(skipped + len));
        (index, start - page..end - page, start - skipped..end - skipped)
    })
}

impl LowerFile for SparseFile {
    fn size(&self) -> Result<u64> {
        Ok(*self.size.lock())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        assert!(self.allows_any_range || offset.is_multiple_of(PAGE));
        let len = self.size()?.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let pages = self.pages.lock();
        for (index, in_page, in_buffer) in pieces(offset, len) {
            buffer[in_buffer]
                .copy_from_slice(&pages.get(&index).map_or(&[0; PAGE_LEN], |page| page)[in_page]);
        }
        Ok(len)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        if !self.allows_any_range {
            assert_eq!(offset % PAGE, 0);
            assert!(
                offset + data.len() as u64 <= self.size()?,
                "a page is written before the size covers it"
            );
        }
        *self.writes.lock() += 1;
        self.store(data, offset);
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
