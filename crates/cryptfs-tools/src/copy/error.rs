//! The errors that end a whole copy, and those that concern one entry.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use lowerfs::errno::is_full;
use rustix::io::Errno;

use crate::paths::Paths;

/// What ends the whole job.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    /// The header is unusable, or a system call has failed.
    #[error(transparent)]
    Volume(#[from] cryptfs_volume::Error),
    /// Nothing was changed, because of the entry or folder at this path.
    #[error("{0:?}: {1:?}")]
    Refused(PathBuf, RefusalReason),
    /// The storage or the quota under this path is full.
    #[error("{0:?}: {1}")]
    Full(PathBuf, io::Error),
}

/// Why a job was not begun. "It" is the entry or folder that the error names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RefusalReason {
    /// The volume has no such path.
    NoSuchPath,
    /// The path has `..` in it.
    PathLeadsUp,
    /// It has to be a folder. No link is followed.
    NotAFolder,
    /// It has to be a regular file.
    NotAFile,
    /// Folders are nested more than `MAX_DEPTH` deep.
    TooDeep,
    /// Some entries could not be listed or examined. Each has been reported.
    Unread,
    /// The source holds the target here.
    HoldsTarget,
    /// Another file system or subvolume begins here.
    OtherDevice,
    /// This user cannot give a copy the same owner and group.
    OthersEntry,
    /// The storage gives new files to another user, and so lets this one set no times on them.
    TimesNotKept,
    /// It is a hard link, and the storage does not say of which file.
    SplitLink,
    /// The link's target would be too long once it is sealed.
    LinkTooLong,
    /// The clear name is one that the volume needs for itself.
    NameReserved,
    /// The storage would refuse the clear name, or change it.
    NameForbidden,
    /// The folder holds what looks like a volume's files, and is not known as one.
    LooksEncrypted,
    /// A name is damaged, so its entry would stay under the old key.
    DamagedName,
    /// It is an unencrypted entry in a stored folder, which would be set aside with that folder.
    Unencrypted,
    /// Originals that a repair has kept would stay under the old key.
    KeptOriginals,
    /// Stored and clear names are the same, so both cannot lie in one folder.
    PlainNames,
    /// There is too little free space, in bytes.
    NoRoom {
        /// For the largest file and all growth.
        needed: u64,
        /// For this user.
        free: u64,
    },
    /// There are fewer free inodes than this.
    NoInodes(u64),
    /// Sealed, it would be longer than the storage allows.
    FileTooLarge,
    /// Another process is moving this volume's files.
    MoveRuns,
    /// The record of an unfinished move is damaged, of a later version, or not this key's.
    MarkerUnusable,
    /// The header is not the one that the unfinished move needs.
    OtherHeader,
}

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

impl CopyError {
    pub(crate) fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |source| match source.into() {
            source if is_full(&source) => Self::Full(path.into(), source),
            source => cryptfs_volume::Error::at(path)(source).into(),
        }
    }
}

impl RefusalReason {
    pub(crate) fn at(self, path: impl Into<PathBuf>) -> CopyError {
        CopyError::Refused(path.into(), self)
    }

    /// The error for an entry beneath `top`, under its clear path if it has one.
    pub(crate) fn at_entry(self, top: &Path, Paths { clear, stored }: Paths) -> CopyError {
        self.at(top.join(clear.unwrap_or(stored)))
    }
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
