//! Deletes from a mirror what its source no longer has.

use std::io;
use std::os::fd::AsFd;

use lowerfs::{Status, storage};

use super::comparison::{Comparison, Finding, SourceDir, StoredDir, StoredEntry};
use super::rounds::RoundObserver;
use super::survey::Surplus;
use crate::copy::dir_pair::remove_temp_copies;
use crate::copy::plan::DirWork;
use crate::copy::transfer::Transfer;
use crate::layered::LayeredDir;
use crate::read::EntryError;

/// Compares each folder again, since the copy may have taken long. It stops at the first read error, or at the `limit`
/// that the survey has counted and the guards have seen. It gives the number of entries that it has deleted.
pub(super) fn prune(
    transfer: &Transfer<'_>,
    comparison: &Comparison<'_>,
    surplus: &[Surplus],
    limit: u64,
    rounds: &RoundObserver<'_>,
) -> u64 {
    let mut deleted = 0;
    let mut prune_dir = |&Surplus { index, ref paths, device }: &Surplus| -> Result<(), EntryError> {
        let pair = transfer.pairs.get(index)?;
        let target = StoredDir { dir: pair.target.clone(), paths: paths.clone() };
        let needs_sync = !storage::has_one_journal(target.dir.lower.as_fd())?;
        let source = SourceDir::listed(&pair.source, transfer.inventory.dir(index).entries)?;
        if Status::fresh(&pair.source.lower)?.identity.device != device {
            return Err(EntryError::Changed);
        }
        // On some storage, a listing skips entries when others are deleted during it.
        let (mut before, mut is_over_limit) = (None, false);
        while before.replace(deleted) != Some(deleted) {
            comparison.for_each(&source, &target, |finding| {
                let entry = match finding {
                    Finding::InTheWay(entry) => entry,
                    Finding::Extra(entry) if !rounds.has_missed_change() => entry,
                    _ => return,
                };
                comparison.for_each_within(&target, entry, |parent, entry, own| {
                    is_over_limit |= deleted == limit;
                    let is_gone = !is_over_limit
                        && !rounds.has_read_error()
                        && delete(&parent.dir, entry, own, needs_sync)?;
                    deleted += u64::from(is_gone);
                    Ok(is_gone)
                });
            })?;
        }
        pair.sync_target()?;
        if is_over_limit { Err(EntryError::Changed) } else { Ok(()) }
    };
    for folder in surplus.iter().take_while(|_| !rounds.has_read_error()) {
        prune_dir(folder).unwrap_or_else(|error| transfer.report_dir(folder.index, error));
    }
    if let Some(plan) = transfer.plan.filter(|_| rounds.withholds_deletions()) {
        // These folders are not finished, and their old metadata tells the next run so.
        surplus.iter().for_each(|folder| plan.dirs.lock()[folder.index as usize] = DirWork::Nothing);
    }
    deleted
}

/// `own` is the entry itself, if it is a folder.
fn delete(
    parent: &LayeredDir,
    entry: &StoredEntry,
    own: Option<&LayeredDir>,
    needs_sync: bool,
) -> io::Result<bool> {
    match own {
        None => parent.lower.remove(&entry.stored)?,
        Some(dir) if remove_temp_copies(dir)? && parent.remove_dir(&entry.stored, dir, needs_sync)? => {}
        Some(_) => return Ok(false),
    }
    parent.after_remove(&entry.stored).map(|()| true)
}
