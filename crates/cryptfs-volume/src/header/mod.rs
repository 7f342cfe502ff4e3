//! The files of a native header: reading the header and its spare, finding copies beside them, and writing them.

mod copies;
mod file;
mod pair;
#[cfg(target_os = "linux")]
mod publish;
#[cfg(target_os = "linux")]
mod writer;

pub use self::copies::HeaderCopies;
pub(crate) use self::copies::{BEFORE_MERGE, BEFORE_REKEY, CopyOrigin, HeaderVersion};
pub(crate) use self::file::unusable;
pub use self::file::{HeaderFault, HeaderFile};
pub(crate) use self::pair::other_key;
pub use self::pair::{HeaderPair, SpareInUse, VerifiedHeader, VolumeHeader};
#[cfg(target_os = "linux")]
pub use self::{publish::complete_header, publish::volume_exists, writer::HeaderLock};
#[cfg(target_os = "linux")]
pub(crate) use self::{
    publish::{check_absent, publish, sync_parent},
    writer::{HeaderWriter, WriteOrder, header_busy, rename_aside, replace_config, write_aside},
};
