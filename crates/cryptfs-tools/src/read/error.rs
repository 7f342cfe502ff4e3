//! The errors that concern one entry, and the failed system calls that end a whole copy.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use cryptfs_volume::diagnostic::{Diagnostic, escape, reason};
use derive_more::{Display, From};
use lowerfs::errno::is_full;
use rustix::io::Errno;

const ARRIVING: &str = "if it is still being copied or synced, let the transfer finish";

/// What went wrong with one entry. Its text follows the entry's path in a warning.
#[derive(Debug, Display, From)]
pub enum EntryError {
    /// All that could be read of it has been copied.
    Damaged(DamagedPart),
    /// It was not copied.
    #[from(io::Error, Errno)]
    #[display("{}", reason(_0))]
    Failed(io::Error),
    /// It was not copied, because another entry has its name.
    #[display("left out, as something else has its name")]
    Exists,
    /// It changed meanwhile, and was not copied.
    #[display("left out, as it changed meanwhile")]
    Changed,
    /// It is an empty folder that looks like a mount point without its disk, so its mirror stays as it is.
    #[display(
        "it is empty, as if a disk were not mounted on it, so its mirror is kept; mount the disk, or pass --force if it is meant to be empty"
    )]
    Unplugged,
    /// It is a clear entry among the stored ones, and no part of the volume.
    #[display("it is unencrypted and no part of the volume, so it is left out")]
    Unencrypted,
    /// It is a device that may have been planted, and was not moved.
    #[display("left out, as it is a device; delete it")]
    Device,
    /// It is open for writing, and was not moved.
    #[display("left out, as a program has it open for writing")]
    InUse,
    /// Its copy read back wrong, and was removed.
    #[display("left out, as its copy read back wrong; the disk may be failing")]
    BadCopy,
    /// It was not moved, because this metadata could not be kept.
    #[display("left out, as its {_0} cannot be kept ({}); --allow-metadata-loss moves it anyway", reason(_1))]
    WouldLose(MetadataKind, io::Error),
    /// It was copied without this metadata.
    #[display("its {_0} could not be kept: {}", reason(_1))]
    Lost(MetadataKind, io::Error),
    /// It is a hard link, and was copied as a file of its own.
    #[display("it is a hard link, and was copied as a file of its own")]
    SplitLink,
    /// Another entry has its name, so it got this one.
    #[display("something else has its name, so it is now {}", escape(_0))]
    Renamed(OsString),
}

/// Which part of an entry does not authenticate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum DamagedPart {
    /// The name, so the entry was left out.
    #[display("its name is damaged or of another key, so it is left out")]
    Name,
    /// The name, so the entry has a made-up one.
    #[display("its own name is damaged or lacks its .name file, so it has this made-up one")]
    MadeUpName,
    /// The contents, first at this offset. Zeros stand for what was lost.
    #[display("damaged, first at byte {_0}; zeros stand for what is lost; {ARRIVING}")]
    Contents(u64),
    /// The end: the file was cut short or lengthened.
    #[display("its end is damaged: it was cut short, or a write was interrupted; {ARRIVING}")]
    Ending,
    /// Any part of an entry that would have replaced another. It was left out.
    #[display("damaged, so it does not replace the file that has its name")]
    NotReplacing,
    /// The target of a symbolic link, which was left out.
    #[display("the link's target is damaged, so it is left out")]
    Link,
    /// An xattr, which was left out.
    #[display("an attribute is damaged, and is left out")]
    Xattr,
}

/// What a copy gets of its original beside the contents, with its name in messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum MetadataKind {
    Owner,
    #[strum(serialize = "attributes")]
    Xattr,
    Mode,
    Times,
}

impl EntryError {
    /// For a failure to reach an original that has been listed. `ENOENT` means that the source has changed.
    pub(crate) fn in_source(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Changed } else { error.into() }
    }

    /// For an entry whose name does not decrypt.
    pub(crate) fn of_name(is_unencrypted: bool) -> Self {
        if is_unencrypted { Self::Unencrypted } else { Self::Damaged(DamagedPart::Name) }
    }

    /// Whether the entry was left out although it is sound and part of its tree.
    pub fn is_failure(&self) -> bool {
        !matches!(
            self,
            Self::Damaged(_) | Self::Unencrypted | Self::Lost(..) | Self::SplitLink | Self::Renamed(_)
        )
    }

    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_))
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
