//! Reads a volume without a mount, and copies or moves a tree from one layer to another.
//!
//! A copy takes an inventory of the source's folders and hard links, and then goes through the other entries in
//! batches. Each entry is written under a temporary name, synced with its batch, and only then renamed. So whatever has
//! its real name is whole, and a second run continues where the first has ended. A move also verifies each batch, and
//! removes its originals. `steps` has the order of all this.

mod adoption;
mod batch;
mod batcher;
mod contents;
mod dir_cache;
mod dir_pair;
mod error;
mod file_copy;
mod import_export;
mod inventory;
mod metadata;
mod mode;
mod originals;
mod reader;
mod report;
mod resources;
mod selection;
mod steps;
mod transfer;

pub use self::adoption::{Adoption, AdoptionTarget};
pub(crate) use self::dir_pair::candidate_names;
pub(crate) use self::error::fatal_at;
pub use self::error::{DamagedPart, EntryError, MetadataKind};
pub use self::import_export::{export, import};
pub use self::inventory::MAX_DEPTH;
pub(crate) use self::inventory::{EntryRefusal, Inventory, SourceEntry, other_device};
pub(crate) use self::metadata::{SavedMetadata, move_root_xattrs};
pub(crate) use self::mode::CopyMode;
pub use self::reader::{EntryWalk, FileReader, VolumeEntry, VolumeReader};
pub use self::report::{CopyObserver, Workload};
pub(crate) use self::report::{Reporter, top_paths};
pub(crate) use self::resources::{space_needed, space_taken};
pub(crate) use self::selection::Selection;
pub(crate) use self::steps::copy_tree;
