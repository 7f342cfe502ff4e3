//! The system calls, and the wrappers for those that rustix lacks.

#![allow(unsafe_code, missing_docs)]

pub mod attributes;
pub mod contents;
pub mod errno;
pub(crate) mod fanotify;
pub mod inode;
pub(crate) mod locks;
pub(crate) mod mounts;
pub mod names;
pub(crate) mod paths;
pub(crate) mod process;
pub(crate) mod status;
pub(crate) mod storage;
pub(crate) mod thread;

use std::io::Error;
use std::os::fd::{IntoRawFd, OwnedFd};

use rustix::io::{Errno, Result};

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
