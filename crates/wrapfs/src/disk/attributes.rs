//! Extended attributes of a lower inode, through any kind of descriptor.

use std::os::fd::BorrowedFd;

use rustix::fs::Mode;
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use super::{as_owner, owner_access, retry};
use crate::StoredName;
use crate::sys::attributes::{self, XattrFlags};

/// The kernel and the lower file system must both be able to read these, so no layer sees them.
pub(crate) fn passes_through(name: &[u8]) -> bool {
    name.starts_with(b"system.")
}

pub(crate) fn get(fd: BorrowedFd<'_>, name: &[u8]) -> Result<Vec<u8>> {
    read_whole(|buffer| as_owner(fd, Mode::RUSR, || attributes::get(fd, name, buffer)))
}

/// Needs Linux 6.13.
pub(crate) fn get_at(folder: BorrowedFd<'_>, entry: &StoredName, name: &[u8]) -> Result<Vec<u8>> {
    entry.as_bytes().into_with_c_str(|entry| {
        name.into_with_c_str(|name| {
            read_whole(|buffer| retry(|| attributes::get_at(folder, entry, name, buffer)))
        })
    })
}

/// The names, each ended by a NUL.
pub(crate) fn list(fd: BorrowedFd<'_>) -> Result<Vec<u8>> {
    read_whole(|buffer| retry(|| attributes::list(fd, buffer)))
}

pub(crate) fn set(fd: BorrowedFd<'_>, name: &[u8], value: &[u8], flags: XattrFlags) -> Result<()> {
    // Setting an ACL sets the mode.
    let _true_modes = owner_access::true_modes();
    retry(|| attributes::set(fd, name, value, flags))
}

pub(crate) fn remove(fd: BorrowedFd<'_>, name: &[u8]) -> Result<()> {
    retry(|| attributes::remove(fd, name))
}

/// The kernel clears a buffer of the size that it is offered, so a small one is tried first.
fn read_whole(mut read: impl FnMut(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    /// The kernel's limit for a value, and for the list of names.
    const LARGEST: usize = 64 * 1024;
    let mut small = [0; 512];
    match read(&mut small) {
        Err(Errno::RANGE) => {
            let mut large = vec![0; LARGEST];
            let len = read(&mut large)?;
            large.truncate(len);
            Ok(large)
        }
        result => Ok(small[..result?].to_vec()),
    }
}
