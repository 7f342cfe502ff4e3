//! Every system call that wrapfs and Cryptfs make on the lower storage.
//!
//! Each call starts from a descriptor, follows no symbolic link, is repeated after `EINTR`, and leaves atimes alone
//! where the kernel allows that.
//!
//! | To | Use |
//! |---|---|
//! | open, list, create, rename and sync in a folder | [`Dir`], [`File`] |
//! | reach what a user has named by a path, through links | [`GivenPath`] |
//! | go through a tree of any depth | [`Walk`] |
//! | make a file appear whole or not at all | [`TempFile`] |
//! | copy a file with its holes | [`copy`] |
//! | read or change an inode through any descriptor | [`Status`], [`inode`], [`xattr`], [`locks`] |
//! | make one call on a descriptor that the caller caches, as a mount does | [`entry`], [`side_file`], [`DirReader`] |
//! | put a container's image on a loop device | [`block`] |
//! | learn what kind of storage it is | [`storage`] |
//!
//! This crate is internal: its items may change in any release, except those that `wrapfs` exports.

pub mod block;
pub mod copy;
mod dir;
pub mod entry;
pub mod errno;
pub mod fanotify;
mod file;
mod given_path;
mod identity;
pub mod inode;
pub mod inode_flags;
mod inode_lock;
pub mod limits;
pub mod locks;
mod lower_folder;
mod name;
pub mod page_cache;
pub mod paths;
mod readdir;
pub mod remote;
pub mod side_file;
mod status;
pub mod storage;
mod temp;
mod traits;
mod walk;
mod widening;
pub mod xattr;

pub use dir::{Dir, DirEntry, Entries, Replace};
pub use errno::retry;
pub use file::File;
pub use given_path::{CreatedDirs, GivenPath, parent_of};
pub use identity::{device_of, is_one_inode, unique_identity};
pub use lower_folder::open_entry;
pub use name::{MAX_NAME_LEN, StoredName, is_valid_name, known_name};
pub use readdir::{DirReader, RawEntry};
pub use rustix::fs::FileType;
pub use status::{Identity, Stamp, Status, cached_identity};
pub use temp::{SyncedTempFile, TempEntry, TempFile};
pub use traits::{Durability, LowerEntry, LowerFile, LowerFolder, Region, Settle};
pub use walk::{ListingOrder, Walk, WalkStep};
pub use widening::Widening;
