//! The warnings about single entries, the summary and the final error of work without a mount.

use std::path::Path;

use cryptfs_tools::check::Paths;
use cryptfs_tools::copy::{Damage, Metadata, Tally, Trouble};
use indicatif::HumanBytes;

use crate::diagnostic::{DAMAGE, Diagnostic, Result, reason};
use crate::output::{self, escape};

/// Prints one entry's trouble. Its stored path, from `stored_in`, is given where people may need it.
pub fn warn_of(stored_in: Option<&Path>, paths: &Paths, trouble: &Trouble) {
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
pub fn final_result(dir: &Path, tally: &Tally, hint: &str) -> Result<()> {
    match *tally {
        Tally { damaged: damaged @ 1.., .. } => Err(Diagnostic::new(
            format!("found {} in {}", output::count(damaged, "fault"), escape(dir)),
            "all else was read; restore what is named above from a backup, and see `cryptfs check`",
        )
        .with_code(DAMAGE)),
        Tally { failed: 1, .. } => Err(Diagnostic::new("1 entry was left out", hint)),
        Tally { failed: failed @ 2.., .. } => {
            Err(Diagnostic::new(format!("{failed} entries were left out"), hint))
        }
        Tally { unencrypted: files @ 1.., .. } => Err(Diagnostic::new(
            format!("left out {} in {}", output::count(files, "unencrypted file"), escape(dir)),
            "`cryptfs adopt` takes such files into the volume",
        )),
        Tally { split: split @ 1.., .. } => Err(Diagnostic::new(
            format!("all was copied, but {} could not be kept", output::count(split, "hard link")),
            "this SMB mount does not say which names are one file: to keep them, mount it again with `serverino`, and copy into an empty folder",
        )),
        _ => Ok(()),
    }
}
