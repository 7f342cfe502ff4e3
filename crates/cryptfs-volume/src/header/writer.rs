//! Lets one process at a time replace a header and its spare. Links to them, their owners and their permissions stay.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, MAX_LEN};
use lowerfs::errno::unless_absent;
use lowerfs::locks::{LockKind, try_flock};
use lowerfs::xattr::{self, ACCESS_ACL, XattrFlags};
use lowerfs::{
    File, LowerFile, Replace, Status, StoredName, SyncedTempFile, TempFile, Widening, inode, known_name,
    parent_of,
};
use rustix::io::Errno;

use super::{HeaderFile, unusable};
use crate::diagnostic::{Cause, Diagnostic, Result, escape};
use crate::names::random_digits;
use crate::{HeaderFault, Location};

/// Whoever can read the folder can take its lock, and must not be able to hold up a login for ever. `flock` has no
/// timeout, so the lock is polled.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// A `flock` on the folder that holds the header, since the file itself is replaced. It leaves nothing on
/// the disk, and goes with its process.
pub struct HeaderLock {
    _dir: OwnedFd,
}

impl HeaderLock {
    /// Waits for the lock, and fails with [`Cause::HeaderBusy`] after 20 seconds.
    pub fn take(location: &Location) -> Result<Self> {
        Self::of_file(location, location.header_path())
    }

    fn of_file(location: &Location, given: PathBuf) -> Result<Self> {
        let path = follow_links(location, &given).unwrap_or(given);
        let parent = parent_of(&path);
        let dir = location.resolve(parent).open_dir_for_reading().map_err(Diagnostic::at(parent))?;
        let began = Instant::now();
        // On storage without locks, only the comparison before the rename guards the header.
        while !try_flock(dir.as_fd(), LockKind::Write).unwrap_or(true) {
            if began.elapsed() > LOCK_TIMEOUT {
                return Err(header_busy(&path));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { _dir: dir })
    }
}

/// Follows symbolic links in the last component of `path` only. The result need not exist.
fn follow_links(location: &Location, path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        match location.resolve(&path).open_parent().and_then(|(dir, name)| dir.read_link(&name)) {
            Ok(target) => path = parent_of(&path).join(OsStr::from_bytes(&target)),
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
                return Ok(path);
            }
            Err(error) => return Err(error),
        }
    }
    Err(Errno::LOOP.into())
}

pub(crate) fn header_busy(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("another program is changing the header {}", escape(path)),
        "wait until that has ended, then try again",
    )
    .with_cause(Cause::HeaderBusy)
}

/// Which copy is replaced first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteOrder {
    /// By the time that the header shows the change, no copy is left without it.
    SpareFirst,
    HeaderFirst,
}

/// Holds the [`HeaderLock`], and knows what both files held when it was taken.
pub(crate) struct HeaderWriter<'a> {
    /// The spare, then the header.
    targets: Vec<HeaderTarget<'a>>,
    _lock: HeaderLock,
}

impl<'a> HeaderWriter<'a> {
    pub(crate) fn lock(location: &'a Location) -> Result<Self> {
        let _lock = HeaderLock::take(location)?;
        let mut targets = vec![
            HeaderTarget::read(location, &location.spare_path())?,
            HeaderTarget::read(location, &location.header_path())?,
        ];
        targets.dedup_by(|header, spare| header.is_same_entry(spare));
        Ok(Self { targets, _lock })
    }

    /// Refuses to replace what could be the only copy of something else. A copy may be of `key`, or of a key that the
    /// new `header` keeps as retired.
    pub(crate) fn check_replaceable(&self, header: &Header, key: &VolumeKey) -> Result<()> {
        let keys = [vec![key.clone()], header.retired_keys(key)].concat();
        self.targets.iter().try_for_each(|target| target.check_replaceable(&keys))
    }

    /// A copy that is missing gets the owner and permissions of `model`.
    pub(crate) fn replace(&self, header: &Header, model: &Path, order: WriteOrder) -> Result<()> {
        let mut targets = Vec::from_iter(&self.targets);
        if order == WriteOrder::HeaderFirst {
            targets.reverse();
        }
        let text = header.to_text();
        // Both are written before either is renamed, so that a full disk changes nothing.
        let temps: Vec<_> =
            targets.iter().map(|it| it.write_temp(text.as_bytes(), model)).collect::<Result<_, _>>()?;
        // The lock does not reach other machines, nor a sync tool.
        targets.iter().try_for_each(|target| target.check_unchanged())?;
        targets.iter().zip(temps).try_for_each(|(target, temp)| target.replace_with(temp))
    }
}

/// Writes `header` to a new file beside `model`, with the owner and permissions of that, and gives its path.
pub(crate) fn write_aside(location: &Location, header: &Header, model: &Path, mark: &str) -> Result<PathBuf> {
    let path = marked(model, mark);
    let target = HeaderTarget::read(location, &path)?;
    target.replace_with(target.write_temp(header.to_text().as_bytes(), model)?).map(|()| path)
}

/// Replaces the gocryptfs config at `path` with `new`, unless it no longer holds `old`. With a `mark`, it first writes `old`
/// to a new file beside it, and gives the path of that.
pub(crate) fn replace_config(
    location: &Location,
    path: &Path,
    old: &[u8],
    new: &[u8],
    mark: Option<&str>,
) -> Result<Option<PathBuf>> {
    let _lock = HeaderLock::of_file(location, path.into())?;
    let target = HeaderTarget { bytes: Some(old.into()), ..HeaderTarget::read(location, path)? };
    let temp = target.write_temp(new, path)?;
    target.check_unchanged()?;
    let kept = mark.map(|mark| marked(&target.path, mark));
    if let Some(kept) = &kept {
        let copy = HeaderTarget::read(location, kept)?;
        copy.replace_with(copy.write_temp(old, &target.path)?)?;
    }
    target.replace_with(temp).map(|()| kept)
}

/// Adds `mark` and a number to the name of the file at `path`. Gives the new path, unless the file has gone.
pub(crate) fn rename_aside(location: &Location, path: &Path, mark: &str) -> Result<Option<PathBuf>> {
    let aside = marked(path, mark);
    let rename = || {
        let (dir, name) = location.resolve(path).open_parent()?;
        let new_name = known_name(aside.file_name().unwrap_or_default().as_encoded_bytes());
        dir.rename(&name, &dir, &new_name, Replace::Yes)
    };
    Ok(unless_absent(rename()).map_err(Diagnostic::at(path))?.map(|()| aside))
}

fn marked(path: &Path, mark: &str) -> PathBuf {
    path.with_added_extension(format!("{mark}{}", random_digits()))
}

/// One file that is to be replaced, as it was when the lock was taken.
struct HeaderTarget<'a> {
    location: &'a Location,
    /// With links followed.
    path: PathBuf,
    is_linked: bool,
    bytes: Option<Vec<u8>>,
}

impl<'a> HeaderTarget<'a> {
    fn read(location: &'a Location, given: &Path) -> Result<Self> {
        let path = follow_links(location, given).map_err(Diagnostic::at(given))?;
        Ok(Self { location, bytes: contents(location, &path)?, is_linked: path != given, path })
    }

    /// Whether one is a symbolic link to the other.
    fn is_same_entry(&self, other: &Self) -> bool {
        let dir = |it: &Self| it.location.resolve(parent_of(&it.path)).status().ok().map(|it| it.identity);
        self.path.file_name() == other.path.file_name() && dir(self) == dir(other)
    }

    fn check_replaceable(&self, keys: &[VolumeKey]) -> Result<()> {
        let fault = match HeaderFile::read(self.location, self.path.clone()).contents()? {
            Ok(header) if keys.iter().any(|key| header.verify(key.master.clone()).is_ok()) => return Ok(()),
            Ok(_) => HeaderFault::NotAuthentic,
            // A link can lead to any file, or to a disk that is not plugged in.
            Err(HeaderFault::Missing | HeaderFault::Damaged(_)) if !self.is_linked => return Ok(()),
            Err(fault) => fault,
        };
        Err(unusable(&self.path, fault))
    }

    fn check_unchanged(&self) -> Result<()> {
        let is_unchanged = contents(self.location, &self.path)? == self.bytes;
        if is_unchanged { Ok(()) } else { Err(header_busy(&self.path)) }
    }

    /// Gives the temporary file, and the name that it is to get.
    fn write_temp(&self, bytes: &[u8], model: &Path) -> Result<(SyncedTempFile, StoredName)> {
        let model = if self.bytes.is_some() { &self.path } else { model };
        let write = || {
            let (dir, name) = self.location.resolve(&self.path).open_parent()?;
            // A temporary file that a crash has left still opens with the passphrase of its time.
            for earlier in dir.names()? {
                let earlier = earlier?;
                if HeaderFile::is_temp_name(&earlier, &self.path) {
                    dir.remove(&earlier)?;
                }
            }
            let temp = TempFile::create(&dir, HeaderFile::temp_name(&self.path))?;
            copy_permissions(&self.location.resolve(model).open_path()?, temp.file())?;
            temp.file().write_at(bytes, 0)?;
            io::Result::Ok((temp.sync()?, name))
        };
        write().map_err(Diagnostic::at(&self.path))
    }

    fn replace_with(&self, (temp, name): (SyncedTempFile, StoredName)) -> Result<()> {
        temp.persist(&name).map_err(Diagnostic::at(&self.path))
    }
}

fn contents(location: &Location, path: &Path) -> Result<Option<Vec<u8>>> {
    let read = location.resolve(path).open_parent().and_then(|(dir, name)| dir.read_small(&name, MAX_LEN));
    Ok(unless_absent(read).map_err(Diagnostic::at(path))?.flatten())
}

/// Copies owner, group, ACL and mode. It sets only what differs, since some storage has one owner and mode for all
/// files, and refuses any change.
fn copy_permissions(from: &File, to: &File) -> rustix::io::Result<()> {
    let (old, new) = (Status::of(from)?, Status::of(to)?);
    let acl_of = |file| xattr::find(file, ACCESS_ACL, Widening::Never);
    let acl = acl_of(from)?;
    if old.uid != new.uid {
        inode::set_owner(to, Some(old.uid), None)?;
    }
    if old.gid != new.gid {
        // An owner who is not in the group cannot keep it. That is no loss if the group has the rights of all others.
        let matters = acl.is_some() || (old.mode >> 3) & 0o7 != old.mode & 0o7;
        inode::set_owner(to, None, Some(old.gid))
            .or_else(|error| if matters { Err(error) } else { Ok(()) })?;
    }
    match acl {
        Some(acl) => xattr::set(to, ACCESS_ACL, &acl, XattrFlags::empty(), Widening::Never)?,
        // The new file has inherited the folder's default ACL.
        None if acl_of(to)?.is_some() => xattr::remove(to, ACCESS_ACL, Widening::Never)?,
        None => {}
    }
    if Status::of(to)?.mode == old.mode { Ok(()) } else { inode::set_mode(to, old.mode) }
}
