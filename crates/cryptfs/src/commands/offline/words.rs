//! What is said of work without a mount.

use std::path::Path;

use cryptfs_tools::check::Paths;
use cryptfs_tools::copy::{self as offline, Damage, MAX_DEPTH, Metadata, Refusal, Tally, Trouble};
use indicatif::HumanBytes;

use crate::advice::{DAMAGE, Report, UPGRADE};
use crate::error::{Error, Result, failure, reason};
use crate::output::{self, escape};

impl From<offline::Error> for Error {
    fn from(error: offline::Error) -> Self {
        match error {
            offline::Error::Volume(error) => error.into(),
            offline::Error::Refused { path, refusal } => {
                let (line, hint) = refused(&escape(path), &refusal);
                failure(line, hint)
            }
            offline::Error::Full { path, source } => failure(
                format!("cannot write to {}: {}", escape(path), reason(&source)),
                "nothing is lost: free some space, or go on with a `cp -a` of the folder on larger storage, and run the same command again",
            ),
        }
    }
}

fn refused(path: &str, refusal: &Refusal) -> (String, String) {
    let (line, hint): (String, &str) = match refusal {
        Refusal::NoSuchPath => (
            format!("the volume has no {path}"),
            "give a path from the volume's root; `cryptfs ls` lists what is there",
        ),
        Refusal::PathLeadsUp => (format!("{path} has .. in it"), "give a path from the volume's root"),
        Refusal::NotAFolder => (
            format!("{path} is not a folder"),
            "links are not followed; `cryptfs ls -l` shows where one leads",
        ),
        Refusal::NotAFile => (
            format!("{path} is not a regular file"),
            "name a file in the volume; links are not followed, and `cryptfs ls -l` shows where one leads",
        ),
        Refusal::TooDeep => (
            format!("{path} has folders nested more than {MAX_DEPTH} deep"),
            "move the deepest folders further up",
        ),
        Refusal::Unread => (
            format!("not all of {path} could be read, so no file was moved"),
            "mend the causes named above, and run the same command again",
        ),
        Refusal::HoldsTarget => {
            (format!("{path} would be copied into itself"), "choose folders that lie apart")
        }
        Refusal::OtherDevice => (
            format!("{path} is another file system or subvolume"),
            "unmount it, or move it out of the folder",
        ),
        Refusal::OthersEntry => (
            format!("this user cannot keep the owner and group of {path}"),
            "run this as root, or pass --allow-metadata-loss to make such files yours",
        ),
        Refusal::TimesNotKept => (
            format!("this storage does not let this user set file times, so those of {path} cannot be kept"),
            "mount the storage so that its files are yours (for SMB, with uid=), or pass --allow-metadata-loss",
        ),
        Refusal::SplitLink => (
            format!("{path} is a hard link, and this SMB mount does not say of which file"),
            "mount the share again with `serverino`, or pass --allow-metadata-loss to make it a file of its own",
        ),
        Refusal::LinkTooLong => (
            format!("the target of the link {path} is over 3,039 bytes, and too long to encrypt"),
            "remove the link, or give it a shorter target",
        ),
        Refusal::NameReserved => (
            format!("{path} has a name that the volume needs for itself"),
            "rename it, or move it into a folder within",
        ),
        Refusal::NameForbidden => (
            format!("this storage does not take the name of {path}, for its length or its characters"),
            "rename it in a view, or use `cryptfs export` to put the clear files on other storage",
        ),
        Refusal::LooksEncrypted => (
            format!("{path} looks like a file of a volume whose header is elsewhere or lost"),
            "if it is, mount it with --header or --recovery-key; if it is a clear file, pass --force",
        ),
        Refusal::DamagedName => (
            format!("the name of {path} does not decrypt, so it would stay under the old key"),
            "run `cryptfs check --repair` first, or pass --force to go on without it",
        ),
        Refusal::Unencrypted => (
            format!("{path} is unencrypted"),
            "run `cryptfs adopt` first, which takes such files into the volume",
        ),
        Refusal::KeptOriginals => (
            format!("{path} holds originals that would stay under the old key"),
            "delete that folder or move it elsewhere, or pass --force to leave it",
        ),
        Refusal::PlainNames => (
            format!("{path} has plain names, so a clear file cannot lie beside its encrypted one"),
            "use `cryptfs export`, or migrate it with `cryptfs encrypt` and decrypt that",
        ),
        Refusal::NoRoom { needed, free } => (
            format!("{path} has {} free, and needs {}", HumanBytes(*free), HumanBytes(*needed)),
            "that is its largest file, and what all files grow by: free some space, or pass --force to try anyway",
        ),
        Refusal::NoInodes(needed) => (
            format!("the storage of {path} has fewer than the {needed} free inodes that it needs"),
            "every folder exists twice until the end: delete other files, or copy the folder to larger storage",
        ),
        Refusal::FileTooLarge => (
            format!("{path} would be too large for this file system once it is encrypted"),
            "split it, or move it out of the folder",
        ),
        Refusal::MoveRuns => (format!("another cryptfs is moving the files in {path}"), "wait for it to end"),
        Refusal::MarkerUnusable => {
            return (
                format!("{path}, which records an unfinished move, is damaged, forged or of a later version"),
                format!("{UPGRADE} or restore it from a backup; if no move was begun here, delete it"),
            );
        }
        Refusal::OtherHeader => (
            format!("the unfinished move in {path} was begun for another key"),
            "give the --header or --name that it was begun with, or pass --recovery-key and its latest recovery key",
        ),
    };
    (line, hint.into())
}

/// Prints one entry's trouble. Its stored path, from `stored_in`, is given where people may need it.
pub fn tell(stored_in: Option<&Path>, paths: &Paths, trouble: &Trouble) {
    let stored = stored_in.map(|dir| escape(dir.join(&paths.stored)));
    let entry = match (&paths.clear, stored) {
        (Some(clear), Some(stored)) if matches!(trouble, Trouble::Damaged(_) | Trouble::Failed(_)) => {
            format!("{} (stored as {stored})", shown(clear))
        }
        (Some(clear), _) => shown(clear),
        (None, stored) => stored.unwrap_or_else(|| escape(&paths.stored)),
    };
    output::tell("warning", &format!("{entry}: {}", describe(trouble)));
}

fn shown(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".into() } else { escape(path) }
}

fn describe(trouble: &Trouble) -> String {
    const ARRIVING: &str = "if it is still being copied or synced, let the transfer finish";
    let part = |what: &Metadata| match what {
        Metadata::Owner => "owner",
        Metadata::Attribute => "attributes",
        Metadata::Mode => "mode",
        Metadata::Times => "times",
    };
    match trouble {
        Trouble::Damaged(Damage::Name) => "its name is damaged or of another key, so it is left out".into(),
        Trouble::Damaged(Damage::MadeUpName) => {
            "its own name is damaged or lacks its .name file, so it has this made-up one".into()
        }
        Trouble::Damaged(Damage::Contents(offset)) => {
            format!("damaged, first at byte {offset}; zeros stand for what is lost; {ARRIVING}")
        }
        Trouble::Damaged(Damage::Ending) => {
            format!("its end is damaged: it was cut short, or a write was interrupted; {ARRIVING}")
        }
        Trouble::Damaged(Damage::NotReplacing) => {
            "damaged, so it does not replace the file that has its name".into()
        }
        Trouble::Damaged(Damage::Link) => "the link's target is damaged, so it is left out".into(),
        Trouble::Damaged(Damage::Attribute) => "an attribute is damaged, and is left out".into(),
        Trouble::Failed(error) => reason(error),
        Trouble::Exists => "left out, as something else has its name".into(),
        Trouble::Changed => "left out, as it changed meanwhile".into(),
        Trouble::Unencrypted => "it is unencrypted and no part of the volume, so it is left out".into(),
        Trouble::Device => "left out, as it is a device; delete it".into(),
        Trouble::InUse => "left out, as a program has it open for writing".into(),
        Trouble::BadCopy => "left out, as its copy read back wrong; the disk may be failing".into(),
        Trouble::WouldLose(what, error) => format!(
            "left out, as its {} cannot be kept ({}); --allow-metadata-loss moves it anyway",
            part(what),
            reason(error)
        ),
        Trouble::Lost(what, error) => format!("its {} could not be kept: {}", part(what), reason(error)),
        Trouble::SplitLink => "it is a hard link, and was copied as a file of its own".into(),
        Trouble::Renamed(name) => format!("something else has its name, so it is now {}", escape(name)),
    }
}

/// Such as "Imported 3 files, 2 MiB."
pub fn summary(done: &str, tally: &Tally) -> String {
    let present =
        if tally.present > 0 { format!(" {} were there already.", tally.present) } else { String::new() };
    format!(
        "{done} {}, {}.{present}",
        output::count(tally.copied.entries, "file"),
        HumanBytes(tally.copied.bytes)
    )
}

/// The error that troubles add up to. Damage counts first. `hint` is for other failures.
pub fn verdict(dir: &Path, tally: &Tally, hint: &str) -> Result<()> {
    match *tally {
        Tally { damaged: damaged @ 1.., .. } => Err(Report::new(
            format!("found {} in {}", output::count(damaged, "fault"), escape(dir)),
            "all else was read; restore what is named above from a backup, and see `cryptfs check`",
            DAMAGE,
        )
        .into()),
        Tally { failed: 1, .. } => Err(failure("1 entry was left out", hint)),
        Tally { failed: failed @ 2.., .. } => Err(failure(format!("{failed} entries were left out"), hint)),
        Tally { unencrypted: files @ 1.., .. } => Err(failure(
            format!("left out {} in {}", output::count(files, "unencrypted file"), escape(dir)),
            "`cryptfs adopt` takes such files into the volume",
        )),
        Tally { split: split @ 1.., .. } => Err(failure(
            format!("all was copied, but {} could not be kept", output::count(split, "hard link")),
            "this SMB mount does not say which names are one file: to keep them, mount it again with `serverino`, and copy into an empty folder",
        )),
        _ => Ok(()),
    }
}
