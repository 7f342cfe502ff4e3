//! What a copy takes of descriptors, threads and space.

use std::os::fd::AsFd;
use std::thread;

use cryptfs_layers::AnyLayer;
use lowerfs::{FileType, Status};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wrapfs::Layer;

/// More than the batches and the open folders need together.
const MAX_DESCRIPTORS: u64 = 1 << 15;
const BLOCK: u64 = 4096;

/// Raises `RLIMIT_NOFILE` as far as is useful, and gives the number of descriptors that a copy may use.
pub(super) fn raise_descriptor_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS));
    let is_raised =
        current < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    (if is_raised { wanted } else { current.min(MAX_DESCRIPTORS) }) as usize
}

/// Grows the descriptor table in one step. Once there are several threads, each doubling takes the kernel many
/// milliseconds.
pub(super) fn grow_descriptor_table(any: impl AsFd) {
    let _ = rustix::io::fcntl_dupfd_cloexec(any, raise_descriptor_limit() as i32 - 1);
}

/// Two threads for each processor if there are several, so that some work while others wait for the disk.
pub(super) fn thread_count() -> usize {
    match thread::available_parallelism().map_or(1, usize::from) {
        1 => 1,
        processors => (2 * processors).min(32),
    }
}

/// Has several threads work through `items`, and returns when all are done.
pub(super) fn in_parallel<I: Iterator + Send>(threads: usize, items: I, work: impl Fn(I::Item) + Sync) {
    let further = items.size_hint().1.map_or(threads, |most| most.min(threads)).saturating_sub(1);
    let items = Mutex::new(items);
    let drain = || {
        let next = || items.lock().next();
        std::iter::from_fn(next).for_each(&work);
    };
    thread::scope(|scope| {
        for _ in 0..further {
            // If a thread cannot be started, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}

/// About how many clear bytes an entry has outside holes.
pub(super) fn data_len(layer: &AnyLayer, status: &Status) -> u64 {
    if status.kind.is_file() { layer.clear_size(status.size).min(space_taken(status)) } else { 0 }
}

/// The space that an entry takes now. Some storage reports no blocks at all.
pub(crate) fn space_taken(status: &Status) -> u64 {
    match status.blocks {
        0 if status.size <= BLOCK => status.size,
        blocks => blocks.saturating_mul(512),
    }
}

/// About the space that an entry's copy will take.
pub(crate) fn space_needed(from: &AnyLayer, to: &AnyLayer, status: &Status) -> u64 {
    match status.kind {
        FileType::RegularFile => data_len(from, status).div_ceil(to.unit()).saturating_mul(BLOCK),
        FileType::Directory => space_taken(status).max(BLOCK),
        _ => BLOCK,
    }
}
