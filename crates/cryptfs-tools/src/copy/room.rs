//! What a copy takes of space.

use std::io;

use cryptfs_layers::AnyLayer;
use lowerfs::Status;
use rustix::fs::FileType;
use wrapfs::Layer;

use super::tree::Folder;

const BLOCK: u64 = 4096;

/// About how many clear bytes an entry has outside holes.
pub(super) fn data_len(layer: &AnyLayer, status: &Status) -> u64 {
    if status.kind == FileType::RegularFile { layer.clear_size(status.size).min(taken(status)) } else { 0 }
}

/// The space that an entry takes now. Some storage counts no blocks at all.
pub(crate) fn taken(status: &Status) -> u64 {
    match status.blocks {
        0 if status.size <= BLOCK => status.size,
        blocks => blocks.saturating_mul(512),
    }
}

/// About the space that its copy will take.
pub(crate) fn needed(from: &AnyLayer, to: &AnyLayer, status: &Status) -> u64 {
    match status.kind {
        FileType::RegularFile => data_len(from, status).div_ceil(to.unit()).saturating_mul(BLOCK),
        FileType::Directory => taken(status).max(BLOCK),
        _ => BLOCK,
    }
}

/// The bytes that are free for this user, unless the storage does not say.
pub(crate) fn free(folder: &Folder) -> io::Result<Option<u64>> {
    let storage = rustix::fs::fstatvfs(folder)?;
    Ok((storage.f_blocks > 0).then(|| storage.f_bavail.saturating_mul(storage.f_frsize)))
}

/// How many more inodes the storage can hold, if it has a limit.
pub(crate) fn free_inodes(folder: &Folder) -> Option<u64> {
    rustix::fs::fstatvfs(folder).ok().filter(|storage| storage.f_files > 0).map(|storage| storage.f_favail)
}
