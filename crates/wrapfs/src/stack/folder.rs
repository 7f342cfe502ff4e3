//! A folder as the bottom layer of a stack shows it to the top one.

use std::ffi::OsString;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;

use lowerfs::MAX_NAME_LEN;
use rustix::io::Errno;

use super::side_file::SideFileBuffer;
use crate::layer::read_fully;
use crate::{Durability, Layer, LowerFolder, StoredName};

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
        let (file, mut contents) = (SideFileBuffer::new(bytes), vec![0; size as usize]);
        let len = read_fully(self.layer, &L::File::default(), &file, &mut contents, 0)?;
        contents.truncate(len);
        Ok(Some((file, contents)))
    }

    /// The bytes to store for `contents`. A file that already has them keeps its bytes, since the layer may give others each time.
    fn stored_form(&self, stored: &StoredName, contents: &[u8]) -> Result<Vec<u8>> {
        if let Ok(Some((file, old))) = self.load(stored, contents.len())
            && old == contents
        {
            return Ok(file.into_bytes());
        }
        let file = SideFileBuffer::new(Vec::new());
        if !contents.is_empty() {
            self.layer.write(&L::File::default(), &file, contents, 0)?;
        }
        Ok(file.into_bytes())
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
