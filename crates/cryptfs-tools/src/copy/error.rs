//! The errors that concern one entry, and the failed system calls that end a whole copy.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use cryptfs_volume::diagnostic::{Diagnostic, escape, reason};
use lowerfs::errno::is_full;
use rustix::io::Errno;

/// What went wrong with one entry.
#[derive(Debug)]
pub enum EntryError {
    /// All that could be read of it has been copied.
    Damaged(DamagedPart),
    /// It was not copied.
    Failed(io::Error),
    /// It was not copied, because another entry has its name.
    Exists,
    /// It changed meanwhile, and was not copied.
    Changed,
    /// It is a clear entry among the stored ones, and no part of the volume.
    Unencrypted,
    /// It is a device that may have been planted, and was not moved.
    Device,
    /// It is open for writing, and was not moved.
    InUse,
    /// Its copy read back wrong, and was removed.
    BadCopy,
    /// It was not moved, because this metadata could not be kept.
    WouldLose(MetadataKind, io::Error),
    /// It was copied without this metadata.
    Lost(MetadataKind, io::Error),
    /// It is a hard link, and was copied as a file of its own.
    SplitLink,
    /// Another entry has its name, so it got this one.
    Renamed(OsString),
}

/// Which part of an entry does not authenticate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DamagedPart {
    /// The name, so the entry was left out.
    Name,
    /// The name, so the entry has a made-up one.
    MadeUpName,
    /// The contents, first at this offset. Zeros stand for what was lost.
    Contents(u64),
    /// The end: the file was cut short or lengthened.
    Ending,
    /// Any part of an entry that would have replaced another. It was left out.
    NotReplacing,
    /// The target of a symbolic link, which was left out.
    Link,
    /// An xattr, which was left out.
    Xattr,
}

/// What a copy gets of its original beside the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum MetadataKind {
    Owner,
    Xattr,
    Mode,
    Times,
}

impl EntryError {
    /// For a failure to reach an original that has been listed. `ENOENT` means that the source has changed.
    pub(super) fn in_source(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Changed } else { error.into() }
    }

    /// For an entry whose name does not decrypt.
    pub(super) fn of_name(is_unencrypted: bool) -> Self {
        if is_unencrypted { Self::Unencrypted } else { Self::Damaged(DamagedPart::Name) }
    }

    /// Whether the entry was left out although it is sound and part of its tree.
    pub fn is_failure(&self) -> bool {
        !matches!(
            self,
            Self::Damaged(_) | Self::Unencrypted | Self::Lost(..) | Self::SplitLink | Self::Renamed(_)
        )
    }

    pub(super) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_))
    }
}

impl From<io::Error> for EntryError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Errno> for EntryError {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno.into())
    }
}

/// For `map_err`: a system call on `path` has failed, which ends the whole job.
pub(crate) fn fatal_at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Diagnostic {
    move |source| match source.into() {
        source if is_full(&source) => Diagnostic::new(
            format!("cannot write to {}: {}", escape(path), reason(&source)),
            "nothing is lost: free some space, or go on with a `cp -a` of the folder on larger storage, and run the same command again",
        ),
        source => Diagnostic::at(path)(source),
    }
}
