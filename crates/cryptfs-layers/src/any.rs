//! A layer that is chosen while the program runs: by a daemon, or for copying from any kind of tree to any other.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::block::BLOCK_LEN;
use cryptfs_format::page::PAYLOAD_LEN;
use wrapfs::{Layer, LowerFile, LowerFolder, Region, StoredName};

use crate::gocryptfs::Gocryptfs;
use crate::native::Native;
use crate::resolver::{Resolved, Resolver};

/// How a tree is stored.
pub enum AnyLayer {
    /// As it is.
    Clear,
    /// In Cryptfs's own format.
    Native(Box<Native>),
    /// In that of gocryptfs.
    Gocryptfs(Box<Gocryptfs>),
}

struct Clear;

impl Layer for Clear {
    type Folder = ();
    type File = ();
}

impl Resolver for Clear {
    fn resolve(&self, (): &(), _: &dyn LowerFolder, stored: &StoredName) -> Result<Resolved> {
        Ok(Resolved::Entry(stored.as_os_str().into()))
    }

    fn side_file(&self, _: &StoredName) -> Option<StoredName> {
        None
    }

    fn holds_own_data(&self, _: &dyn LowerFolder, _: &StoredName) -> Result<bool> {
        Ok(false)
    }

    fn trim_cache(&self, (): &()) {}
}

/// Makes one call on whichever layer it is, with that layer's half of the state.
macro_rules! each {
    ($any:expr, |$layer:ident| $call:expr) => {
        each!($any, &((), ()), |$layer, _state| $call)
    };
    ($any:expr, $both:expr, |$layer:ident, $state:ident| $call:expr) => {
        match ($any, $both) {
            (AnyLayer::Native($layer), ($state, _)) => $call,
            (AnyLayer::Gocryptfs($layer), (_, $state)) => $call,
            (AnyLayer::Clear, _) => {
                let ($layer, $state) = (Clear, &());
                $call
            }
        }
    };
}

impl AnyLayer {
    /// How many clear bytes are lost together when one of them is damaged.
    pub fn unit(&self) -> u64 {
        match self {
            Self::Native(_) => PAYLOAD_LEN as u64,
            Self::Clear | Self::Gocryptfs(_) => BLOCK_LEN as u64,
        }
    }

    /// Fails if the format can tell that a file of `size` clear bytes was cut short or lengthened.
    pub fn check_ending(&self, file: &<Self as Layer>::File, below: &dyn LowerFile, size: u64) -> Result<()> {
        match self {
            Self::Native(layer) => layer.check_ending(&file.0, below, size),
            Self::Clear | Self::Gocryptfs(_) => Ok(()),
        }
    }
}

impl Resolver for AnyLayer {
    fn resolve(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Resolved> {
        each!(self, folder, |layer, folder| layer.resolve(folder, below, stored))
    }

    fn side_file(&self, stored: &StoredName) -> Option<StoredName> {
        each!(self, |layer| layer.side_file(stored))
    }

    fn holds_own_data(&self, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        each!(self, |layer| layer.holds_own_data(below, stored))
    }

    fn trim_cache(&self, folder: &Self::Folder) {
        each!(self, folder, |layer, folder| layer.trim_cache(folder));
    }
}

impl Layer for AnyLayer {
    type Folder = (<Native as Layer>::Folder, <Gocryptfs as Layer>::Folder);
    type File = (<Native as Layer>::File, <Gocryptfs as Layer>::File);

    fn stored_name(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        name: &OsStr,
    ) -> Result<StoredName> {
        each!(self, folder, |layer, folder| layer.stored_name(folder, below, name))
    }

    fn clear_name(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Option<OsString>> {
        each!(self, folder, |layer, folder| layer.clear_name(folder, below, stored))
    }

    fn changed_outside(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        each!(self, folder, |layer, folder| layer.changed_outside(folder, below, stored))
    }

    fn before_create(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        name: &OsStr,
        stored: &StoredName,
    ) -> Result<()> {
        each!(self, folder, |layer, folder| layer.before_create(folder, below, name, stored))
    }

    fn after_remove(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        each!(self, folder, |layer, folder| layer.after_remove(folder, below, stored))
    }

    fn furnish_folder(&self, folder: &Self::Folder, below: &dyn LowerFolder) -> Result<()> {
        each!(self, folder, |layer, folder| layer.furnish_folder(folder, below))
    }

    fn is_litter(&self, folder: &Self::Folder, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        each!(self, folder, |layer, folder| layer.is_litter(folder, below, stored))
    }

    fn stored_target(&self, target: &[u8]) -> Result<Vec<u8>> {
        each!(self, |layer| layer.stored_target(target))
    }

    fn clear_target(&self, stored: &[u8]) -> Result<Vec<u8>> {
        each!(self, |layer| layer.clear_target(stored))
    }

    fn clear_target_len(&self, stored_len: u64) -> u64 {
        each!(self, |layer| layer.clear_target_len(stored_len))
    }

    fn stored_attribute_name(&self, name: &[u8]) -> Result<Vec<u8>> {
        each!(self, |layer| layer.stored_attribute_name(name))
    }

    fn clear_attribute_name(
        &self,
        stored: &[u8],
        value: &dyn Fn() -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        each!(self, |layer| layer.clear_attribute_name(stored, value))
    }

    fn stored_attribute_value(&self, name: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        each!(self, |layer| layer.stored_attribute_value(name, value))
    }

    fn clear_attribute_value(&self, name: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        each!(self, |layer| layer.clear_attribute_value(name, stored))
    }

    fn clear_size(&self, stored_size: u64) -> u64 {
        each!(self, |layer| layer.clear_size(stored_size))
    }

    fn read(
        &self,
        file: &Self::File,
        below: &dyn LowerFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        each!(self, file, |layer, file| layer.read(file, below, buffer, offset))
    }

    fn write(&self, file: &Self::File, below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        each!(self, file, |layer, file| layer.write(file, below, data, offset))
    }

    fn writes_in_parallel(&self) -> bool {
        true
    }

    fn set_size(&self, file: &Self::File, below: &dyn LowerFile, size: u64) -> Result<()> {
        each!(self, file, |layer, file| layer.set_size(file, below, size))
    }

    fn reserve(&self, file: &Self::File, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        each!(self, file, |layer, file| layer.reserve(file, below, range))
    }

    fn punch_hole(&self, file: &Self::File, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        each!(self, file, |layer, file| layer.punch_hole(file, below, range))
    }

    fn find_region(
        &self,
        file: &Self::File,
        below: &dyn LowerFile,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        each!(self, file, |layer, file| layer.find_region(file, below, region, offset))
    }

    fn sync(&self, file: &Self::File, below: &dyn LowerFile, data_only: bool) -> Result<()> {
        each!(self, file, |layer, file| layer.sync(file, below, data_only))
    }
}
