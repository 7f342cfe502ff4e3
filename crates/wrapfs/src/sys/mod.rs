//! The calls that differ between systems, and those that rustix has no safe wrapper for.
//!
//! Each module in `linux` has a twin in `portable`. A twin does the same by other means, gives the most
//! cautious answer, or fails. It never pretends to succeed. `--cfg cryptfs_portable` selects the twins on
//! Linux, so that they can be run.

#![allow(unsafe_code, missing_docs)]

pub mod errno;
#[cfg_attr(all(target_os = "linux", not(cryptfs_portable)), path = "linux/mod.rs")]
#[cfg_attr(any(not(target_os = "linux"), cryptfs_portable), path = "portable/mod.rs")]
mod os;
pub(crate) mod process;

use std::io::{self, Error, ErrorKind};
use std::os::fd::{IntoRawFd, OwnedFd};

use rustix::io::{Errno, Result};

pub use self::os::{IS_LINUX, attributes, contents, inode, names};
pub(crate) use self::os::{SLEEPLESS_CLOCK, fanotify, locks, mounts, paths, status, storage, thread};

/// Counts of the kernel's pages.
pub(crate) struct CacheState {
    pub(crate) cached: u64,
    pub(crate) dirty: u64,
}

/// Why a file system may lose synced data in a power cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashRisk {
    /// Its blocks have this many bytes, so it can store a part of a 4 KiB page.
    SmallBlocks(u64),
    /// It can store a file's size, blocks and name in any order.
    NoJournal,
    /// It is mounted with `nobarrier`, and never flushes the disk's cache.
    NoFlushes,
    /// It has no disk.
    InMemory,
}

/// A view relies on how Linux caches, orders and locks, and no twin makes up for that.
pub(crate) fn check_can_serve() -> io::Result<()> {
    const REFUSAL: &str = "mounting needs Linux; mount the folder on a Linux machine";
    if IS_LINUX { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, REFUSAL)) }
}

fn check(result: libc::c_int) -> Result<libc::c_int> {
    if result < 0 {
        Err(Errno::from_io_error(&Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}

/// Unlike dropping it, this reports what the file system says.
pub(crate) fn close(file: OwnedFd) -> Result<()> {
    // SAFETY: the descriptor is owned, and is not used again whatever the result.
    check(unsafe { libc::close(file.into_raw_fd()) }).map(drop)
}
