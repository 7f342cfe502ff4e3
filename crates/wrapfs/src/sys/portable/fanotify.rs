//! No folder can be watched.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};

use crate::watch::Event;

pub(crate) fn new_group() -> Result<OwnedFd> {
    Err(Errno::NOSYS)
}

pub(crate) fn add(_group: BorrowedFd<'_>, _: BorrowedFd<'_>) -> Result<()> {
    Err(Errno::NOSYS)
}

pub(crate) fn remove(_group: BorrowedFd<'_>, _: BorrowedFd<'_>) -> Result<()> {
    Err(Errno::NOSYS)
}

pub(crate) fn read(_group: BorrowedFd<'_>) -> Result<Option<Vec<Event>>> {
    Err(Errno::NOSYS)
}
