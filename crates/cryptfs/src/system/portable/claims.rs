//! Nobody can claim a volume, so nothing that needs a claim can start, and there is never a rival.

use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;

use super::needs_linux;
pub use crate::system::ByteRange as Range;

pub fn lock(_: BorrowedFd<'_>, _: Range) -> io::Result<()> {
    needs_linux()
}

pub fn unlock(_: BorrowedFd<'_>, _: Range) -> io::Result<()> {
    needs_linux()
}

pub fn rival(_: BorrowedFd<'_>, _: Range) -> io::Result<Option<Range>> {
    Ok(None)
}

pub fn all(_: BorrowedFd<'_>) -> io::Result<HashSet<Range>> {
    Ok(HashSet::new())
}
