//! A lower file that records its calls and fails on demand, and a lower folder. Both are in memory.

use std::collections::BTreeMap;
use std::io::Result;
use std::ops::Range;

use cryptfs_layers::Native;
use parking_lot::Mutex;
use rustix::io::Errno;
use wrapfs::{Durability, Layer, LowerFile, LowerFolder, Region, Settle, StoredName};

pub const PAGE: usize = 4096;
pub const PAYLOAD: usize = 4048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Write(Range<usize>),
    SetSize(usize),
    Settle(Range<usize>, Settle),
    Sync,
}

#[derive(Default)]
pub struct FaultyFile {
    pub bytes: Mutex<Vec<u8>>,
    pub calls: Mutex<Vec<Call>>,
    /// Writes stop here with ENOSPC.
    pub full_at: Mutex<Option<usize>>,
    /// One write stops here with EIO.
    pub fails_once_at: Mutex<Option<usize>>,
    /// Reads that touch this fail with EIO.
    pub unreadable: Mutex<Range<usize>>,
}

/// A file as the layer shows it, from one opening to the next.
pub struct ClearFile<'a> {
    pub layer: &'a Native,
    pub state: <Native as Layer>::File,
    pub below: &'a FaultyFile,
}

impl FaultyFile {
    pub fn holding(layer: &Native, data: &[u8]) -> Self {
        let file = Self::default();
        file.open(layer).write(data, 0).unwrap();
        file.take_calls();
        file
    }

    pub fn open<'a>(&'a self, layer: &'a Native) -> ClearFile<'a> {
        ClearFile { layer, state: Default::default(), below: self }
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock())
    }

    pub fn page(&self, index: usize) -> Vec<u8> {
        self.bytes.lock()[index * PAGE..][..PAGE].to_vec()
    }

    pub fn set_page(&self, index: usize, page: &[u8]) {
        self.bytes.lock()[index * PAGE..][..PAGE].copy_from_slice(page);
    }
}

impl ClearFile<'_> {
    pub fn size(&self) -> usize {
        self.layer.clear_size(self.below.size().unwrap()) as usize
    }

    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut buffer = vec![0xaa; range.len()];
        let len = self.layer.read(&self.state, self.below, &mut buffer, range.start as u64)?;
        buffer.truncate(len);
        Ok(buffer)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        self.read(0..self.size() + 1)
    }

    pub fn write(&self, data: &[u8], offset: usize) -> Result<()> {
        self.layer.write(&self.state, self.below, data, offset as u64)
    }

    pub fn set_size(&self, size: usize) -> Result<()> {
        self.layer.set_size(&self.state, self.below, size as u64)
    }

    pub fn sync(&self) {
        self.layer.sync(&self.state, self.below, false).unwrap();
    }
}

impl LowerFile for FaultyFile {
    fn size(&self) -> Result<u64> {
        Ok(self.bytes.lock().len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let (offset, bad) = (offset as usize, self.unreadable.lock().clone());
        if offset < bad.end && bad.start < offset + buffer.len() {
            return Err(Errno::IO.into());
        }
        let bytes = self.bytes.lock();
        let bytes = bytes.get(offset..).unwrap_or_default();
        let len = bytes.len().min(buffer.len());
        buffer[..len].copy_from_slice(&bytes[..len]);
        Ok(len)
    }

    /// Half a page at a time, since a real file lets a reader see part of a write.
    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        let offset = offset as usize;
        self.calls.lock().push(Call::Write(offset..offset + data.len()));
        for (piece, at) in data.chunks(PAGE / 2).zip((offset..).step_by(PAGE / 2)) {
            if self.full_at.lock().is_some_and(|full| at >= full) {
                return Err(Errno::NOSPC.into());
            }
            if self.fails_once_at.lock().take_if(|failing| at >= *failing).is_some() {
                return Err(Errno::IO.into());
            }
            self.bytes.lock()[at..][..piece.len()].copy_from_slice(piece);
            std::thread::yield_now();
        }
        Ok(())
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.calls.lock().push(Call::SetSize(size as usize));
        self.bytes.lock().resize(size as usize, 0);
        Ok(())
    }

    fn reserve(&self, _: Range<u64>) -> Result<()> {
        Ok(())
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.bytes.lock()[range.start as usize..range.end as usize].fill(0);
        Ok(())
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        let size = self.size()?;
        Ok((offset < size).then_some(if region == Region::Data { offset } else { size }))
    }

    fn settle(&self, range: Range<u64>, how: Settle) -> Result<()> {
        self.calls.lock().push(Call::Settle(range.start as usize..range.end as usize, how));
        Ok(())
    }

    fn sync(&self, _: bool) -> Result<()> {
        self.calls.lock().push(Call::Sync);
        Ok(())
    }
}

#[derive(Default)]
pub struct MemoryFolder {
    pub name: Option<StoredName>,
    pub entries: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
    pub listings: Mutex<usize>,
}

impl LowerFolder for MemoryFolder {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.name.clone()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        *self.listings.lock() += 1;
        let names: Vec<_> = self.entries.lock().keys().cloned().collect();
        names.into_iter().try_for_each(|name| visit(&StoredName::new(name)?))
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.entries.lock().contains_key(name.as_bytes()))
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.entries.lock().get(name.as_bytes()).filter(|contents| contents.len() <= limit).cloned())
    }

    fn write_side_file(&self, name: &StoredName, contents: &[u8], _: Durability) -> Result<()> {
        self.entries.lock().insert(name.as_bytes().to_vec(), contents.to_vec());
        Ok(())
    }

    fn remove_side_file(&self, name: &StoredName, _: Durability) -> Result<()> {
        self.entries.lock().remove(name.as_bytes());
        Ok(())
    }
}

/// Seeded bytes, none of them zero.
pub fn noise(len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.u8(1..)).collect()
}
