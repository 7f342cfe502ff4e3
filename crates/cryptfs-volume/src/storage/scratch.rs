//! A folder to try things in.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_format::random;
use lowerfs::inode;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};

use crate::disk;
use crate::entries::UNFINISHED;

const PREFIX: &str = "cryptfs.toml.try-";

/// Dropping it removes it, with all that it holds.
pub(super) struct Scratch {
    path: PathBuf,
    folder: File,
}

/// What storage makes of a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Kept,
    Changed,
    Refused,
}

impl Scratch {
    pub(super) fn within(dir: &Path) -> io::Result<Self> {
        // Every command passes over a name of this shape, so one that a crash leaves is in nobody's way.
        let unique = u32::from_le_bytes(random::public());
        let path = dir.join(format!("{PREFIX}{unique:08x}{UNFINISHED}"));
        fs::mkdir(&path, Mode::RWXU)?;
        let open = || {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let handle = fs::open(&path, flags, Mode::empty())?;
            // The umask may have shut the owner out. Storage without modes refuses, and has no need.
            if fs::fstat(&handle)?.st_mode & 0o700 != 0o700 {
                let _ = inode::set_mode(&handle, 0o700);
            }
            let folder = disk::open_folder(&handle, b".")?;
            // Another user of `dir` may have swapped it, for a folder whose files must stay.
            let is_empty = disk::names(&folder)?.next().is_none();
            if is_empty { Ok(folder) } else { Err(io::Error::from(ErrorKind::DirectoryNotEmpty)) }
        };
        let folder = open().inspect_err(|_| _ = fs::rmdir(&path))?;
        Ok(Self { path, folder })
    }

    pub(super) fn folder(&self) -> &File {
        &self.folder
    }

    pub(super) fn create(&self, name: &[u8]) -> io::Result<File> {
        disk::open_quietly(&self.folder, name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)
    }

    /// Makes a file of this name, looks for it in the listing, and removes it.
    pub(super) fn try_name(&self, name: &[u8]) -> io::Result<Fate> {
        match self.create(name).map(drop) {
            Err(error) if is_passing(&error) => return Err(error),
            // Storage has no common error for a name that it does not like.
            Err(_) => return Ok(Fate::Refused),
            Ok(()) => {}
        }
        let listed = disk::names(&self.folder)?.collect::<io::Result<Vec<_>>>()?;
        // If it is known by another name only, it goes with the folder.
        let _ = fs::unlinkat(&self.folder, name, AtFlags::empty());
        Ok(if listed.iter().any(|listed| listed == name) { Fate::Kept } else { Fate::Changed })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        for name in Vec::from_iter(disk::names(&self.folder).into_iter().flatten().map_while(Result::ok)) {
            let _ = fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
        let _ = fs::unlinkat(CWD, &self.path, AtFlags::REMOVEDIR);
    }
}

/// Removes the scratch folders that killed runs have left in `dir`. One that stays does no harm.
pub fn sweep(dir: &Path) {
    let Ok(root) = disk::open_root(dir) else { return };
    let is_scratch = |name: &Vec<u8>| {
        let unique =
            name.strip_prefix(PREFIX.as_bytes()).and_then(|it| it.strip_suffix(UNFINISHED.as_bytes()));
        unique.is_some_and(|unique| unique.len() == 8 && unique.iter().all(u8::is_ascii_hexdigit))
    };
    for name in disk::names(&root).into_iter().flatten().map_while(Result::ok).filter(is_scratch) {
        if let Ok(folder) = disk::open_folder(&root, &name) {
            drop(Scratch { path: dir.join(OsStr::from_bytes(&name)), folder });
        }
    }
}

/// Whether an error tells of the moment, and not of what the storage can do.
pub(super) fn is_passing(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        StorageFull
            | QuotaExceeded
            | FileTooLarge
            | OutOfMemory
            | ReadOnlyFilesystem
            | NotConnected
            | ConnectionAborted
            | TimedOut
            | StaleNetworkFileHandle
    )
}
