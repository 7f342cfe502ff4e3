//! What a repair reports.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use rustix::io::Errno;

use crate::Paths;

/// What a link points at once its own target is lost.
pub const LOST_TARGET: &str = "target-lost-to-damage";

/// Something that a repair has done to an entry.
#[derive(Debug)]
pub enum RepairAction {
    /// The original is in this file: a path from the lower folder, or beside an outside header.
    Kept(PathBuf),
    /// These clear bytes were lost, and are now zeros.
    Zeroed(Range<u64>),
    /// These clear bytes are back in their place.
    PutBack(Range<u64>),
    /// Another file's pages are now in the file with this clear path.
    MovedOut(PathBuf),
    /// Pages were stored anew, with the same clear bytes.
    Resealed,
    /// The file now has this clear size.
    Resized(u64),
    /// The name, link target or header is as it was written.
    Restored,
    /// The entry has the new name that its clear path ends in.
    Renamed,
    /// The link points at [`LOST_TARGET`].
    LinkReplaced,
    /// A damaged attribute is gone.
    AttributeRemoved,
    /// There is too little room, so the file's contents are as they were.
    NoRoom {
        /// The free bytes that it takes.
        needed: u64,
    },
    /// The entry could not be mended, or not wholly.
    Failed(io::Error),
}

/// The error is [`RepairAction::NoRoom`] or [`RepairAction::Failed`].
pub(super) type RepairResult<T = ()> = Result<T, RepairAction>;

/// Receives a repair's actions as they are taken.
pub trait RepairObserver {
    /// Reports something that has been done, or has failed.
    fn acted(&mut self, paths: &Paths, action: &RepairAction);

    /// Precedes each change to the disk. An error counts as the failure of that change.
    fn before_step(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl From<io::Error> for RepairAction {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Errno> for RepairAction {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno.into())
    }
}
