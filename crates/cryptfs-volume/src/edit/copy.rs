//! Replacing one copy of the header, where it really lies and as it was.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::MAX_LEN;
use lowerfs::{Widening, xattr};
use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;

use crate::disk::{Links, read_regular};
use crate::location::parent_of;
use crate::publish::{create_new, draft_of, is_draft_of, sync_folder};
use crate::{Error, HeaderFault, disk, header_file};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
const ACL: &[u8] = b"system.posix_acl_access";

/// The header or its spare, as it was when the edit began.
pub(super) struct HeaderCopy {
    /// With links followed.
    path: PathBuf,
    is_linked: bool,
    bytes: Option<Vec<u8>>,
}

/// A synced file that is to take a copy's place. Dropping it takes it away.
pub(super) struct Draft<'a> {
    path: PathBuf,
    target: &'a Path,
}

impl HeaderCopy {
    pub(super) fn read(given: &Path) -> Result<Self, Error> {
        let path = follow(given).map_err(Error::at(given))?;
        Ok(Self { bytes: contents(&path)?, is_linked: path != given, path })
    }

    /// Whether one is a link to the other.
    pub(super) fn is_at_same_place(&self, other: &Self) -> bool {
        let folder = |copy: &Self| parent_of(&copy.path).metadata().ok().map(|it| (it.dev(), it.ino()));
        self.path.file_name() == other.path.file_name() && folder(self) == folder(other)
    }

    /// Refuses what could be the only copy of something else.
    pub(super) fn check_replaceable(&self, keys: &[VolumeKey]) -> Result<(), Error> {
        let fault = match header_file::load(&self.path)? {
            Ok(header) if keys.iter().any(|key| header.verify(key.master.clone()).is_ok()) => return Ok(()),
            Ok(_) => HeaderFault::NotAuthentic,
            // A link can lead to any file, or to a disk that is not plugged in.
            Err(HeaderFault::Missing | HeaderFault::Damaged(_)) if !self.is_linked => return Ok(()),
            Err(fault) => fault,
        };
        Err(header_file::unusable(self.path.clone(), fault))
    }

    pub(super) fn check_unchanged(&self) -> Result<(), Error> {
        if contents(&self.path)? == self.bytes {
            Ok(())
        } else {
            Err(Error::HeaderBusy { path: self.path.clone() })
        }
    }

    /// If this copy is missing, the draft gets the owner and permissions of `model`.
    pub(super) fn draft(&self, contents: &[u8], model: &Path) -> Result<Draft<'_>, Error> {
        let model = if self.bytes.is_some() { &self.path } else { model };
        let write = || {
            self.remove_earlier_drafts()?;
            let path = draft_of(&self.path);
            let mut file = create_new(&path)?;
            let draft = Draft { path, target: &self.path };
            copy_access(&disk::open_quietly(CWD, model.as_os_str().as_bytes(), OFlags::RDONLY)?, &file)?;
            file.write_all(contents)?;
            file.sync_all()?;
            io::Result::Ok(draft)
        };
        write().map_err(Error::at(&self.path))
    }

    /// What a crash has left still opens with the passphrase of its time.
    fn remove_earlier_drafts(&self) -> io::Result<()> {
        let folder = parent_of(&self.path);
        for name in disk::names(File::open(folder)?)? {
            let name = name?;
            if is_draft_of(&name, &self.path) {
                disk::unless_absent(fs::remove_file(folder.join(OsStr::from_bytes(&name))))?;
            }
        }
        Ok(())
    }
}

impl Draft<'_> {
    pub(super) fn place(self) -> Result<(), Error> {
        fs::rename(&self.path, self.target).map_err(Error::at(self.target))?;
        sync_folder(parent_of(self.target))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Follows links in the last part of `path` only. The result need not exist.
pub(super) fn follow(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        match fs::read_link(&path) {
            Ok(target) => path = parent_of(&path).join(target),
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
                return Ok(path);
            }
            Err(error) => return Err(error),
        }
    }
    Err(Errno::LOOP.into())
}

fn contents(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    let read = disk::unless_absent(read_regular(CWD, path, Links::Refuse, MAX_LEN));
    Ok(read.map_err(Error::at(path))?.flatten())
}

/// Sets only what differs, since some storage has one owner and mode for all, and refuses any change.
fn copy_access(from: &File, to: &File) -> io::Result<()> {
    let (old, new) = (from.metadata()?, to.metadata()?);
    let acl = disk::attribute(from, ACL)?;
    if old.uid() != new.uid() {
        fchown(to, Some(old.uid()), None)?;
    }
    if old.gid() != new.gid() {
        // An owner who is not in the group cannot keep it, which is no loss if it has no rights of its own.
        let matters = acl.is_some() || (old.mode() >> 3) & 0o7 != old.mode() & 0o7;
        fchown(to, None, Some(old.gid())).or_else(|error| if matters { Err(error) } else { Ok(()) })?;
    }
    match acl {
        Some(acl) => xattr::set(to.as_fd(), ACL, &acl, xattr::XattrFlags::empty(), Widening::Never)?,
        // The folder has handed one down.
        None if disk::attribute(to, ACL)?.is_some() => xattr::remove(to.as_fd(), ACL, Widening::Never)?,
        None => {}
    }
    if to.metadata()?.mode() == old.mode() { Ok(()) } else { to.set_permissions(old.permissions()) }
}
