//! The operations of a [`Tree`](super::Tree), by what they work on. They keep no state of their own, except for the map
//! of owners, the thread that closes deleted files, and what finds the inodes of file handles.

mod attributes;
mod create;
mod export;
mod files;
mod lookup;
mod outside;
mod owners;
mod readdir;
mod remove;
mod xattr;

pub(crate) use self::attributes::{AttrChanges, NodeAttrs};
pub(crate) use self::create::NewNode;
pub(super) use self::export::Exports;
pub(super) use self::lookup::Reaper;
pub(crate) use self::outside::FormerNode;
pub(super) use self::owners::OwnerMap;
pub(crate) use self::readdir::{DirStream, ListedEntry, ListingDetail};
