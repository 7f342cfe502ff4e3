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
//! In the browser reader, `wasi` stands in for all of that. It has the calls that read, and no others.
//!
//! This crate is internal: its items may change in any release, except those that `wrapfs` exports.

pub mod errno;
mod name;
mod traits;
mod walk;
mod widening;

pub use errno::retry;
pub use name::{DirEntry, MAX_NAME_LEN, StoredName, is_valid_name, known_name, parent_of};
pub use rustix::fs::FileType;
pub use traits::{Durability, LowerEntry, LowerFile, LowerFolder, Region, Settle};
pub use walk::{ListingOrder, Walk, WalkStep};
pub use widening::Widening;

cfg_if::cfg_if! {
    if #[cfg(target_os = "wasi")] {
        mod wasi;

        pub use std::os::wasi::ffi;

        use wasi::descriptor_limit;
        pub use wasi::{Dir, Entries, File, GivenPath, Status, inode, xattr};
    } else {
        pub mod block;
        pub mod copy;
        mod dir;
        pub mod entry;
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
        pub mod page_cache;
        pub mod paths;
        mod readdir;
        pub mod remote;
        pub mod side_file;
        mod status;
        pub mod storage;
        mod temp;
        pub mod xattr;

        pub use std::os::unix::ffi;

        pub use dir::{Dir, Entries, Replace};
        pub use file::File;
        pub use given_path::{CreatedDirs, GivenPath};
        pub use identity::{device_of, is_one_inode, unique_identity};
        use limits::descriptor_limit;
        pub use lower_folder::open_entry;
        pub use readdir::{DirReader, RawEntry};
        pub use status::{Identity, Stamp, Status, cached_identity};
        pub use temp::{SyncedTempFile, TempEntry, TempFile};
    }
}
