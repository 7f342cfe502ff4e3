//! Diagnostics for the errors that end a whole copy or conversion in `cryptfs-tools`.

use cryptfs_tools::copy::{CopyError, MAX_DEPTH, RefusalReason};
use indicatif::HumanBytes;

use super::{Diagnostic, UPGRADE, reason};
use crate::output::escape;

impl From<CopyError> for Diagnostic {
    fn from(error: CopyError) -> Self {
        match error {
            CopyError::Volume(error) => error.into(),
            CopyError::Refused(path, reason) => refused(&escape(path), &reason),
            CopyError::Full(path, source) => Self::new(
                format!("cannot write to {}: {}", escape(path), reason(&source)),
                "nothing is lost: free some space, or go on with a `cp -a` of the folder on larger storage, and run the same command again",
            ),
        }
    }
}

fn refused(path: &str, reason: &RefusalReason) -> Diagnostic {
    let (line, hint): (String, &str) = match reason {
        RefusalReason::NoSuchPath => (
            format!("the volume has no {path}"),
            "give a path from the volume's root; `cryptfs ls` lists what is there",
        ),
        RefusalReason::PathLeadsUp => (format!("{path} has .. in it"), "give a path from the volume's root"),
        RefusalReason::NotAFolder => (
            format!("{path} is not a folder"),
            "links are not followed; `cryptfs ls -l` shows where one leads",
        ),
        RefusalReason::NotAFile => (
            format!("{path} is not a regular file"),
            "name a file in the volume; links are not followed, and `cryptfs ls -l` shows where one leads",
        ),
        RefusalReason::TooDeep => (
            format!("{path} has folders nested more than {MAX_DEPTH} deep"),
            "move the deepest folders further up",
        ),
        RefusalReason::Unread => (
            format!("not all of {path} could be read, so no file was moved"),
            "mend the causes named above, and run the same command again",
        ),
        RefusalReason::HoldsTarget => {
            (format!("{path} would be copied into itself"), "choose folders that lie apart")
        }
        RefusalReason::OtherDevice => (
            format!("{path} is another file system or subvolume"),
            "unmount it, or move it out of the folder",
        ),
        RefusalReason::OthersEntry => (
            format!("this user cannot keep the owner and group of {path}"),
            "run this as root, or pass --allow-metadata-loss to make such files yours",
        ),
        RefusalReason::TimesNotKept => (
            format!("this storage does not let this user set file times, so those of {path} cannot be kept"),
            "mount the storage so that its files are yours (for SMB, with uid=), or pass --allow-metadata-loss",
        ),
        RefusalReason::SplitLink => (
            format!("{path} is a hard link, and this SMB mount does not say of which file"),
            "mount the share again with `serverino`, or pass --allow-metadata-loss to make it a file of its own",
        ),
        RefusalReason::LinkTooLong => (
            format!("the target of the link {path} is over 3,039 bytes, and too long to encrypt"),
            "remove the link, or give it a shorter target",
        ),
        RefusalReason::NameReserved => (
            format!("{path} has a name that the volume needs for itself"),
            "rename it, or move it into a folder within",
        ),
        RefusalReason::NameForbidden => (
            format!("this storage does not take the name of {path}, for its length or its characters"),
            "rename it in a view, or use `cryptfs export` to put the clear files on other storage",
        ),
        RefusalReason::LooksEncrypted => (
            format!("{path} looks like a file of a volume whose header is elsewhere or lost"),
            "if it is, mount it with --header or --recovery-key; if it is a clear file, pass --force",
        ),
        RefusalReason::DamagedName => (
            format!("the name of {path} does not decrypt, so it would stay under the old key"),
            "run `cryptfs check --repair` first, or pass --force to go on without it",
        ),
        RefusalReason::Unencrypted => (
            format!("{path} is unencrypted"),
            "run `cryptfs adopt` first, which takes such files into the volume",
        ),
        RefusalReason::KeptOriginals => (
            format!("{path} holds originals that would stay under the old key"),
            "delete that folder or move it elsewhere, or pass --force to leave it",
        ),
        RefusalReason::PlainNames => (
            format!("{path} has plain names, so a clear file cannot lie beside its encrypted one"),
            "use `cryptfs export`, or migrate it with `cryptfs encrypt` and decrypt that",
        ),
        RefusalReason::NoRoom { needed, free } => (
            format!("{path} has {} free, and needs {}", HumanBytes(*free), HumanBytes(*needed)),
            "that is its largest file, and what all files grow by: free some space, or pass --force to try anyway",
        ),
        RefusalReason::NoInodes(needed) => (
            format!("the storage of {path} has fewer than the {needed} free inodes that it needs"),
            "every folder exists twice until the end: delete other files, or copy the folder to larger storage",
        ),
        RefusalReason::FileTooLarge => (
            format!("{path} would be too large for this file system once it is encrypted"),
            "split it, or move it out of the folder",
        ),
        RefusalReason::MoveRuns => {
            (format!("another cryptfs is moving the files in {path}"), "wait for it to end")
        }
        RefusalReason::MarkerUnusable => {
            return Diagnostic::new(
                format!("{path}, which records an unfinished move, is damaged, forged or of a later version"),
                format!("{UPGRADE} or restore it from a backup; if no move was begun here, delete it"),
            );
        }
        RefusalReason::OtherHeader => (
            format!("the unfinished move in {path} was begun for another key"),
            "give the --header or --name that it was begun with, or pass --recovery-key and its latest recovery key",
        ),
    };
    Diagnostic::new(line, hint)
}
