//! A folder and its side files, as the bottom layer of a stack shows them to the top one.

use std::ffi::OsString;
use std::io::Result;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use lowerfs::MAX_NAME_LEN;
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::layer::read_fully;
use crate::{Durability, Layer, LowerFile, LowerFolder, Region, Settle, StoredName};

pub(super) struct MiddleFolder<'a, L: Layer> {
    pub(super) layer: &'a L,
    pub(super) state: &'a L::Folder,
    pub(super) below: &'a dyn LowerFolder,
}

/// `None` for a name that a mount would hide.
pub(super) fn as_stored(name: OsString) -> Option<StoredName> {
    StoredName::new(name.into_vec()).ok().filter(|name| name.as_bytes().len() <= MAX_NAME_LEN)
}

/// How large a side file of `len` bytes may be once it is stored.
fn stored_limit(len: usize) -> usize {
    len.saturating_mul(2).saturating_add(64 << 10)
}

impl<L: Layer> MiddleFolder<'_, L> {
    pub(super) fn stored_name(&self, name: &StoredName) -> Result<StoredName> {
        if name.as_bytes().len() > MAX_NAME_LEN {
            return Err(Errno::NAMETOOLONG.into());
        }
        self.layer.stored_name(self.state, self.below, name.as_os_str())
    }

    pub(super) fn name_of(&self, stored: &StoredName) -> Result<Option<StoredName>> {
        Ok(self.layer.clear_name(self.state, self.below, stored)?.and_then(as_stored))
    }

    /// A side file as it is stored, and its contents.
    fn load(&self, stored: &StoredName, limit: usize) -> Result<Option<(SideFileBuffer, Vec<u8>)>> {
        let Some(bytes) = self.below.read_side_file(stored, stored_limit(limit))? else { return Ok(None) };
        let size = self.layer.clear_size(bytes.len() as u64);
        if size > limit as u64 {
            return Ok(None);
        }
        let (file, mut contents) = (SideFileBuffer(bytes.into()), vec![0; size as usize]);
        let len = read_fully(self.layer, &L::File::default(), &file, &mut contents, 0)?;
        contents.truncate(len);
        Ok(Some((file, contents)))
    }

    /// The bytes to store for `contents`. A file that already has them keeps its bytes, since the layer may give others each time.
    fn stored_form(&self, stored: &StoredName, contents: &[u8]) -> Result<Vec<u8>> {
        if let Ok(Some((file, old))) = self.load(stored, contents.len())
            && old == contents
        {
            return Ok(file.0.into_inner());
        }
        let file = SideFileBuffer(Mutex::default());
        if !contents.is_empty() {
            self.layer.write(&L::File::default(), &file, contents, 0)?;
        }
        Ok(file.0.into_inner())
    }
}

impl<L: Layer> LowerFolder for MiddleFolder<'_, L> {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.below.name_on_disk()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        self.below.for_each(&mut |stored| self.name_of(stored)?.map_or(Ok(()), |name| visit(&name)))
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        self.below.contains(&self.stored_name(name)?)
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.load(&self.stored_name(name)?, limit)?.map(|(_, contents)| contents))
    }

    fn write_side_file(&self, name: &StoredName, contents: &[u8], durability: Durability) -> Result<()> {
        let stored = self.stored_name(name)?;
        let bytes = self.stored_form(&stored, contents)?;
        if bytes.len() > stored_limit(contents.len()) {
            return Err(Errno::FBIG.into());
        }
        self.layer.before_create(self.state, self.below, name.as_os_str(), &stored)?;
        self.below.write_side_file(&stored, &bytes, durability)
    }

    fn remove_side_file(&self, name: &StoredName, durability: Durability) -> Result<()> {
        let stored = self.stored_name(name)?;
        self.below.remove_side_file(&stored, durability)?;
        self.layer.after_remove(self.state, self.below, &stored).map(drop)
    }
}

/// A small file in memory, in which the bottom layer stores a side file of the top one.
struct SideFileBuffer(Mutex<Vec<u8>>);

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
