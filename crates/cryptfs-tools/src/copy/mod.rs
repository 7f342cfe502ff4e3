//! Work on a volume without a mount: reading it, and copying a tree from one layer to another.
//!
//! A copy takes an [`Inventory`](inventory::Inventory) of the source's folders and hard links, then goes
//! through the other entries in batches. Each is made under a draft's name, synced with its batch, and only
//! then renamed. So whatever has its real name is whole, and a second run goes on where the first ended.
//! A move is a copy that verifies each batch and removes its originals.

mod adoption;
mod batch;
mod contents;
mod copy;
pub(crate) mod engine;
mod error;
mod folders;
pub(crate) mod inventory;
mod links;
pub(crate) mod metadata;
mod originals;
pub(crate) mod pairs;
mod places;
pub(crate) mod probe;
mod reader;
pub(crate) mod report;
mod resources;
pub(crate) mod room;
pub(crate) mod tree;
mod work;

pub use self::adoption::{Adoption, Destination};
pub use self::copy::{export, import};
pub use self::error::{Error, Refusal};
pub use self::inventory::MAX_DEPTH;
pub use self::reader::{Found, Listed, OpenFile, Reader};
pub use self::report::{Amount, Damage, Metadata, Observer, Tally, Trouble};
