//! Reserves some of the process's descriptor numbers, so that the programs that use a view cannot take them all.
//!
//! Locking, unmounting and every request need a few for a moment. The kernel gives out the lowest free number, so the
//! highest numbers stay free for that as long as nothing that a program can hold open is left with one of them.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Like the limit, this is one for the whole process. Nothing is reserved until a view is served.
static FIRST_RESERVED: AtomicU64 = AtomicU64::new(u64::MAX);

/// Raises the soft limit to the hard one, and reserves a sixteenth of it. Returns the limit.
pub(crate) fn raise_limit() -> u64 {
    let old = getrlimit(Resource::Nofile);
    // The soft limit still works, only for fewer open files.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: old.maximum, ..old });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    FIRST_RESERVED.store(limit - (limit / 16).clamp(64, 1024).min(limit / 4), Relaxed);
    limit
}

/// Whether `fd` has a reserved number, and so must not stay open for a program or in a cache.
pub fn is_reserved(fd: impl AsFd) -> bool {
    fd.as_fd().as_raw_fd() as u64 >= FIRST_RESERVED.load(Relaxed)
}
