//! What a copy takes of descriptors and processors.

use std::thread;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::tree::Folder;

/// More than a batch, the folders in use and the deepest tree need together.
const DESCRIPTORS: u64 = 1 << 15;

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
