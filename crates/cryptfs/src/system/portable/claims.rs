//! Nobody can claim a volume, so nothing that needs a claim can start, and there is never a rival.

use std::io;
use std::os::fd::BorrowedFd;

use super::needs_linux;

pub fn lock(_: BorrowedFd<'_>, _start: i64, _length: i64) -> io::Result<()> {
    needs_linux()
}

pub fn unlock(_: BorrowedFd<'_>, _start: i64, _length: i64) -> io::Result<()> {
    needs_linux()
}

pub fn rival(_: BorrowedFd<'_>, _start: i64, _length: i64) -> io::Result<Option<i64>> {
    Ok(None)
}
