//! What the errors of system calls mean, and the retry after `EINTR`.

use std::io::{self, Error, ErrorKind};

use rustix::io::{Errno, Result};

/// An inode has no xattr of the name that was asked for.
#[cfg(target_os = "linux")]
pub const NO_ATTRIBUTE: Errno = Errno::NODATA;

/// Network and FUSE file systems can answer any call with `EINTR`, which programs do not expect
/// from a disk. One that never stops must not hang the request.
pub fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    const ATTEMPTS: usize = 100;
    (0..ATTEMPTS).map(|_| call()).find(|result| !matches!(result, Err(Errno::INTR))).unwrap_or(Err(Errno::IO))
}

/// Whether the storage has failed to give back what it holds, by a bad sector or its own checksum.
pub fn is_lost(error: &Error) -> bool {
    match Errno::from_io_error(error) {
        Some(Errno::IO | Errno::BADMSG) => true,
        #[cfg(target_os = "linux")]
        Some(Errno::UCLEAN | Errno::NODATA) => true,
        _ => false,
    }
}

/// Whether the disk or the user's quota is full.
pub fn is_full(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Turns `ENOENT` into `None`.
pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Turns the return value of a call into libc into a result.
#[cfg(target_os = "linux")]
pub fn check(result: libc::c_int) -> Result<libc::c_int> {
    if result < 0 {
        Err(Errno::from_io_error(&Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}
