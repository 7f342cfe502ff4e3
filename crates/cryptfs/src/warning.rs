//! What people should know although the command goes on. `advice` adds the next step.

use std::fmt;
use std::path::{Path, PathBuf};

use cryptfs_volume::gocryptfs::Doubt;
use cryptfs_volume::{Naming, SpareInUse};

use crate::advice;
use crate::checks::ClearFiles;
use crate::output::{self, escape, some_of};
use crate::system::programs::Program;
use crate::words::gocryptfs;

pub enum Warning<'a> {
    ClearFiles { dir: &'a Path, found: &'a ClearFiles },
    SpareHeader(&'a SpareInUse),
    HeaderConflict { header: &'a Path, copies: &'a [PathBuf] },
    OtherHeader(&'a [PathBuf]),
    LittleMemory { mib: u32 },
    ReadOnlyStorage(&'a Path),
    RecoveryKeyNotPrinted(&'a str),
    ShellLeftUnder(&'a Path),
    ProgramsLeftUnder { dir: &'a Path, programs: &'a [Program] },
    FilesLeftUnder(&'a Path),
    BareFolderWritable(&'a Path),
    Superseded,
    HeaderReplaced(&'a Path),
    LowerDeleted(&'a Path),
    LowerReplaced { dir: &'a Path, moved_to: Option<&'a Path> },
    DeadView,
    DeadViewCleared(&'a Path),
    DaemonUnreachable,
    SyncUnconfirmed(&'a Path),
    StillMountedAt(&'a Path),
    CoverHidesCiphertext(&'a Path),
    CiphertextShutToRoot(&'a Path),
    WritesLost(&'a str),
    KeyMaySwap,
    Unwatched { folders: usize, why: &'a str },
    NewFilesAreOwners { owner: u32 },
    ModesKeepOut(&'a Path),
    AlsoClearAt(&'a Path),
    MountedElsewhere { listed: &'a Path, view: &'a Path },
    CheckingInUse(&'a Path),
    NoCrashPromise { dir: &'a Path, naming: Naming },
    ReadOnlyInDoubt { dir: &'a Path, doubt: Doubt },
}

impl Warning<'_> {
    /// Prints the warning and its hint.
    pub fn show(&self) {
        if let Self::CoverHidesCiphertext(_) = self {
            // It comes with every covering mount, and nothing is wrong yet.
            return output::note(&format!("{self}; {}", advice::for_warning(self)));
        }
        output::warn(&self.to_string(), advice::for_warning(self));
    }
}

impl fmt::Display for Warning<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ClearFiles { dir, found } => {
                write!(f, "{} holds unencrypted files: {}", escape(dir), some_of(&found.first, found.count))
            }
            Self::SpareHeader(SpareInUse { header, fault, spare }) => {
                write!(f, "using the spare {}, not the header {}: {fault}", escape(spare), escape(header))
            }
            Self::HeaderConflict { header, copies } => {
                let names = file_names(copies);
                write!(
                    f,
                    "the header {} has conflict copies, whose slots may differ: {names}",
                    escape(header)
                )
            }
            Self::Unwatched { folders, why } => {
                write!(f, "{folders} of the folders in use cannot be watched for changes, because {why}")
            }
            Self::OtherHeader(paths) => {
                write!(f, "another volume's header is named like a conflict copy: {}", file_names(paths))
            }
            Self::MountedElsewhere { listed, view } => {
                write!(
                    f,
                    "the volume is mounted on {}, so nothing can be saved in {}",
                    escape(view),
                    escape(listed)
                )
            }
            Self::LittleMemory { mib } => {
                write!(f, "memory is short, so a guess at the passphrase takes only {mib} MiB")
            }
            Self::ReadOnlyStorage(dir) => {
                write!(f, "{} is on read-only storage, so the view is read-only", escape(dir))
            }
            Self::RecoveryKeyNotPrinted(key) => {
                write!(f, "standard output failed; the recovery key is {key}")
            }
            Self::ShellLeftUnder(dir) => {
                write!(f, "your shell is inside {}, and stays under the view", escape(dir))
            }
            Self::ProgramsLeftUnder { dir, programs } => {
                write!(
                    f,
                    "still inside {}, under the view: {}",
                    escape(dir),
                    some_of(programs, programs.len())
                )
            }
            Self::FilesLeftUnder(view) => write!(f, "the view hides unencrypted files in {}", escape(view)),
            Self::BareFolderWritable(view) => write!(
                f,
                "the folder {} cannot be write-protected, so what is saved there after an unmount is not encrypted",
                escape(view)
            ),
            Self::Superseded => f.write_str(
                "the view has locked for good, because the volume has been rekeyed or moved elsewhere",
            ),
            Self::HeaderReplaced(dir) => {
                write!(
                    f,
                    "the header of {} is another volume's now, so what this view stores may not open again",
                    escape(dir)
                )
            }
            Self::LowerDeleted(dir) => {
                write!(f, "{} has been deleted, so nothing can be stored", escape(dir))
            }
            Self::LowerReplaced { dir, moved_to } => {
                write!(f, "the view has stopped, because another folder is at {} now", escape(dir))?;
                match moved_to {
                    Some(old) => write!(f, "; what it saved is in {}", escape(old)),
                    None => f.write_str(
                        "; a file system was mounted or unmounted there, or the server replaced it",
                    ),
                }
            }
            Self::DeadView => {
                f.write_str("the daemon has ended, and the view only keeps saves out of the folder under it")
            }
            Self::DeadViewCleared(view) => {
                write!(f, "cleared the view {}, whose daemon had ended", escape(view))
            }
            Self::DaemonUnreachable => f.write_str("the daemon does not answer"),
            Self::SyncUnconfirmed(view) => {
                write!(f, "unmounted {}, but found no daemon to confirm the last sync", escape(view))
            }
            Self::CheckingInUse(dir) => {
                write!(
                    f,
                    "{} is mounted or being repaired, so a write under way may look like a fault",
                    escape(dir)
                )
            }
            Self::NoCrashPromise { dir, naming } => {
                let names = if naming == Naming::Plain { " whose names are not encrypted" } else { "" };
                write!(
                    f,
                    "{} is a gocryptfs volume{names}: a crash during a write can damage data that was synced",
                    escape(dir)
                )
            }
            Self::ReadOnlyInDoubt { dir, doubt } => {
                write!(f, "the view of {} is read-only: {}", escape(dir), gocryptfs::describe_doubt(doubt))
            }
            Self::CoverHidesCiphertext(dir) => write!(
                f,
                "the view hides the ciphertext in {}, so a backup of it would copy clear text",
                escape(dir)
            ),
            Self::CiphertextShutToRoot(path) => {
                write!(f, "only you can read {}, and root cannot", escape(path))
            }
            Self::WritesLost(reason) => write!(f, "not all that was written could be stored: {reason}"),
            Self::KeyMaySwap => f.write_str("the key cannot be locked in memory, and may reach the swap"),
            Self::NewFilesAreOwners { owner } => write!(
                f,
                "files that they create will belong to {}: only a daemon of root's can give them away",
                crate::system::user_name(owner)
            ),
            Self::ModesKeepOut(view) => write!(f, "the mode of {} still keeps other users out", escape(view)),
            Self::AlsoClearAt(view) => {
                write!(f, "the volume is mounted already, and shows on {} too", escape(view))
            }
            Self::StillMountedAt(view) => write!(f, "the same view is still mounted on {}", escape(view)),
        }
    }
}

/// The first few, escaped and without their folder.
pub fn file_names(paths: &[PathBuf]) -> String {
    let names = Vec::from_iter(paths.iter().filter_map(|path| path.file_name()).map(escape));
    some_of(&names, names.len())
}
