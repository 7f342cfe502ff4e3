//! The files of a native header: reading the header and its spare, finding copies beside them, and writing them.

mod copies;
mod file;
mod lock;
mod pair;
mod publish;
mod writer;

pub use self::copies::HeaderCopies;
pub(crate) use self::copies::{BEFORE_MERGE, BEFORE_REKEY, CopyOrigin, HeaderVersion};
pub use self::file::HeaderFile;
pub(crate) use self::file::unusable;
pub use self::lock::HeaderLock;
pub use self::pair::{HeaderPair, SpareInUse, VerifiedHeader, VolumeHeader};
pub use self::publish::complete_header;
pub(crate) use self::publish::{check_absent, publish, sync_parent};
pub(crate) use self::writer::{HeaderWriter, WriteOrder, rename_aside, write_aside};
