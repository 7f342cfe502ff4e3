//! The order of the steps of a copy, which leaves its source as it is.

use std::io;
use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::thread;

use super::batch::Batch;
use super::batcher::{BatchSink, Batcher};
use super::dir_cache::DirPairCache;
use super::dir_pair::OnConflict;
use super::hard_links::link_jobs;
use super::inventory::{Inventory, ROOT};
use super::metadata::MetadataPolicy;
use super::report::Reporter;
use super::resources::thread_count;
use super::transfer::Transfer;
use crate::layered::{LayeredDir, LayeredTree};

/// This is less than for a move, since three batches are under way at once.
const MAX_BATCH_FILES: usize = 1024;

/// Copies what `inventory` has of `source`. Without `replace`, an entry is skipped if the target has another by its name.
pub(super) fn copy_tree(
    source: &LayeredTree,
    inventory: &Inventory,
    target: &LayeredDir,
    replace: bool,
    reporter: &Reporter<'_>,
) -> io::Result<()> {
    let on_conflict = if replace { OnConflict::Replace } else { OnConflict::Skip };
    let policy = MetadataPolicy { updates_existing: replace, must_keep_all: false, is_trusted: true };
    let pairs = DirPairCache::new(inventory, source.root(), target, on_conflict)?;
    let transfer = &Transfer { source, inventory, pairs, policy, reporter, passes: 1 };
    let list = |sink: BatchSink<'_>| {
        let mut batcher = Batcher::new(transfer, MAX_BATCH_FILES, sink);
        batcher.add_dirs(|_| Ok(()))?;
        link_jobs(transfer).flat_map(|(jobs, _)| jobs).try_for_each(|job| batcher.add(job))?;
        batcher.flush()
    };
    let write = |jobs| Batch::write(transfer, jobs, |_, _, _| Ok(()));
    let commit = |mut batch: Batch<'_>| {
        transfer.pairs.syncfs()?;
        batch.give_names()?;
        batch.finish(|_, _, _| Ok(()))
    };
    if thread_count() == 1 {
        list(&|jobs| commit(write(jobs)))?;
    } else {
        // One batch is listed while the one before is written, and the one before that is committed.
        let ((to_write, listed), (to_commit, written)) = (sync_channel(0), sync_channel(0));
        thread::scope(|scope| {
            let writing = move || listed.iter().try_for_each(|jobs| to_commit.send(write(jobs))).is_ok();
            thread::Builder::new().spawn_scoped(scope, writing)?;
            let committer =
                thread::Builder::new().spawn_scoped(scope, move || written.iter().try_for_each(commit))?;
            // A channel closes early only after the committer has failed, and its error is the one to report.
            let listing =
                list(&move |jobs| to_write.send(jobs).map_err(|_| io::ErrorKind::BrokenPipe.into()));
            committer.join().unwrap_or_else(|panic| resume_unwind(panic)).and(listing)
        })?;
    }
    transfer.finish_dirs(ROOT).map(drop)
}
