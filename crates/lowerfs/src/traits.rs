//! The handles through which a layer reaches the level below it. They are part of the public API of `wrapfs`.

use std::io::{ErrorKind, Result};
use std::ops::Range;

use crate::StoredName;

/// A folder in the level below.
///
/// A *side file* is a small file that the layer keeps for itself, and hides from listings.
///
/// Tests may implement this trait and [`LowerFile`], so any method that is added will have a default.
/// That default will say that it is not supported, and never pretend to succeed.
#[doc(alias = "LowerDir")]
pub trait LowerFolder {
    /// The name that the folder has on disk, beneath every layer. `None` for the root, and for a
    /// folder that has been removed. It serves to tell the root, and to derive a value that all
    /// copies of a folder agree on.
    fn name_on_disk(&self) -> Option<StoredName>;

    /// Calls `visit` with each entry but `.` and `..`, and stops at its first error.
    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()>;

    /// Whether there is an entry of this name.
    fn contains(&self, name: &StoredName) -> Result<bool>;

    /// The contents of a side file, or `None` if there is no regular file of that name and at most
    /// `limit` bytes.
    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>>;

    /// Creates or replaces a side file. One that has these contents already is left as it is.
    fn write_side_file(&self, name: &StoredName, contents: &[u8], durability: Durability) -> Result<()>;

    /// Removes a side file, if it is there.
    fn remove_side_file(&self, name: &StoredName, durability: Durability) -> Result<()>;

    /// Opens an entry for reading, or gives `None` if there is none. A layer can so tell by what an entry
    /// holds whether it is its own. No mode is changed for this. In a `Stack`, only the
    /// bottom layer can do it, and the others get `Unsupported`.
    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        let _ = name;
        Err(ErrorKind::Unsupported.into())
    }
}

/// An entry of the level below, as [`LowerFolder::open_entry`] gives it. It cannot be changed through this.
#[non_exhaustive]
pub enum LowerEntry {
    /// A regular file.
    File(Box<dyn LowerFile>),
    /// A folder.
    Folder(Box<dyn LowerFolder>),
    /// A symbolic link, with its stored target.
    Link(Vec<u8>),
    /// A pipe, a socket or a device.
    Special,
}

/// Whether a crash may part a side file from the entry that needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// It may not. The file and its name are synced after writing, and the folder before removing.
    Synced,
    /// It may only part it from an entry that has just appeared. Once anything is synced afterwards, the file is
    /// durable too. On ext4 and XFS that takes one write to the disk and no commit of the journal.
    Ordered,
    /// It may, and nothing waits for the disk.
    Unsynced,
}

/// An open file in the level below. Interrupted and short transfers are already retried.
pub trait LowerFile: Sync {
    /// The file's size.
    fn size(&self) -> Result<u64>;

    /// Fills `buffer`, or as much of it as the file holds, and returns that length.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize>;

    /// Writes all of `data`. After an error, some of it may have been written.
    fn write_at(&self, data: &[u8], offset: u64) -> Result<()>;

    /// Cuts the file, or lengthens it with zeros.
    fn set_size(&self, size: u64) -> Result<()>;

    /// Reserves space, leaving the size and contents as they are.
    fn reserve(&self, range: Range<u64>) -> Result<()>;

    /// Turns a range into zeros and frees its space, leaving the size as it is.
    fn punch_hole(&self, range: Range<u64>) -> Result<()>;

    /// The first offset from `offset` on that is in such a region, or `None` if the file ends
    /// first. The end of the file counts as a hole.
    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>>;

    /// Waits so that a range can be changed without racing its way to the disk. Only a layer whose
    /// blocks must survive a power cut needs this: one that changes on its way there can arrive torn.
    #[doc(alias = "sync_file_range")]
    fn settle(&self, range: Range<u64>, how: Settle) -> Result<()>;

    /// Whether some of a range has been changed and not sent to the disk since, or `None` where
    /// that cannot be told. A range that is clean may hold synced bytes, which
    /// [`settle`](Self::settle) protects.
    fn is_dirty(&self, range: Range<u64>) -> Option<bool> {
        let _ = range;
        None
    }

    /// Whether the file is open in shared mode (`MountOptions::shared`). Each call may then wait
    /// for a network, and a read may find part of another machine's write.
    fn is_shared(&self) -> bool {
        false
    }

    /// Makes the file durable, as `fsync` does, or as `fdatasync` if `data_only`.
    fn sync(&self, data_only: bool) -> Result<()>;
}

/// The two kinds of region in a sparse file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// Bytes that are stored.
    Data,
    /// Zeros that are not.
    Hole,
}

/// How far [`LowerFile::settle`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settle {
    /// Wait for writes to the disk that have begun. Another may begin at any moment.
    Wait,
    /// Write out what is dirty and wait for it, so that none begins before the next change.
    Flush,
}
