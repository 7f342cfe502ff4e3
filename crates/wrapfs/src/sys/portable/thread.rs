//! Threads share their IDs and their umask, so none may change them.

use std::io;

use rustix::io::{Errno, Result};

pub(crate) fn creating_as<T>(
    _owner: (u32, u32),
    _own: (u32, u32),
    _: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    Err(Errno::NOTSUP.into())
}

pub(crate) fn unshare_umask() -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn is_in_group(_thread: u32, _gid: u32) -> bool {
    false
}
