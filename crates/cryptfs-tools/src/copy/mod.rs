//! Copies or moves a tree from one layer to another.
//!
//! A copy takes an inventory of the source's folders and hard links, and then goes through the other entries in
//! batches. Each entry is written under a temporary name, synced with its batch, and only then renamed. So whatever has
//! its real name is whole, and a second run continues where the first has ended. A move also verifies each batch, and
//! removes its originals. The order of these steps is what keeps a kill or a power cut from losing a file.

mod absent;
mod adoption;
mod batch;
mod batcher;
mod contents;
mod dir_cache;
mod dir_pair;
mod exclusions;
mod file_copy;
mod import_export;
mod inventory;
mod metadata;
mod mirror;
mod mode;
mod originals;
mod plan;
mod quick_check;
mod rehearsal;
mod report;
mod resources;
mod selection;
mod transfer;

use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::{io, thread};

pub use self::absent::{AbsentEntry, no_clear_path};
pub use self::adoption::{Adoption, AdoptionTarget};
use self::batch::Batch;
use self::batcher::for_each_batch;
use self::dir_cache::DirPairCache;
pub(crate) use self::dir_pair::candidate_names;
pub use self::exclusions::Exclusions;
pub use self::import_export::{export, import};
use self::inventory::ROOT;
pub(crate) use self::inventory::{EntryRefusal, Inventory, SourceEntry, other_device, refuse_if};
pub(crate) use self::metadata::{SavedMetadata, move_root_xattrs};
pub use self::mirror::{Change, ChangeListener, Deletions, Mirror, MirrorAction};
pub(crate) use self::mode::CopyMode;
pub(crate) use self::rehearsal::{Rehearsal, Unattainable};
pub(crate) use self::report::Reporter;
pub use self::report::{CopyObserver, Workload};
use self::resources::thread_count;
pub(crate) use self::resources::{space_needed, space_taken};
pub(crate) use self::selection::Selection;
use self::transfer::{CopyJob, Transfer};
use crate::layered::{LayeredTree, TargetDir};
use crate::read::EntryError;

/// Copies or moves what `inventory` has of `source`.
pub(crate) fn copy_tree(
    source: &LayeredTree,
    inventory: &Inventory,
    target: &TargetDir,
    mode: CopyMode,
    reporter: &Reporter<'_>,
) -> io::Result<()> {
    let pairs = DirPairCache::new(inventory, &source.root, target, mode)?;
    let transfer = &Transfer { source, inventory, pairs, mode, reporter, plan: None };
    if mode.is_move() {
        // Batches do not overlap, since each may need the space that the one before has freed.
        for_each_batch(transfer, &|jobs| move_batch(transfer, jobs))?;
        originals::remove_dirs(transfer, transfer.finish_dirs(ROOT + 1)?)
    } else {
        copy_batches(transfer)?;
        transfer.finish_dirs(ROOT).map(drop)
    }
}

/// An original is removed only after its copy has been synced, read back and compared, has got its name, and that name
/// has been synced.
fn move_batch(transfer: &Transfer<'_>, jobs: Vec<CopyJob>) -> io::Result<()> {
    let mut batch = Batch::write(transfer, jobs);
    transfer.pairs.syncfs()?;
    batch.verify();
    // If a folder has been renamed, its files are no longer this move's to delete.
    let renamed = originals::renamed_dirs(transfer, batch.dirs());
    let has_left = |job: &CopyJob| job.names.iter().any(|name| renamed.contains(&name.dir));
    batch.for_each(|job, _| if has_left(job) { Err(EntryError::Changed) } else { Ok(()) });
    batch.give_names()?;
    transfer.pairs.syncfs()?;
    batch.finish(originals::remove_file)
}

/// One batch is listed while the one before is written, and the one before that is committed.
fn copy_batches(transfer: &Transfer<'_>) -> io::Result<()> {
    let write = |jobs| Batch::write(transfer, jobs);
    let commit = |mut batch: Batch<'_>| {
        transfer.pairs.syncfs()?;
        batch.give_names()?;
        batch.finish(|transfer, _, copy| copy.outdate_if_overtaken(transfer))
    };
    if thread_count() == 1 {
        return for_each_batch(transfer, &|jobs| commit(write(jobs)));
    }
    let ((to_write, listed), (to_commit, written)) = (sync_channel(0), sync_channel(0));
    thread::scope(|scope| {
        let writing = move || listed.iter().try_for_each(|jobs| to_commit.send(write(jobs))).is_ok();
        thread::Builder::new().spawn_scoped(scope, writing)?;
        let committer =
            thread::Builder::new().spawn_scoped(scope, move || written.iter().try_for_each(commit))?;
        // A channel closes early only after the committer has failed, and its error is the one to report.
        let listing = for_each_batch(transfer, &move |jobs| {
            to_write.send(jobs).map_err(|_| io::ErrorKind::BrokenPipe.into())
        });
        committer.join().unwrap_or_else(|panic| resume_unwind(panic)).and(listing)
    })
}
