//! What a check reports, in terms that no stored format owns.
//!
//! Reports show the names of these variants and of the fields of [`CheckTotals`]. Each name is a lasting promise.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use cryptfs_volume::names::NameKind;
use strum::IntoStaticStr;

use crate::Paths;

/// One thing to report about an entry.
#[derive(Debug, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Finding {
    /// It is not as it was written.
    Fault(Fault),
    /// It could not be checked, for this reason.
    #[strum(serialize = "error")]
    Unchecked(io::Error),
    /// It changed while it was read, so its faults may not be real.
    Changing,
    /// The root has stored names, and the key opens none of them.
    NothingOpens,
    /// It was saved into the lower folder directly, and is not encrypted.
    Unencrypted,
    /// It was written under a key that a rekey has retired, so the view hides it.
    RetiredKey,
    /// The view hides it, and cannot remove its folder. This is what its name says of it.
    #[strum(serialize = "in-the-way")]
    BlocksRmdir(NameKind),
    /// It has the longest of the stored paths that are too long for some tool.
    LongPath(LongPaths),
    /// It is one side of a conflict, and shows under a name that says so.
    ConflictCopy,
    /// It is a sync tool's copy of the header or its spare, and may have other slots.
    HeaderConflict,
    /// It is a copy of the header that `key merge` leaves alone. It still opens with the slots that it has.
    HeaderBackup,
    /// It is named like a conflict copy of the header, but is another volume's.
    OtherHeader,
    /// This many of its zero pages take up room. That is no fault, but data that was overwritten with zeros looks the same.
    AllocatedZeros(u64),
    /// It is a container's image, and its damaged bytes belong to these files in it.
    InnerFiles(InnerFiles),
}

/// The files in a container that damage to its image has hit.
#[derive(Debug)]
pub struct InnerFiles {
    /// Their paths in the view.
    pub paths: Vec<PathBuf>,
    /// False if there may be more.
    pub is_complete: bool,
}

/// The stored paths that are too long for one tool.
#[derive(Clone, Copy, Debug)]
pub struct LongPaths {
    /// The tool.
    pub tool: &'static str,
    /// The longest path that it takes.
    pub limit: usize,
    /// What the lengths count, in the plural.
    pub unit: &'static str,
    /// How many paths are longer.
    pub count: u64,
    /// The length of the longest, which begins with the name of the lower folder.
    pub longest: usize,
}

/// What a finding means for the result of the check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Level {
    /// The volume is damaged.
    Fault,
    /// The check is incomplete.
    Unchecked,
    /// It is only for information, and does not change the result.
    Note,
}

impl Finding {
    /// What it means for the result.
    pub fn level(&self) -> Level {
        use Finding::*;
        match self {
            Fault(_) => Level::Fault,
            Unchecked(_) | Changing | NothingOpens | Unencrypted | RetiredKey => Level::Unchecked,
            BlocksRmdir(_) | LongPath(_) | ConflictCopy | AllocatedZeros(_) => Level::Note,
            HeaderConflict | HeaderBackup | OtherHeader | InnerFiles(_) => Level::Note,
        }
    }
}

/// Damage, or the trace of an interrupted write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What is wrong.
    pub kind: FaultKind,
    /// The clear bytes that it concerns.
    pub bytes: Option<Range<u64>>,
    /// What a repair would do.
    pub remedy: Remedy,
}

/// What is wrong.
#[derive(Clone, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    /// Pages that do not authenticate.
    DamagedPage,
    /// Authentic pages of another file.
    ForeignPage,
    /// The file's own pages, at the wrong index.
    MisplacedPage,
    /// Pages that the storage fails to read.
    UnreadablePage,
    /// Zeros where there must be a sealed page.
    ZeroPage,
    /// The stored file is shorter than one page.
    ShortFile,
    /// An ending that a crash leaves.
    InterruptedWrite,
    /// The stored file ends in the middle of one of its pages.
    CutShort,
    /// Bytes that are not the file's follow its sealed end.
    Lengthened,
    /// An ending that a crash and damage both leave.
    UnclearEnding,
    /// A link's target does not authenticate.
    DamagedLink,
    /// An xattr does not authenticate. This is its clear name, unless that is damaged too.
    DamagedAttribute(Option<OsString>),
    /// The entry is this key's, and its name does not authenticate.
    DamagedName,
    /// A sync tool's copy of the gocryptfs entry with this clear name.
    #[strum(serialize = "conflict-copy")]
    HiddenConflictCopy(OsString),
    /// A long name has no side file.
    MissingSideFile,
    /// A long name does not authenticate with its side file.
    DamagedSideFile,
    /// A gocryptfs file does not begin with a header.
    DamagedFileHeader,
    /// A gocryptfs folder lacks the side file with its IV.
    MissingFolderIv,
    /// That side file holds no IV.
    DamagedFolderIv,
    /// The header or its spare is absent.
    MissingHeader,
    /// The header or its spare cannot be parsed, or is not this key's.
    DamagedHeader,
    /// The file system in a container's image is inconsistent. These are the lines of `e2fsck`, escaped.
    InnerFileSystem(Vec<String>),
}

/// What a repair would do about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Remedy {
    /// Replace the pages with sealed zeros.
    Zero,
    /// Copy the pages to a new file beside this one, then replace them with sealed zeros.
    MoveOut,
    /// Put the pages where they belong.
    PutBack,
    /// Store the same clear bytes properly.
    Reseal,
    /// Let the file end at this clear size.
    Resize(u64),
    /// Give back the true name, link target or header.
    Restore,
    /// Give the entry a new name.
    Rename,
    /// Point the link at [`LOST_TARGET`](crate::repair::LOST_TARGET).
    ReplaceLink,
    /// Remove the attribute.
    RemoveAttribute,
    /// Have `e2fsck` mend the file system in a container's image.
    E2fsck,
    /// Nothing: the file has pages that cannot be read, which may be authentic and cannot be kept.
    LeaveUnreadable,
    /// Nothing: there is no sound copy of the header to restore it from.
    LeaveHeader,
    /// Nothing: only native volumes are repaired.
    LeaveFormat,
}

impl Remedy {
    /// Whether a repair does anything.
    pub fn mends(self) -> bool {
        use Remedy::*;
        match self {
            Zero | MoveOut | PutBack | Reseal | Resize(_) | Restore | Rename | ReplaceLink
            | RemoveAttribute | E2fsck => true,
            LeaveUnreadable | LeaveHeader | LeaveFormat => false,
        }
    }
}

impl Fault {
    /// A fault that concerns no particular bytes.
    pub(crate) fn whole(kind: FaultKind, remedy: Remedy) -> Self {
        Self { kind, bytes: None, remedy }
    }
}

impl From<io::Error> for Finding {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Changing } else { Self::Unchecked(error) }
    }
}

/// What has been checked so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct CheckTotals {
    /// Entries other than folders. Each hard link counts.
    pub files: u64,
    /// Folders, without the root.
    pub folders: u64,
    /// Stored bytes of pages that are not holes.
    pub bytes: u64,
    /// Pages of zeros, allocated or not.
    pub zero_pages: u64,
    /// Entries that are another key's, a sync tool's or litter.
    pub passed_over: u64,
    /// Originals that repairs have kept.
    pub kept: u64,
    /// Originals that an unfinished repair still needs.
    pub mending: u64,
    /// Findings that are faults.
    pub faults: u64,
    /// Findings of [`Level::Unchecked`].
    pub unchecked: u64,
    /// Of those, the entries that are unencrypted.
    pub unencrypted: u64,
    /// Of the same, the files under a retired key.
    pub retired: u64,
}

/// Receives the findings as they are made, in the same order in every run, on the caller's thread.
pub trait CheckObserver {
    /// Reports one finding.
    fn found(&mut self, paths: &Paths, finding: &Finding);

    /// More has been checked.
    fn progress(&mut self, _totals: &CheckTotals) {}
}
