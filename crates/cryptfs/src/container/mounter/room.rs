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
use lowerfs::block;
use rustix::fs::{FallocateFlags, StatVfs, fallocate, fstatvfs};

use super::kernel::InnerMount;
use crate::container::e2fs::{BLOCK_SIZE, INODE_SIZE};
use crate::container::folder::ContainerFolder;
use crate::diagnostic::{self, Diagnostic};
use crate::os::mounts;
use crate::output::escape;

/// This much of the storage is left free, for the metadata of what is written before the next look.
const MARGIN: u64 = 8 << 20;
/// An empty file in the state folder, with [`MARGIN`] bytes allocated to it. It is deleted when other programs have
/// filled the storage, so that the journal can still be written and files can be deleted.
const BALLAST: &str = "ballast";
/// ext4 keeps a fiftieth of its blocks for its own needs, and at most this many.
const OWN_RESERVE: u64 = 4096;

/// Frees the ballast if the storage is full, and takes it again once there is plenty of room.
pub(super) fn adjust_ballast(folder: &ContainerFolder) -> Result<()> {
    let (free, path) = (available(&fstatvfs(folder)?), folder.state_path(BALLAST));
    let is_held = fs::metadata(&path).is_ok_and(|it| it.blocks() > 0);
    if is_held && free < MARGIN / 2 {
        fs::remove_file(path)?;
    } else if !is_held && free > 4 * MARGIN {
        fallocate(folder.create_state(BALLAST)?, FallocateFlags::KEEP_SIZE, 0, MARGIN)?;
    }
    Ok(())
}

/// Lets the inner file system use only as many blocks as the storage can take. Returns whether that limits it.
pub(super) fn limit(
    folder: &ContainerFolder,
    inner: &InnerMount,
    journal: u64,
    was_limited: bool,
) -> Result<bool> {
    // The image is asked first. A block that is stored between the two calls then counts twice, which is safe.
    let (image, free) = (fs::metadata(folder.image_path())?, available(&fstatvfs(folder)?));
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
    let image = fs::metadata(folder.image_path()).map_err(Diagnostic::at(&folder.dir))?;
    let free = available(&fstatvfs(folder).map_err(Diagnostic::at(&folder.dir))?);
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

/// Gives back the room of deleted files. ext4 does that by itself in the background, but drops that work at an unmount.
pub(super) fn give_back(folder: &ContainerFolder, root: impl AsFd, journal: u64) -> Result<()> {
    let image = fs::metadata(folder.image_path())?;
    if image.blocks() * 512 > needed(&fstatvfs(&root)?, journal) + (1 << 20) {
        block::trim(root.as_fd())
    } else {
        Ok(())
    }
}

fn available(space: &StatVfs) -> u64 {
    space.f_bavail.saturating_mul(space.f_frsize)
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
