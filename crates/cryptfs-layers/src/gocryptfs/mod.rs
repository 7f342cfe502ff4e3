//! The layer that stores format 2 of gocryptfs.

mod contents;
mod names;
mod plain_names;
mod probe;

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::attribute::{AttributeCipher, STORED_PREFIX};
use cryptfs_format::gocryptfs::block::BlockCipher;
use cryptfs_format::gocryptfs::link::LinkCipher;
use cryptfs_format::gocryptfs::name::NameCipher;
use cryptfs_format::gocryptfs::{self as format, Key};
use cryptfs_format::size::Stored;
use lowerfs::ffi::{OsStrExt, OsStringExt};
use rustix::io::Errno;
use wrapfs::{Layer, LowerFile, LowerFolder, Region, StoredName};

use self::contents::{Contents, FileState};
use self::names::{FolderState, GocryptfsNames};
use self::probe::GocryptfsProbe;
use crate::damage;
use crate::probe::{ContentProbe, Ownership, THOROUGH};
use crate::resolver::{NameResolver, Resolved};

/// A volume of gocryptfs under its key.
///
/// Blocks straddle the disk's pages in this format, so a power cut can cost synced bytes that lie
/// beside a write, as it can under gocryptfs.
pub struct Gocryptfs {
    blocks: BlockCipher,
    names: NameCipher,
    naming: format::Names,
    links: LinkCipher,
    attributes: AttributeCipher,
}

impl Gocryptfs {
    /// The layer for the volume with this key.
    pub fn new(key: &Key) -> Self {
        Self {
            blocks: BlockCipher::new(key),
            names: NameCipher::new(key),
            naming: key.settings.names,
            links: LinkCipher::new(key),
            attributes: AttributeCipher::new(key),
        }
    }

    /// `None` where names are plain.
    fn names<'a>(&'a self, state: &'a FolderState, below: &'a dyn LowerFolder) -> Option<GocryptfsNames<'a>> {
        let format::Names::Encrypted { folder_ivs, .. } = self.naming else { return None };
        Some(GocryptfsNames {
            cipher: &self.names,
            blocks: &self.blocks,
            links: &self.links,
            folder_ivs,
            state,
            below,
        })
    }

    fn contents<'a>(&'a self, state: &'a FileState, below: &'a dyn LowerFile) -> Contents<'a> {
        Contents { blocks: &self.blocks, layout: self.blocks.cipher(), state, below }
    }
}

impl NameResolver for Gocryptfs {
    fn resolve(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Resolved> {
        match self.names(folder, below) {
            Some(names) => names.resolve(stored),
            None => Ok(plain_names::resolve(below, stored)),
        }
    }

    fn side_file(&self, stored: &StoredName) -> Option<StoredName> {
        names::side_file(stored).ok()?.filter(|_| self.naming != format::Names::Plain)
    }

    fn holds_own_data(&self, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        Ok(GocryptfsProbe::new(&self.blocks, &self.links, THOROUGH).entry(below, stored)? == Ownership::Ours)
    }

    fn trim_cache(&self, folder: &FolderState) {
        folder.trim();
    }
}

impl Layer for Gocryptfs {
    type Folder = FolderState;
    type File = FileState;

    fn stored_name(&self, folder: &FolderState, below: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        match self.names(folder, below) {
            Some(names) => names.stored(name.as_bytes()),
            None => plain_names::stored(below, name.as_bytes()),
        }
    }

    fn clear_name(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Option<OsString>> {
        Ok(self.resolve(folder, below, stored)?.shown())
    }

    fn changed_outside(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        Ok(match self.names(folder, below) {
            Some(names) => names.affected_by(stored)?.into_iter().map(OsString::from_vec).collect(),
            None => Vec::from_iter(plain_names::resolve(below, stored).shown()),
        })
    }

    fn before_create(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        name: &OsStr,
        stored: &StoredName,
    ) -> Result<()> {
        self.names(folder, below).map_or(Ok(()), |names| names.prepare(name.as_bytes(), stored))
    }

    fn after_remove(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        self.names(folder, below).map_or(Ok(()), |names| names.removed(stored))?;
        Ok(Vec::new())
    }

    fn furnish_folder(&self, folder: &FolderState, below: &dyn LowerFolder) -> Result<()> {
        self.names(folder, below).map_or(Ok(()), |names| names.furnish())
    }

    fn is_litter(&self, folder: &FolderState, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        Ok(self.names(folder, below).is_some() && format::name::goes_with_its_folder(stored.as_bytes()))
    }

    fn stored_target(&self, target: &[u8]) -> Result<Vec<u8>> {
        Ok(self.links.seal(target))
    }

    fn clear_target(&self, stored: &[u8]) -> Result<Vec<u8>> {
        self.links.open(stored).map_err(|_| damage("the link's target does not authenticate"))
    }

    fn clear_target_len(&self, stored_len: u64) -> u64 {
        self.links.clear_len(stored_len)
    }

    fn stored_attribute_name(&self, name: &[u8]) -> Result<Vec<u8>> {
        Ok(self.attributes.stored_name(name).ok_or(Errno::RANGE)?.into_bytes())
    }

    fn clear_attribute_name(
        &self,
        stored: &[u8],
        _: &dyn Fn() -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        let name = self.attributes.open_name(stored).ok();
        if name.is_none() && stored.starts_with(STORED_PREFIX.as_bytes()) {
            tracing::error!("an attribute is hidden, as its name does not decrypt");
        }
        // Some releases encrypted ACLs. Those would be listed, yet a read of that name passes through.
        Ok(name.filter(|name| !name.starts_with(b"system.")))
    }

    fn stored_attribute_value(&self, _: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        Ok(self.attributes.seal_value(value))
    }

    fn clear_attribute_value(&self, _: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        self.attributes.open_value(stored).map_err(|_| damage("an attribute does not authenticate"))
    }

    fn clear_size(&self, stored_size: u64) -> u64 {
        self.blocks.cipher().clear_size(Stored(stored_size))
    }

    fn read(&self, file: &FileState, below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.contents(file, below).read(buffer, offset)
    }

    fn write(&self, file: &FileState, below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        self.contents(file, below).write(data, offset)
    }

    fn writes_in_parallel(&self) -> bool {
        true
    }

    fn set_size(&self, file: &FileState, below: &dyn LowerFile, size: u64) -> Result<()> {
        self.contents(file, below).set_size(size)
    }

    fn reserve(&self, file: &FileState, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        self.contents(file, below).reserve(range)
    }

    fn punch_hole(&self, file: &FileState, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        self.contents(file, below).punch_hole(range)
    }

    fn find_region(
        &self,
        file: &FileState,
        below: &dyn LowerFile,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        self.contents(file, below).find_region(region, offset)
    }
}
