//! Lower folders and files as they look through a layer, for tools that open them one by one.
//!
//! Unlike a mount, this has no inode table and no cache, so memory does not grow with the tree. Whatever does not
//! concern the layer is done with `lowerfs`, on the handle in `lower`.

#[cfg(target_os = "linux")]
mod changes;
mod dir;
mod file;
#[cfg(target_os = "linux")]
mod inode;
mod tree;

#[cfg(target_os = "linux")]
pub(crate) use self::changes::TargetDir;
pub(crate) use self::dir::{LayerDirState, LayeredDir};
pub(crate) use self::file::{LayeredFile, is_damage};
pub(crate) use self::tree::{EntryName, LayeredTree, RootSharing, SearchDepth};
