//! Why work without a mount did not begin, or stopped.

use std::io;
use std::path::{Path, PathBuf};

/// What ends the whole job. What concerns one entry is a [`Trouble`](super::Trouble).
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The header or the system.
    #[error(transparent)]
    Volume(#[from] cryptfs_volume::Error),
    /// Nothing was changed.
    #[error("{path:?}: {refusal:?}")]
    Refused {
        /// The entry or folder that it is about.
        path: PathBuf,
        /// Why.
        refusal: Refusal,
    },
    /// The storage has filled up, or its quota has.
    #[error("{path:?}: {source}")]
    Full {
        /// Where the copies go.
        path: PathBuf,
        /// The system's words.
        source: io::Error,
    },
}

/// A reason not to begin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The volume has no such path.
    NoSuchPath,
    /// The path has `..` in it.
    PathLeadsUp,
    /// It has to be a folder. No link is followed.
    NotAFolder,
    /// It has to be a regular file.
    NotAFile,
    /// Folders are nested more than [`MAX_DEPTH`](super::MAX_DEPTH) deep.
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

impl Refusal {
    pub(crate) fn at(self, path: impl Into<PathBuf>) -> Error {
        Error::Refused { path: path.into(), refusal: self }
    }
}

impl Error {
    pub(crate) fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |source| match source.into() {
            source if crate::disk::is_full(&source) => Self::Full { path: path.into(), source },
            source => cryptfs_volume::Error::at(path)(source).into(),
        }
    }
}

/// Whether a layer has refused what is stored, or the storage has lost it.
pub(super) fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData || crate::disk::is_lost(error)
}
