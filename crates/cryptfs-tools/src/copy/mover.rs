//! The order of the steps of a move, which is what keeps a kill or a power cut from losing a file.
//!
//! An original is removed only after its copy has been synced, read back and compared, has got its name, and that name
//! has been synced. Batches do not overlap, since each may need the space that the one before has freed.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use lowerfs::{FileType, Status, storage, xattr};

use super::batch::Batch;
use super::batcher::Batcher;
use super::dir_cache::DirPairCache;
use super::dir_pair::{OnConflict, remove_temp_copies};
use super::error::{DamagedPart, EntryError, MetadataKind};
use super::hard_links::link_jobs;
use super::inventory::{Inventory, ROOT};
use super::metadata::{MetadataPolicy, remove_xattr};
use super::originals;
use super::report::{Reporter, top_paths};
use super::transfer::{CopyJob, Transfer};
use crate::layered::{LayeredDir, LayeredTree};

const MAX_BATCH_FILES: usize = 4096;

/// Moves what `inventory` has of `source`. If the target has another entry by the same name, both are kept.
pub(crate) fn move_tree(
    source: &LayeredTree,
    inventory: &Inventory,
    target: &LayeredDir,
    policy: MetadataPolicy,
    reporter: &Reporter<'_>,
) -> io::Result<()> {
    let pairs = DirPairCache::new(inventory, source.root(), target, OnConflict::Rename)?;
    let transfer = &Transfer { source, inventory, pairs, policy, reporter, passes: 2 };
    let sink = |jobs| move_batch(transfer, jobs);
    let mut batcher = Batcher::new(transfer, MAX_BATCH_FILES, &sink);
    // A run that was killed may have left an original under a temporary name. Its copy was synced before that.
    batcher.add_dirs(|pair| if pair.is_new { Ok(()) } else { remove_temp_copies(&pair.source).map(drop) })?;
    // On such storage each name of a file is a job of its own, and SMB renames none while the batch has another open.
    let needs_own_batch = storage::numbers_each_name(source.root().lower().as_fd())?;
    // All names of an inode move together or not at all. Once one is gone, nothing would tell that they were one file.
    for job in link_jobs(transfer).filter(|&(_, is_complete)| is_complete).flat_map(|(jobs, _)| jobs) {
        if needs_own_batch {
            batcher.flush()?;
        }
        batcher.add(job)?;
    }
    batcher.flush()?;
    originals::remove_dirs(transfer, transfer.finish_dirs(ROOT + 1)?)
}

fn move_batch(transfer: &Transfer<'_>, jobs: Vec<CopyJob>) -> io::Result<()> {
    let mut batch = Batch::write(transfer, jobs, check_movable);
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

fn check_movable(transfer: &Transfer<'_>, job: &CopyJob, now: &Status) -> Result<(), EntryError> {
    let has_new_names = now.links > 1 && !transfer.inventory.is_hard_link(&job.names[0]);
    if now.identity != job.status.identity || has_new_names {
        return Err(EntryError::Changed);
    }
    let is_device = matches!(now.kind, FileType::BlockDevice | FileType::CharacterDevice);
    if is_device && !transfer.policy.is_trusted { Err(EntryError::Device) } else { Ok(()) }
}

/// Moves the `user.*` xattrs of a folder that is the root of both trees. Each is stored twice until the old one is removed.
pub(crate) fn move_root_xattrs(
    source_dir: &LayeredDir,
    target_dir: &LayeredDir,
    policy: MetadataPolicy,
    reporter: &Reporter<'_>,
) -> io::Result<()> {
    let (source, target) = (&source_dir.as_file(), &target_dir.as_file());
    let report = |error| reporter.report([top_paths()], error);
    for stored in xattr::names(source)? {
        if !stored.starts_with(b"user.") || (!source.is_encrypted() && target.xattr(&stored)?.is_some()) {
            continue;
        }
        match source.xattr(&stored).map(|found| found.map(|(name, value)| target.set_xattr(&name, &value))) {
            Ok(None) => {}
            Ok(Some(Ok(()))) => target_dir.lower().sync().and_then(|()| remove_xattr(source, &stored))?,
            Ok(Some(Err(error))) => {
                match policy.tolerate(EntryError::Lost(MetadataKind::Xattr, error), target) {
                    Err(EntryError::Failed(error)) => return Err(error),
                    loss => loss.unwrap_or_else(Some).into_iter().for_each(report),
                }
            }
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            Err(_) => report(EntryError::Damaged(DamagedPart::Xattr)),
        }
    }
    // A crash after the move has ended must not bring a clear xattr back.
    source_dir.lower().sync()
}
