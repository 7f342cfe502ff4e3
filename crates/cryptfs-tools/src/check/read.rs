//! Reads of stored pages, for the check, the repair and the replay.

use std::io::{Error, ErrorKind, Result};

use cryptfs_format::page::Page;
use cryptfs_format::size::{PageIndex, Stored};
use lowerfs::copy::read_exact;
use lowerfs::{File, FileType, LowerFile, Status};

/// The error for an entry that is no longer what it was. A read that ends early gives the same.
pub(crate) fn changed() -> Error {
    ErrorKind::UnexpectedEof.into()
}

/// The status of a file that was a regular one before it was opened.
pub(crate) fn regular_status(file: &File) -> Result<Status> {
    Some(Status::of(file)?).filter(|status| status.kind == FileType::RegularFile).ok_or_else(changed)
}

pub(crate) fn read_page(file: &File, index: PageIndex) -> Result<Page> {
    let mut page = [0; _];
    read_exact(file, &mut page, index.stored_start().0).map(|()| page)
}

/// The bytes from a page's start on, with zeros past the file's end.
pub(crate) fn read_padded<const N: usize>(file: &File, index: PageIndex) -> Result<[u8; N]> {
    let (mut bytes, start) = ([0; N], index.stored_start().0);
    let len = file.size()?.saturating_sub(start).min(N as u64);
    read_exact(file, &mut bytes[..len as usize], start).map(|()| bytes)
}

/// The bytes after the last whole page, in a file of this size.
pub(crate) fn read_tail(file: &File, size: Stored) -> Result<Vec<u8>> {
    let start = size.page().stored_start().0;
    let mut tail = vec![0; (size.0 - start) as usize];
    read_exact(file, &mut tail, start).map(|()| tail)
}
