//! The warnings about single entries, the summary and the final error of work without a mount.

use std::path::Path;

use cryptfs_tools::Paths;
use cryptfs_tools::copy::{DamagedPart, EntryError, MetadataKind, Workload};
use indicatif::HumanBytes;

use crate::diagnostic::{DAMAGE, Diagnostic, Result, reason};
use crate::output::{self, escape};

/// What a command has copied, and what it has met on the way.
#[derive(Clone, Copy, Default)]
pub struct CopyTotals {
    /// The entries that were created, without the folders.
    pub copied: Workload,
    /// Entries that were there already, with the same contents.
    pub present: u64,
    /// Errors that are damage.
    pub damaged: u64,
    /// Entries that were left out for any other reason.
    pub failed: u64,
    /// Hard links that became files of their own.
    pub split: u64,
    /// Entries that were left out because they are unencrypted.
    pub unencrypted: u64,
}

impl CopyTotals {
    /// Counts one entry's error.
    pub fn count(&mut self, error: &EntryError) {
        match error {
            EntryError::Damaged(_) => self.damaged += 1,
            EntryError::SplitLink => self.split += 1,
            EntryError::Unencrypted => self.unencrypted += 1,
            _ => self.failed += u64::from(error.is_failure()),
        }
    }

    /// Such as "Imported 3 files, 2 MiB."
    pub fn summary(&self, done: &str) -> String {
        let present =
            if self.present > 0 { format!(" {} were there already.", self.present) } else { String::new() };
        format!(
            "{done} {}, {}.{present}",
            output::count(self.copied.entries, "file"),
            HumanBytes(self.copied.bytes)
        )
    }

    /// The command's error, if any entry had one. Damage counts first. `hint` is for other failures.
    pub fn result(&self, dir: &Path, hint: &str) -> Result<()> {
        match *self {
            Self { damaged: damaged @ 1.., .. } => Err(Diagnostic::new(
                format!("found {} in {}", output::count(damaged, "fault"), escape(dir)),
                "all else was read; restore what is named above from a backup, and see `cryptfs check`",
            )
            .with_code(DAMAGE)),
            Self { failed: 1, .. } => Err(Diagnostic::new("1 entry was left out", hint)),
            Self { failed: failed @ 2.., .. } => {
                Err(Diagnostic::new(format!("{failed} entries were left out"), hint))
            }
            Self { unencrypted: files @ 1.., .. } => Err(Diagnostic::new(
                format!("left out {} in {}", output::count(files, "unencrypted file"), escape(dir)),
                "`cryptfs adopt` takes such files into the volume",
            )),
            Self { split: split @ 1.., .. } => Err(Diagnostic::new(
                format!("all was copied, but {} could not be kept", output::count(split, "hard link")),
                "this SMB mount does not say which names are one file: to keep them, mount it again with `serverino`, and copy into an empty folder",
            )),
            _ => Ok(()),
        }
    }
}

/// Prints one entry's error as a warning. Its stored path, from `stored_in`, is given where people may need it.
pub fn warn_of(stored_in: Option<&Path>, paths: &Paths, error: &EntryError) {
    let stored = stored_in.map(|dir| escape(dir.join(&paths.stored)));
    let entry = match (&paths.clear, stored) {
        (Some(clear), Some(stored)) if matches!(error, EntryError::Damaged(_) | EntryError::Failed(_)) => {
            format!("{} (stored as {stored})", shown(clear))
        }
        (Some(clear), _) => shown(clear),
        (None, stored) => stored.unwrap_or_else(|| escape(&paths.stored)),
    };
    output::tell("warning", &format!("{entry}: {}", describe(error)));
}

fn shown(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".into() } else { escape(path) }
}

fn describe(error: &EntryError) -> String {
    const ARRIVING: &str = "if it is still being copied or synced, let the transfer finish";
    let part = |what: &MetadataKind| match what {
        MetadataKind::Owner => "owner",
        MetadataKind::Xattr => "attributes",
        MetadataKind::Mode => "mode",
        MetadataKind::Times => "times",
    };
    match error {
        EntryError::Damaged(DamagedPart::Name) => {
            "its name is damaged or of another key, so it is left out".into()
        }
        EntryError::Damaged(DamagedPart::MadeUpName) => {
            "its own name is damaged or lacks its .name file, so it has this made-up one".into()
        }
        EntryError::Damaged(DamagedPart::Contents(offset)) => {
            format!("damaged, first at byte {offset}; zeros stand for what is lost; {ARRIVING}")
        }
        EntryError::Damaged(DamagedPart::Ending) => {
            format!("its end is damaged: it was cut short, or a write was interrupted; {ARRIVING}")
        }
        EntryError::Damaged(DamagedPart::NotReplacing) => {
            "damaged, so it does not replace the file that has its name".into()
        }
        EntryError::Damaged(DamagedPart::Link) => "the link's target is damaged, so it is left out".into(),
        EntryError::Damaged(DamagedPart::Xattr) => "an attribute is damaged, and is left out".into(),
        EntryError::Failed(error) => reason(error),
        EntryError::Exists => "left out, as something else has its name".into(),
        EntryError::Changed => "left out, as it changed meanwhile".into(),
        EntryError::Unencrypted => "it is unencrypted and no part of the volume, so it is left out".into(),
        EntryError::Device => "left out, as it is a device; delete it".into(),
        EntryError::InUse => "left out, as a program has it open for writing".into(),
        EntryError::BadCopy => "left out, as its copy read back wrong; the disk may be failing".into(),
        EntryError::WouldLose(what, error) => format!(
            "left out, as its {} cannot be kept ({}); --allow-metadata-loss moves it anyway",
            part(what),
            reason(error)
        ),
        EntryError::Lost(what, error) => format!("its {} could not be kept: {}", part(what), reason(error)),
        EntryError::SplitLink => "it is a hard link, and was copied as a file of its own".into(),
        EntryError::Renamed(name) => format!("something else has its name, so it is now {}", escape(name)),
    }
}
