//! Removes the originals that have been moved, unless a program has changed them meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use cryptfs_volume::names::temp_copy_name;
use lowerfs::errno::unless_absent;
use lowerfs::{Durability, Replace, Status, StoredName, locks, storage};
use rustix::io::Errno;

use super::dir_pair::candidate_names;
use super::file_copy::{FileCopy, NameOccupant};
use super::inventory::{DirIndex, SourceName};
use super::transfer::{CopyJob, Transfer};
use crate::layered::LayeredDir;
use crate::read::{EntryError, SourceFile};

/// Those of `dirs` and their ancestors that no longer have the path that the inventory found them under.
pub(super) fn renamed_dirs(transfer: &Transfer<'_>, dirs: BTreeSet<DirIndex>) -> HashSet<DirIndex> {
    let Transfer { inventory, pairs, .. } = transfer;
    let is_named = |index, name: &SourceName| -> Result<bool, EntryError> {
        let there = pairs.get(name.dir)?.source.lower.status_of(&name.stored)?;
        Ok(there.map(|it| it.identity) == Some(Status::of(&pairs.get(index)?.source.lower)?.identity))
    };
    let (mut all, mut renamed) = (BTreeSet::new(), HashSet::new());
    for dir in dirs {
        // This stops at the first ancestor that is known.
        inventory.ancestors(dir).all(|index| all.insert(index));
    }
    for (index, name) in all.into_iter().map(|index| (index, inventory.dir_name(index))) {
        if renamed.contains(&name.dir) || !is_named(index, &name).unwrap_or(false) {
            renamed.insert(index);
        }
    }
    renamed
}

/// Removes each name of an original whose copy is durable. A damaged one stays.
pub(super) fn remove_file(transfer: &Transfer<'_>, job: &CopyJob, copy: &FileCopy) -> Result<(), EntryError> {
    if copy.is_damaged() {
        transfer.reporter.keep(job.names.iter().map(|name| transfer.inventory.paths_of(name)));
        return Ok(());
    }
    // This is asked only once, since removing a name changes the ctime.
    let (source, is_unchanged) = (&copy.source, copy.source.is_unchanged()?);
    for (name, target) in job.names.iter().zip(&copy.targets) {
        let pair = transfer.pairs.get(name.dir)?;
        let reason = reason_to_keep(&pair.source, &name.stored, source).and_then(|reason| match reason {
            None if is_unchanged => remove_unless_changed(&pair.source, name, source),
            None => Ok(Some(EntryError::Changed)),
            reason => Ok(reason),
        });
        // If another program has removed the original, it may count on the copy.
        let Some(reason) = unless_absent(reason)?.flatten() else { continue };
        // This frees the name for the version that the next try copies.
        if target.occupant == NameOccupant::Nothing {
            pair.target.lower.remove(&target.stored)?;
        }
        transfer.report(name, reason);
    }
    Ok(())
}

/// The last check is made under a temporary name that no program knows, so nothing can come between it and the `unlink`.
fn remove_unless_changed(
    dir: &LayeredDir,
    name: &SourceName,
    source: &SourceFile,
) -> io::Result<Option<EntryError>> {
    let (lower, temp) = (&dir.lower, temp_copy_name());
    lower.rename(&name.stored, lower, &temp, Replace::No)?;
    let reason = reason_to_keep(dir, &temp, source);
    if let Ok(None) = reason {
        return lower.remove(&temp).map(|()| None);
    }
    let (mut back, mut others) = (name.stored.clone(), candidate_names(&name.clear).skip(1));
    while let Err(error) = lower.rename(&temp, lower, &back, Replace::No) {
        let other = others.next().filter(|_| error.kind() == ErrorKind::AlreadyExists).ok_or(error)?;
        back = dir.stored_name(&other)?;
        dir.before_create(&other, &back, Durability::Synced)?;
    }
    reason
}

fn reason_to_keep(
    dir: &LayeredDir,
    stored: &StoredName,
    source: &SourceFile,
) -> io::Result<Option<EntryError>> {
    let (seen, fd) = (&source.status, source.file.as_fd());
    // A read lease is refused while a program has the file open or mapped for writing. But a network file system gives
    // the same answer whenever its server has granted no delegation.
    if seen.kind.is_file()
        && locks::try_read_lease(fd) == Err(Errno::AGAIN)
        && storage::is_remote(fd) != Ok(true)
    {
        return Ok(Some(EntryError::InUse));
    }
    let now = dir.lower.status_of(stored)?.ok_or(ErrorKind::NotFound)?;
    let is_untouched = (now.identity, now.size, now.modified) == (seen.identity, seen.size, seen.modified);
    Ok((!is_untouched).then_some(EntryError::Changed))
}

/// Removes one level at a time, deepest first. A folder's side files may go only once all entries that needed them are
/// durably gone.
pub(super) fn remove_dirs(transfer: &Transfer<'_>, mut dirs: Vec<DirIndex>) -> io::Result<()> {
    let depth = |index: &DirIndex| transfer.inventory.dir(*index).depth;
    dirs.sort_by_key(|index| Reverse(depth(index)));
    for level in dirs.chunk_by(|one, other| depth(one) == depth(other)) {
        for &index in level {
            remove_dir(transfer, index).unwrap_or_else(|error| transfer.report_dir(index, error));
        }
        transfer.pairs.syncfs()?;
    }
    Ok(())
}

/// Removes a folder with its litter. It stays if it holds anything else.
fn remove_dir(transfer: &Transfer<'_>, index: DirIndex) -> Result<(), EntryError> {
    let own = transfer.inventory.dir_name(index);
    let (pair, parent) = (transfer.pairs.get(index)?, transfer.pairs.get(own.dir)?);
    parent
        .source
        .remove_dir(&own.stored, &pair.source, pair.needs_fsync)
        .map(drop)
        .map_err(EntryError::in_source)
}
