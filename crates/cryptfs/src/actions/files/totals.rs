//! What work without a mount reports: warnings about single entries, a summary, and the final error.

use std::path::Path;

use cryptfs_tools::Paths;
use cryptfs_tools::copy::Workload;
use cryptfs_tools::read::EntryError;
use indicatif::HumanBytes;

use crate::diagnostic::{DAMAGE, Diagnostic, Result};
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
    /// Metadata that copies have not got.
    pub losses: u64,
}

impl CopyTotals {
    /// Counts one entry's error.
    pub fn count(&mut self, error: &EntryError) -> &Self {
        match error {
            EntryError::Damaged(_) => self.damaged += 1,
            EntryError::Lost(..) => self.losses += 1,
            EntryError::SplitLink => self.split += 1,
            EntryError::Unencrypted => self.unencrypted += 1,
            _ => self.failed += u64::from(error.is_failure()),
        }
        self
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
    output::tell("warning", &format!("{entry}: {error}"));
}

fn shown(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".into() } else { escape(path) }
}
