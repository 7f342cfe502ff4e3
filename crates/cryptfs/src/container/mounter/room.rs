//! Keeps a sparse image from outgrowing its storage.
//!
//! ext4 takes a write into its cache as long as it has free blocks. If the storage then refused the block, the write
//! would be lost after it had succeeded. So the blocks that the storage has no room for are withheld from ext4, and
//! programs get `ENOSPC` from `write`.

use std::fs;
use std::io::Result;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use indicatif::HumanBytes;
use rustix::fs::{StatVfs, fstatvfs};

use super::kernel::InnerMount;
use crate::container::e2fs::{BLOCK_SIZE, INODE_SIZE};
use crate::container::folder::ContainerFolder;
use crate::diagnostic::{self, Diagnostic};
use crate::os::mounts;
use crate::output::escape;

/// This much of the storage is left free, for the metadata of what is written before the next look.
const MARGIN: u64 = 8 << 20;
/// ext4 keeps a fiftieth of its blocks for its own needs, and at most this many.
const OWN_RESERVE: u64 = 4096;

/// Frees the ballast if the storage is full, and takes it again once there is plenty of room.
pub(super) fn adjust_ballast(folder: &ContainerFolder, journal: u64) -> Result<()> {
    // It must cover a replay of the whole journal.
    let (free, size) = (folder.free_room()?, MARGIN.max(journal + MARGIN / 8));
    if free < MARGIN / 2 {
        folder.drop_ballast();
    } else if free > 2 * (size + MARGIN) {
        folder.take_ballast(size)?;
    }
    Ok(())
}

/// Whether the storage has next to no room left.
pub(super) fn is_short(folder: &ContainerFolder, journal: u64) -> bool {
    folder.free_room().is_ok_and(|free| free < 2 * MARGIN + journal)
}

/// Lets the inner file system use only as many blocks as the storage can take. Returns whether that limits it.
pub(super) fn limit(
    folder: &ContainerFolder,
    inner: &InnerMount,
    journal: u64,
    was_limited: bool,
) -> Result<bool> {
    // The image is asked first. A block that is stored between the two calls then counts twice, which is safe.
    let (image, free) = (folder.image_status()?, folder.free_room()?);
    if !was_limited && free > stored(image.len()) + MARGIN {
        return Ok(false);
    }
    let Some(root) = inner.open_root() else { return Ok(false) };
    let space = fstatvfs(root)?;
    let pending = needed(&space, journal).saturating_sub(image.blocks() * 512);
    let room = free.saturating_sub(pending + MARGIN) / stored(BLOCK_SIZE);
    let (own, withheld) = (OWN_RESERVE.min(space.f_blocks / 50), space.f_bfree.saturating_sub(room));
    fs::write(mounts::ext4_setting(&inner.node, "reserved_clusters"), own.max(withheld).to_string())?;
    Ok(withheld > own)
}

/// Refuses an image that could outgrow its storage once it has `size` bytes, for a mounter that cannot [`limit`] it.
pub(super) fn check_fits(folder: &ContainerFolder, size: Option<u64>) -> diagnostic::Result<()> {
    let image = folder.image_status().map_err(Diagnostic::at(&folder.dir))?;
    let free = folder.free_room().map_err(Diagnostic::at(&folder.dir))?;
    let needed = stored(size.unwrap_or(image.len())).saturating_sub(image.blocks() * 512) + MARGIN;
    if free >= needed {
        return Ok(());
    }
    Err(Diagnostic::new(
        format!(
            "the container in {} could need {} more, and its storage has {} free",
            escape(&folder.dir),
            HumanBytes(needed),
            HumanBytes(free)
        ),
        "only root can keep it from outgrowing the storage: free some room there, use sudo, or mount it with -o ro",
    ))
}

/// What the image takes on the storage beyond its files: their bitmaps, and the blocks of deleted ones.
pub(super) fn slack(folder: &ContainerFolder, root: impl AsFd, journal: u64) -> Result<u64> {
    Ok((folder.image_status()?.blocks() * 512).saturating_sub(needed(&fstatvfs(root)?, journal)))
}

/// What the journal, the files and their inodes take on the storage, with those that are still in the cache.
fn needed(space: &StatVfs, journal: u64) -> u64 {
    let files = (space.f_blocks - space.f_bfree) * BLOCK_SIZE + (space.f_files - space.f_ffree) * INODE_SIZE;
    stored(files + journal)
}

/// What this many bytes take on the storage, at most.
fn stored(clear: u64) -> u64 {
    clear + clear / 64
}
