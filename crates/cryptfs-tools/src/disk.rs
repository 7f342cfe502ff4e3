//! Reading a lower folder. Each call starts from a descriptor, follows no link, and leaves access
//! times alone where the system allows it.

use std::fs::{File, Metadata};
use std::io::{Error, ErrorKind, Read, Result};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use cryptfs_format::page::Page;
use cryptfs_format::size::{PageIndex, Stored};
use cryptfs_volume::Location;
pub use lowerfs::errno::{is_full, is_lost, unless_absent};
use lowerfs::{StoredName, Widening, xattr};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::{Errno, retry_on_intr};

/// Opens with exactly these flags, and those that make a mere look harmless.
pub fn open_quietly(dir: impl AsFd, path: &[u8], flags: OFlags) -> Result<File> {
    // The entry may have been swapped for a pipe or a terminal since it was examined.
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = retry_on_intr(|| fs::openat(&dir, path, flags, Mode::RUSR | Mode::WUSR))?;
    let _ = fs::fcntl_setfl(&file, flags | OFlags::NOATIME);
    Ok(file.into())
}

/// Opens a volume's folder, also one that a view covers.
pub fn open_volume(location: &Location) -> std::result::Result<File, cryptfs_volume::Error> {
    open_folder(location.root()?, b".").map_err(cryptfs_volume::Error::at(location.dir()))
}

/// The same folder as `lowerfs` has it.
pub fn to_dir(dir: impl AsFd) -> Result<lowerfs::Dir> {
    Ok(lowerfs::Dir::new(dir.as_fd().try_clone_to_owned()?, None, Widening::Never))
}

/// A name that has come from a listing.
pub fn to_name(name: &[u8]) -> StoredName {
    lowerfs::known_name(name)
}

pub fn sync_folder(path: &Path) -> std::result::Result<(), cryptfs_volume::Error> {
    let dir = lowerfs::Dir::open(path, Widening::Never);
    dir.and_then(|dir| dir.sync_if_readable()).map_err(cryptfs_volume::Error::at(path))
}

pub fn open_folder(dir: impl AsFd, name: &[u8]) -> Result<File> {
    open_quietly(dir, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW)
}

/// Opens an entry that has been seen to be a regular file.
pub fn open_file(dir: &File, name: &[u8], flags: OFlags) -> Result<File> {
    let file = open_quietly(dir, name, flags | OFlags::NOFOLLOW)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(changed()) }
}

/// Up to `limit + 1` bytes of an entry, or `None` if it is not a regular file.
pub fn read_small(dir: &File, name: &[u8], limit: usize) -> Result<Option<Vec<u8>>> {
    if kind(&stat(dir, name)?) != FileType::RegularFile {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    open_file(dir, name, OFlags::RDONLY)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

pub fn stat(dir: &File, name: &[u8]) -> Result<Stat> {
    Ok(retry_on_intr(|| fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW))?)
}

pub fn exists(dir: &File, name: &[u8]) -> Result<bool> {
    Ok(unless_absent(stat(dir, name))?.is_some())
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The names in a folder, without `.` and `..`. The position of `dir` is left alone.
pub fn names<D: AsFd>(dir: D) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<D>> {
    Ok(entries(dir)?.map(|entry| entry.map(|(name, _)| name)))
}

/// The same, each with its `d_type`, which some storage leaves unknown.
pub fn entries<D: AsFd>(dir: D) -> Result<impl Iterator<Item = Result<(Vec<u8>, FileType)>> + use<D>> {
    let entries = Dir::new(open_folder(dir, b".")?)?;
    let entries =
        entries.map(|entry| Ok(entry.map(|it| (it.file_name().to_bytes().to_vec(), it.file_type()))?));
    Ok(entries.filter(|entry| !entry.as_ref().is_ok_and(|(name, _)| name == b"." || name == b"..")))
}

pub fn link_target(dir: &File, name: &[u8]) -> Result<Vec<u8>> {
    Ok(retry_on_intr(|| fs::readlinkat(dir, name, Vec::new()))?.into_bytes())
}

/// The names of a file's extended attributes, sorted.
pub fn attribute_names(file: &File) -> Result<Vec<Vec<u8>>> {
    let mut names = xattr::names(file)?;
    names.sort();
    Ok(names)
}

pub fn attribute(file: &File, name: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(xattr::find(file, name, Widening::Never)?)
}

pub fn read_page(file: &File, index: PageIndex) -> Result<Page> {
    let mut page = [0; _];
    file.read_exact_at(&mut page, index.stored_start().0)?;
    Ok(page)
}

/// The bytes from a page's start on, with zeros past the file's end.
pub fn read_padded<const N: usize>(file: &File, index: PageIndex) -> Result<[u8; N]> {
    let (mut bytes, start) = ([0; N], index.stored_start().0);
    let len = file.metadata()?.len().saturating_sub(start).min(N as u64);
    file.read_exact_at(&mut bytes[..len as usize], start)?;
    Ok(bytes)
}

/// The first page from `index` on that may not be a hole.
pub fn next_data(file: &File, index: PageIndex) -> Option<PageIndex> {
    data_from(file, index.stored_start().0).map(|offset| Stored(offset).page().max(index))
}

/// The first offset from `offset` on that may not lie in a hole.
pub fn data_from(file: &File, offset: u64) -> Option<u64> {
    match retry_on_intr(|| fs::seek(file, SeekFrom::Data(offset))) {
        Err(Errno::NXIO) => None,
        // Reading will tell, where the storage cannot.
        found => Some(found.unwrap_or(offset)),
    }
}

/// The error for a file that is no longer what it was. A read that ends early gives the same.
pub fn changed() -> Error {
    ErrorKind::UnexpectedEof.into()
}

/// What shows that a file has been written to or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub size: Stored,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(status: &Metadata) -> Self {
        Self { size: Stored(status.len()), modified: (status.mtime(), status.mtime_nsec()) }
    }
}
