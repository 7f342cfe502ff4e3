//! Reads a volume without a mount. The commands and the browser reader both go through this, so they read alike.

mod error;
mod listing;
mod reader;
mod source;
pub mod unfinished;

pub(crate) use self::error::fatal_at;
pub use self::error::{DamagedPart, EntryError, MetadataKind};
pub use self::listing::{EntryWalk, ListedEntry, Listing};
pub use self::reader::{FileReader, MAX_DEPTH, VolumeEntry, VolumeReader};
pub(crate) use self::reader::{components, file_name, not_a_folder, too_deep};
pub(crate) use self::source::{PIECE_LEN, SourceFile, link_target};
