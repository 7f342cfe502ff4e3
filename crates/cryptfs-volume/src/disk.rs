//! Reading a lower folder. Each call starts from a descriptor, follows no link, and leaves access
//! times alone where the system allows it.

use std::fs::{File, Metadata};
use std::io::{Error, ErrorKind, Read, Result};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use cryptfs_format::page::Page;
use cryptfs_format::size::{PageIndex, Stored};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::{Errno, retry_on_intr};
use wrapfs::internal::attributes;
use wrapfs::internal::errno::{LOST_DATA, NO_ATTRIBUTE};
use wrapfs::internal::names::{NO_ATIME, open_with};

/// Opens with exactly these flags, and those that make a mere look harmless.
pub(crate) fn open_quietly(dir: impl AsFd, path: &[u8], flags: OFlags) -> Result<File> {
    // The entry may have been swapped for a pipe or a terminal since it was examined.
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = |flags| retry_on_intr(|| fs::openat(&dir, path, flags, Mode::RUSR | Mode::WUSR));
    Ok(open_with(flags | NO_ATIME, open)?.into())
}

/// Opens a lower folder by the path that the user gave, which may lead through links.
pub(crate) fn open_root(path: &Path) -> std::result::Result<File, crate::Error> {
    open_quietly(fs::CWD, path.as_os_str().as_bytes(), OFlags::RDONLY | OFlags::DIRECTORY)
        .map_err(crate::Error::at(path))
}

pub(crate) fn open_folder(dir: impl AsFd, name: &[u8]) -> Result<File> {
    open_quietly(dir, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW)
}

/// Opens an entry that has been seen to be a regular file.
pub(crate) fn open_file(dir: &File, name: &[u8], flags: OFlags) -> Result<File> {
    let file = open_quietly(dir, name, flags | OFlags::NOFOLLOW)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(changed()) }
}

/// Up to `limit + 1` bytes of an entry, or `None` if it is not a regular file.
pub(crate) fn read_small(dir: &File, name: &[u8], limit: usize) -> Result<Option<Vec<u8>>> {
    if kind(&stat(dir, name)?) != FileType::RegularFile {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    open_file(dir, name, OFlags::RDONLY)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

pub(crate) fn stat(dir: &File, name: &[u8]) -> Result<Stat> {
    Ok(retry_on_intr(|| fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW))?)
}

pub(crate) fn exists(dir: &File, name: &[u8]) -> Result<bool> {
    Ok(unless_absent(stat(dir, name))?.is_some())
}

pub(crate) fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The names in a folder, without `.` and `..`. The position of `dir` is left alone.
pub(crate) fn names<D: AsFd>(dir: D) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<D>> {
    Ok(entries(dir)?.map(|entry| entry.map(|(name, _)| name)))
}

/// The same, each with its `d_type`, which some storage leaves unknown.
pub(crate) fn entries<D: AsFd>(dir: D) -> Result<impl Iterator<Item = Result<(Vec<u8>, FileType)>> + use<D>> {
    let entries = Dir::new(open_folder(dir, b".")?)?;
    let entries =
        entries.map(|entry| Ok(entry.map(|it| (it.file_name().to_bytes().to_vec(), it.file_type()))?));
    Ok(entries.filter(|entry| !entry.as_ref().is_ok_and(|(name, _)| name == b"." || name == b"..")))
}

pub(crate) fn link_target(dir: &File, name: &[u8]) -> Result<Vec<u8>> {
    Ok(retry_on_intr(|| fs::readlinkat(dir, name, Vec::new()))?.into_bytes())
}

/// The kernel's limit on an attribute's value, and on a file's list of attributes.
const MAX_ATTRIBUTE_LEN: usize = 64 << 10;

/// The names of a file's extended attributes, sorted.
pub(crate) fn attribute_names(file: &File) -> Result<Vec<Vec<u8>>> {
    match retry_on_intr(|| attributes::list_len_of_open(file.as_fd())) {
        Ok(0) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => return Ok(Vec::new()),
        result => result?,
    };
    let mut list = vec![0; MAX_ATTRIBUTE_LEN];
    let len = retry_on_intr(|| attributes::list(file.as_fd(), &mut list))?;
    let names = list[..len].split(|&byte| byte == 0).filter(|name| !name.is_empty());
    let mut names: Vec<_> = names.map(<[u8]>::to_vec).collect();
    names.sort();
    Ok(names)
}

pub(crate) fn attribute(file: &File, name: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut value = vec![0; MAX_ATTRIBUTE_LEN];
    match retry_on_intr(|| attributes::get(file.as_fd(), name, &mut value)) {
        Err(NO_ATTRIBUTE | Errno::OPNOTSUPP | Errno::NOSYS) => Ok(None),
        len => Ok(Some(value[..len?].to_vec())),
    }
}

pub(crate) fn read_page(file: &File, index: PageIndex) -> Result<Page> {
    let mut page = [0; _];
    file.read_exact_at(&mut page, index.stored_start().0)?;
    Ok(page)
}

/// The bytes from a page's start on, with zeros past the file's end.
pub(crate) fn read_padded<const N: usize>(file: &File, index: PageIndex) -> Result<[u8; N]> {
    let (mut bytes, start) = ([0; N], index.stored_start().0);
    let len = file.metadata()?.len().saturating_sub(start).min(N as u64);
    file.read_exact_at(&mut bytes[..len as usize], start)?;
    Ok(bytes)
}

/// The first page from `index` on that may not be a hole.
pub(crate) fn next_data(file: &File, index: PageIndex) -> Option<PageIndex> {
    data_from(file, index.stored_start().0).map(|offset| Stored(offset).page().max(index))
}

/// The first offset from `offset` on that may not lie in a hole.
pub(crate) fn data_from(file: &File, offset: u64) -> Option<u64> {
    match retry_on_intr(|| fs::seek(file, SeekFrom::Data(offset))) {
        Err(Errno::NXIO) => None,
        // Reading will tell, where the storage cannot.
        found => Some(found.unwrap_or(offset)),
    }
}

/// Whether the storage has failed to give back what it holds, by a bad sector or its own checksum.
pub(crate) fn is_lost(error: &Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| LOST_DATA.contains(&errno))
}

/// The error for a file that is no longer what it was. A read that ends early gives the same.
pub(crate) fn changed() -> Error {
    ErrorKind::UnexpectedEof.into()
}

/// What shows that a file has been written to or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) size: Stored,
    modified: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(status: &Metadata) -> Self {
        Self { size: Stored(status.len()), modified: (status.mtime(), status.mtime_nsec()) }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Links {
    Follow,
    Refuse,
}

/// Up to `limit + 1` bytes of a file, or `None` if it is not a regular one.
pub(crate) fn read_regular(
    dir: impl AsFd,
    path: &Path,
    links: Links,
    limit: usize,
) -> Result<Option<Vec<u8>>> {
    let (stat_flags, open_flags) = match links {
        Links::Follow => (AtFlags::empty(), OFlags::empty()),
        Links::Refuse => (AtFlags::SYMLINK_NOFOLLOW, OFlags::NOFOLLOW),
    };
    // Merely opening a device can act on it.
    if FileType::from_raw_mode(fs::statat(&dir, path, stat_flags)?.st_mode) != FileType::RegularFile {
        return Ok(None);
    }
    let file = open_quietly(dir, path.as_os_str().as_bytes(), open_flags | OFlags::RDONLY)?;
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

pub(crate) fn is_full(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
