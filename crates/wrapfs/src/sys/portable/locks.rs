//! No locks. Those of POSIX belong to the process, so they would not keep its threads apart.

use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;

use rustix::io::{Errno, Result};

use crate::disk::remote::LockKind;

pub(crate) fn set(_: BorrowedFd<'_>, _: RangeInclusive<u64>, _: Option<LockKind>) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn wait_for(_: BorrowedFd<'_>, _: RangeInclusive<u64>, _: LockKind) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn conflict(
    _: BorrowedFd<'_>,
    _: RangeInclusive<u64>,
    _: LockKind,
) -> Result<Option<(RangeInclusive<u64>, LockKind)>> {
    Err(Errno::NOTSUP)
}

pub(crate) fn try_read_lease(_: BorrowedFd<'_>) -> Result<()> {
    Err(Errno::NOTSUP)
}
