//! `cryptfs locate`: from a clear path to the stored one and back, also for an entry that has been deleted.

use std::path::{Path, PathBuf};

use cryptfs_tools::copy::{AbsentEntry, no_clear_path};
use cryptfs_tools::read::{VolumeEntry, VolumeReader};

use super::readable::ReadableVolume;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::os::paths;
use crate::output::escape;

/// Both paths of an entry. Each is `.` for the root.
pub struct Located {
    pub clear: PathBuf,
    pub stored: PathBuf,
    /// The stored files that hold the long names in it.
    pub side_files: Vec<PathBuf>,
    /// Whether it was named by its clear path.
    pub was_clear: bool,
    /// If it is not there, this says so, and how to get it back.
    pub absence: Option<Diagnostic>,
}

/// Takes `path` for a clear one, or else for a stored one. An entry that exists goes before one that does not.
pub fn locate(readable: &ReadableVolume, path: &Path) -> Result<Located> {
    match readable.find(path) {
        Ok(mut found) => {
            let (reader, entry) = found.remove(0);
            return Ok(present(reader, &entry, true));
        }
        Err(error) if is_absent(&error) => {}
        Err(error) => return Err(error),
    }
    let (inner, mut failure) = (within(&readable.dir, path), None);
    let candidates = || inner.as_deref().into_iter().chain([path]);
    for reader in &readable.readers {
        match inner
            .as_ref()
            .and_then(|inner| reader.find_stored(inner).ok())
            .map_or_else(|| reader.find_stored(path), Ok)
        {
            Ok(entry) if entry.paths.clear.is_some() => return Ok(present(reader, &entry, false)),
            Ok(_) => failure = Some(no_clear_path(path)),
            Err(error) if is_absent(&error) => failure = failure.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    let reader = match (failure, readable.sole_reader()) {
        (Some(error), Some(_)) if !is_absent(&error) => return Err(error),
        (_, Some(reader)) => reader,
        (failure, None) => return Err(failure.unwrap_or_else(|| no_clear_path(path))),
    };
    let by_stored = candidates().find_map(|stored| reader.absent_by_stored(stored).transpose());
    Ok(match by_stored {
        Some(entry) => absent(reader, entry?, false),
        None => absent(reader, reader.absent_by_clear(path)?, true),
    })
}

fn is_absent(error: &Diagnostic) -> bool {
    matches!(error.cause, Some(Cause::NoSuchPath))
}

/// The rest of a path that leads through `dir`, as in a sync tool's message. Its last component is not followed.
fn within(dir: &Path, path: &Path) -> Option<PathBuf> {
    let parent = paths::resolve(&Path::new(".").join(path.parent()?)).ok()?;
    Some(parent.strip_prefix(dir).ok()?.join(path.file_name()?))
}

fn present(reader: &VolumeReader, entry: &VolumeEntry, was_clear: bool) -> Located {
    let stored = if entry.paths.stored.as_os_str().is_empty() { Path::new(".") } else { &entry.paths.stored };
    let side_files = reader.side_files(stored);
    Located { clear: entry.path().into(), stored: stored.into(), side_files, was_clear, absence: None }
}

fn absent(reader: &VolumeReader, entry: AbsentEntry, was_clear: bool) -> Located {
    let may_be_shown_name = entry.may_have_shown_name();
    let AbsentEntry { clear, stored, present } = entry;
    let front = |path: &Path, names| escape(PathBuf::from_iter(path.iter().take(names)));
    let depth = clear.iter().count();
    let mut message = format!("the volume has no {}", escape(&clear));
    if present + 1 < depth {
        message += &format!(", nor the folder {}", front(&clear, present + 1));
    }
    let side_files = reader.side_files(&stored);
    if was_clear && may_be_shown_name {
        message += "; if that was a conflict copy or a rescued entry, its stored name was another and cannot be worked out";
    }
    let mut hint = String::from("check the path; if it was deleted, restore its stored path from a backup");
    if !side_files.is_empty() {
        hint += &format!(", together with {}", Vec::from_iter(side_files.iter().map(escape)).join(" and "));
    }
    if was_clear && may_be_shown_name {
        hint += "; for such an entry, search the backup with `cryptfs ls -R --json`";
    } else if was_clear && depth > 1 {
        hint += &format!(
            "; if the backup lacks that, a folder was renamed or made anew: restore {} to another place, \
             and search that with `cryptfs ls -R --header HEADER`",
            front(&stored, present.max(1))
        );
    }
    Located { clear, stored, side_files, was_clear, absence: Some(Diagnostic::new(message, hint)) }
}
