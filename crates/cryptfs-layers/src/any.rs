//! A layer that is chosen while the program runs: by a daemon, or for copying from any kind of tree to any other.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::ops::Range;

use cryptfs_format::gocryptfs::block::BLOCK_LEN;
use cryptfs_format::page::PAYLOAD_LEN;
use wrapfs::{Layer, LowerFile, LowerFolder, Region, StoredName};

use crate::gocryptfs::Gocryptfs;
use crate::native::Native;
use crate::resolver::{NameResolver, Resolved};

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

impl NameResolver for Clear {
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

/// Defines methods that pass their arguments on to `each!`. After `with`, each takes that state as its first argument.
macro_rules! forward {
    (with $state:ty: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, both: &$state, $($argument: $type),*) -> $result {
            each!(self, both, |layer, state| layer.$name(state, $($argument),*))
        }
    )*};
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> $result {
            each!(self, |layer| layer.$name($($argument),*))
        }
    )*};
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

impl NameResolver for AnyLayer {
    forward! {
        fn side_file(stored: &StoredName) -> Option<StoredName>;
        fn holds_own_data(below: &dyn LowerFolder, stored: &StoredName) -> Result<bool>;
    }

    forward! {
        with Self::Folder:
        fn resolve(below: &dyn LowerFolder, stored: &StoredName) -> Result<Resolved>;
        fn trim_cache() -> ();
    }
}

impl Layer for AnyLayer {
    type Folder = (<Native as Layer>::Folder, <Gocryptfs as Layer>::Folder);
    type File = (<Native as Layer>::File, <Gocryptfs as Layer>::File);

    fn writes_in_parallel(&self) -> bool {
        true
    }

    forward! {
        fn stored_target(target: &[u8]) -> Result<Vec<u8>>;
        fn clear_target(stored: &[u8]) -> Result<Vec<u8>>;
        fn clear_target_len(stored_len: u64) -> u64;
        fn stored_attribute_name(name: &[u8]) -> Result<Vec<u8>>;
        fn clear_attribute_name(stored: &[u8], value: &dyn Fn() -> Result<Vec<u8>>) -> Result<Option<Vec<u8>>>;
        fn stored_attribute_value(name: &[u8], value: &[u8]) -> Result<Vec<u8>>;
        fn clear_attribute_value(name: &[u8], stored: &[u8]) -> Result<Vec<u8>>;
        fn clear_size(stored_size: u64) -> u64;
    }

    forward! {
        with Self::Folder:
        fn stored_name(below: &dyn LowerFolder, name: &OsStr) -> Result<StoredName>;
        fn clear_name(below: &dyn LowerFolder, stored: &StoredName) -> Result<Option<OsString>>;
        fn changed_outside(below: &dyn LowerFolder, stored: &StoredName) -> Result<Vec<OsString>>;
        fn before_create(below: &dyn LowerFolder, name: &OsStr, stored: &StoredName) -> Result<()>;
        fn after_remove(below: &dyn LowerFolder, stored: &StoredName) -> Result<Vec<OsString>>;
        fn furnish_folder(below: &dyn LowerFolder) -> Result<()>;
        fn is_litter(below: &dyn LowerFolder, stored: &StoredName) -> Result<bool>;
    }

    forward! {
        with Self::File:
        fn read(below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize>;
        fn write(below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()>;
        fn set_size(below: &dyn LowerFile, size: u64) -> Result<()>;
        fn reserve(below: &dyn LowerFile, range: Range<u64>) -> Result<()>;
        fn punch_hole(below: &dyn LowerFile, range: Range<u64>) -> Result<()>;
        fn find_region(below: &dyn LowerFile, region: Region, offset: u64) -> Result<Option<u64>>;
        fn sync(below: &dyn LowerFile, data_only: bool) -> Result<()>;
    }
}
