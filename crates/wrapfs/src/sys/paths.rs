//! Finding a folder by its path, without waiting for a server or a daemon.

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Result;

use super::inode;
use crate::disk::Identity;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The path by which the kernel knows the folder, or knew it until its dentry was dropped.
pub(crate) fn path_of(folder: BorrowedFd<'_>) -> Option<PathBuf> {
    let link = fs::readlink(inode::path(folder), Vec::new()).ok()?.into_bytes();
    Some(OsStr::from_bytes(link.strip_suffix(b" (deleted)").unwrap_or(&link)).into())
}

/// Fails with `EAGAIN` unless the dentry cache has the whole answer. Needs Linux 5.12.
pub(crate) fn open_cached(path: &Path) -> Result<OwnedFd> {
    fs::openat2(CWD, path, FOLDER, Mode::empty(), ResolveFlags::CACHED)
}

/// Follows a symbolic link. A file system that is mounted on `name` gets no request.
pub(crate) fn open_step(folder: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd> {
    fs::openat(folder, name, FOLDER, Mode::empty())
}

/// Asked for nothing, `statx` answers from the inode in memory, even in another user's FUSE mount.
pub(crate) fn cached_identity(fd: BorrowedFd<'_>) -> Result<Identity> {
    let status = fs::statx(fd, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok(Identity { device: fs::makedev(status.stx_dev_major, status.stx_dev_minor), inode: status.stx_ino })
}

/// Whether the mount table has `device` as a FUSE mount whose source is `lower`.
pub(crate) fn is_view_of(device: u64, lower: &Path) -> bool {
    let device = format!("{}:{}", fs::major(device), fs::minor(device));
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&table).lines().filter(|line| line.split(' ').nth(2) == Some(&device)).any(
        |line| {
            let mut fields = line.split(' ').skip_while(|&field| field != "-").skip(1);
            fields.next().is_some_and(|kind| kind.starts_with("fuse."))
                && fields.next().is_some_and(|source| unescape(source) == lower.to_string_lossy())
        },
    )
}

/// The backslash comes last, so that it begins no further escape.
fn unescape(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\043", "#"), (r"\134", r"\")];
    escapes.iter().fold(field.to_owned(), |text, (escape, character)| text.replace(escape, character))
}
