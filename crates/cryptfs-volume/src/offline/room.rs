//! What a copy takes of space, descriptors and processors.

use std::io;
use std::thread;

use cryptfs_layers::AnyLayer;
use parking_lot::Mutex;
use rustix::fs::FileType;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wrapfs::Layer;
use wrapfs::internal::Status;

use super::tree::Folder;

const BLOCK: u64 = 4096;
/// More than a batch, the folders in use and the deepest tree need together.
const DESCRIPTORS: u64 = 1 << 15;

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

/// Raises the limit on open files as far as is useful, and gives it.
pub(super) fn allow_descriptors() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(u64::MAX).min(DESCRIPTORS));
    let is_raised =
        current < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    (if is_raised { wanted } else { current.min(DESCRIPTORS) }) as usize
}

/// Makes the table of descriptors large at once. With several threads, each doubling takes the kernel many
/// milliseconds.
pub(super) fn reserve_descriptors(any: &Folder) {
    let _ = rustix::io::fcntl_dupfd_cloexec(any, allow_descriptors() as i32 - 1);
}

/// Two threads for each processor if there are several, so that some work while others wait for the disk.
pub(super) fn threads() -> usize {
    match thread::available_parallelism().map_or(1, usize::from) {
        1 => 1,
        processors => (2 * processors).min(32),
    }
}

/// Has several threads work through `items`, and returns when all are done.
pub(super) fn in_parallel<I>(threads: usize, items: I, work: impl Fn(I::Item) + Sync)
where
    I: Iterator + Send,
{
    let helpers = items.size_hint().1.map_or(threads, |most| most.min(threads)).saturating_sub(1);
    let items = Mutex::new(items);
    let drain = || {
        let next = || items.lock().next();
        std::iter::from_fn(next).for_each(&work);
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // With fewer threads it only takes longer.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
