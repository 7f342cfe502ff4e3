//! Gives a copy the owner, xattrs, mode and times of its original.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use lowerfs::errno::{NO_ATTRIBUTE, is_lost};
use lowerfs::xattr::{self, ACCESS_ACL, DEFAULT_ACL};
use lowerfs::{FileType, Status, Widening, inode, storage};
use rustix::fs::Timespec;
use rustix::io::Errno;

use super::mode::CopyMode;
use super::quick_check::{SET_IDS, outdate};
use super::report::Reporter;
use crate::layered::{LayeredDir, LayeredFile, TargetDir, is_damage};
use crate::paths::top_paths;
use crate::read::{DamagedPart, EntryError, MetadataKind};

/// The system gives one to every new file, and may not let it be changed.
const SELINUX_LABEL: &[u8] = b"security.selinux";
/// NFSv4 shows one for every file.
const NFS4_ACL: &[u8] = b"system.nfs4_acl";
/// The mode of a folder that has yet to get its own. The sticky bit tells a second run to finish it.
pub(super) const UNFINISHED_MODE: u32 = STICKY | 0o700;
pub(super) const STICKY: u32 = 0o1000;
/// Takes the place of the sticky bit where the storage gives new entries to another user, since the kernel would
/// then refuse to rename them. It means nothing on a folder, but `mkdir` cannot set it.
pub(super) const SET_UID: u32 = 0o4000;

/// Whether `mode` has the permissions of `wanted`, and a sticky or set-user-ID bit that `wanted` lacks.
pub(super) fn has_unfinished_bit(mode: u32, wanted: u32) -> bool {
    mode & 0o777 == wanted & 0o777 && mode & !wanted & (STICKY | SET_UID) != 0
}

/// The metadata of a folder that a move changes by working in it, and that must therefore be saved first.
#[derive(Clone, Copy)]
pub(crate) struct SavedMetadata {
    pub(crate) mode: u32,
    pub(crate) accessed: Timespec,
    pub(crate) modified: Timespec,
}

impl SavedMetadata {
    pub(crate) fn of(status: &Status) -> Self {
        Self { mode: status.mode, accessed: status.accessed, modified: status.modified }
    }

    /// Whether it was saved of an unfinished folder that has since got its own metadata, and now has `mode`.
    pub(crate) fn is_outdated_by(&self, mode: u32) -> bool {
        has_unfinished_bit(self.mode, 0o700) && mode != self.mode
    }

    pub(crate) fn set_times(&self, inode: impl AsFd) -> io::Result<()> {
        Ok(inode::set_times(inode, Some(self.accessed), Some(self.modified))?)
    }
}

/// The metadata of one inode, on its way to the copy.
pub(super) struct MetadataCopy<'a> {
    pub(super) source: &'a LayeredFile,
    /// What the copy is to have.
    pub(super) status: Status,
    pub(super) copy: &'a LayeredFile,
    pub(super) mode: CopyMode,
    /// Whether the source is the top of its tree, which can have other keys' xattrs.
    pub(super) is_root: bool,
}

impl MetadataCopy<'_> {
    /// Sets all that it can, and gives warnings for the rest. It fails if all must be kept, or the storage is at fault.
    pub(super) fn apply(&self, copy_may_have_acl: bool) -> Result<Vec<EntryError>, EntryError> {
        if self.mode != CopyMode::Mirror || !copy_may_have_acl {
            return self.set_all(copy_may_have_acl);
        }
        // The copy may have its name already, and the next run must not take it for finished after a kill or an error.
        outdate(self.copy, &self.status);
        self.remove_surplus_xattrs()?;
        self.set_all(true).inspect_err(|_| outdate(self.copy, &self.status))
    }

    /// Those that the layer hides or cannot read are not the mirror's to remove.
    fn remove_surplus_xattrs(&self) -> io::Result<()> {
        let wanted = xattr::names(self.source)?;
        for stored in xattr::names(self.copy)?.iter().filter(|stored| !xattr::passes_through(stored)) {
            match self.copy.xattr(stored) {
                Ok(Some((name, _))) if !wanted.contains(&name) && name != SELINUX_LABEL => {
                    remove_xattr(self.copy, stored)?
                }
                Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn set_all(&self, copy_may_have_acl: bool) -> Result<Vec<EntryError>, EntryError> {
        let (Status { uid, gid, kind, mut mode, .. }, copy) = (self.status, self.copy);
        let mut errors = Vec::new();
        if self.mode == CopyMode::Adopt {
            mode &= !SET_IDS;
        }
        // Storage without owners or modes refuses to set even those that it shows.
        let shows = |is_so: &dyn Fn(Status) -> bool| Status::of(copy).is_ok_and(is_so);
        // `chown` clears capabilities and the set-ID bits, so it comes first.
        if let Err(errno) = inode::set_owner(copy, Some(uid), Some(gid))
            && !shows(&|now| (now.uid, now.gid) == (uid, gid))
        {
            let _ = inode::set_owner(copy, None, Some(gid));
            mode &= !SET_IDS;
            errors.push(EntryError::Lost(MetadataKind::Owner, errno.into()));
        }
        let removed = if copy_may_have_acl { remove_acls(copy, kind) } else { Ok(()) };
        if let Err(error) = removed.and_then(|()| self.copy_xattrs(&mut errors)) {
            errors.push(EntryError::Lost(MetadataKind::Xattr, error));
        }
        if let Err(error) = SavedMetadata::of(&self.status).set_times(copy) {
            errors.push(EntryError::Lost(MetadataKind::Times, error));
        }
        // A folder's mode tells a later run that it is finished, so it comes last.
        if kind != FileType::Symlink
            && let Err(errno) = inode::set_mode(copy, mode)
            && !shows(&|now| now.mode == mode)
        {
            errors.push(EntryError::Lost(MetadataKind::Mode, errno.into()));
        }
        errors.into_iter().filter_map(|error| tolerate(self.mode, error, copy).transpose()).collect()
    }

    fn copy_xattrs(&self, errors: &mut Vec<EntryError>) -> io::Result<()> {
        let Self { source: file, copy, mode, is_root, .. } = *self;
        let is_harmless =
            |name: &[u8]| name.starts_with(b"user.") || [ACCESS_ACL, DEFAULT_ACL].contains(&name);
        // In a rehearsal, a file stands in for a folder.
        let is_stand_in = || Status::of(file).is_ok_and(|it| it.kind != self.status.kind);
        for stored in xattr::names(file)?.iter().filter(|name| mode != CopyMode::Adopt || is_harmless(name)) {
            if [DEFAULT_ACL, NFS4_ACL].contains(&stored.as_slice()) && is_stand_in() {
                continue;
            }
            let damaged = EntryError::Damaged(DamagedPart::Xattr);
            errors.extend(match file.xattr(stored) {
                Ok(Some((name, value))) => {
                    let is_no_loss =
                        name == SELINUX_LABEL || (name == NFS4_ACL && has_only_mode_classes(&value));
                    let error = copy.set_xattr(&name, &value).err().filter(|_| !is_no_loss);
                    error.map(|error| EntryError::Lost(MetadataKind::Xattr, error))
                }
                Ok(None) => (!is_root && file.looks_like_encrypted_xattr(stored)).then_some(damaged),
                Err(error) if file.is_encrypted() && is_damage(&error) => Some(damaged),
                Err(error) => Some(EntryError::Lost(MetadataKind::Xattr, error)),
            });
        }
        Ok(())
    }
}

/// Moves those `user.*` xattrs of a folder that pass `is_moved`. The folder is the root of both trees, so each is stored
/// twice until the old one is removed.
pub(crate) fn move_root_xattrs(
    source_dir: &LayeredDir,
    target_dir: &TargetDir,
    mode: CopyMode,
    reporter: &Reporter<'_>,
    is_moved: impl Fn(&[u8]) -> bool,
) -> io::Result<()> {
    let (source, target) = (&source_dir.as_file(), &target_dir.as_file());
    let report = |error| reporter.report([top_paths()], error);
    for stored in xattr::names(source)? {
        if !stored.starts_with(b"user.")
            || !is_moved(&stored)
            || (!source.is_encrypted() && target.xattr(&stored)?.is_some())
        {
            continue;
        }
        match source.xattr(&stored).map(|found| found.map(|(name, value)| target.set_xattr(&name, &value))) {
            Ok(None) => {}
            Ok(Some(Ok(()))) => target_dir.lower.sync().and_then(|()| remove_xattr(source, &stored))?,
            Ok(Some(Err(error))) => {
                match tolerate(mode, EntryError::Lost(MetadataKind::Xattr, error), target) {
                    Err(EntryError::Failed(error)) => return Err(error),
                    loss => loss.unwrap_or_else(Some).into_iter().for_each(report),
                }
            }
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            Err(_) => report(EntryError::Damaged(DamagedPart::Xattr)),
        }
    }
    // A crash after the move has ended must not bring a clear xattr back.
    source_dir.lower.sync()
}

/// Decides whether a loss of metadata fails the entry, is a warning, or is not mentioned.
fn tolerate(mode: CopyMode, error: EntryError, copy: &LayeredFile) -> Result<Option<EntryError>, EntryError> {
    match error {
        EntryError::Lost(_, error) if is_fault_of_storage(&error, copy) => Err(error.into()),
        EntryError::Lost(kind, error) if mode.must_keep_all() => Err(EntryError::WouldLose(kind, error)),
        // An ordinary user's copies are that user's, as with `cp -a`.
        EntryError::Lost(MetadataKind::Owner, _) if !rustix::process::geteuid().is_root() => Ok(None),
        error => Ok(Some(error)),
    }
}

fn remove_acls(copy: &LayeredFile, kind: FileType) -> io::Result<()> {
    match kind {
        FileType::Symlink => Ok(()),
        FileType::Directory => remove_xattr(copy, ACCESS_ACL).and_then(|()| remove_xattr(copy, DEFAULT_ACL)),
        _ => remove_xattr(copy, ACCESS_ACL),
    }
}

/// Removes an xattr by its stored name, if it is there.
fn remove_xattr(file: &LayeredFile, stored: &[u8]) -> io::Result<()> {
    match xattr::remove(file, stored, file.lower.widening()) {
        Err(NO_ATTRIBUTE | Errno::NOTSUP) => Ok(()),
        // Only the owner may remove an ACL, and the kernel checks that before it looks for one.
        Err(Errno::PERM) if xattr::get(file, stored, Widening::Never) == Err(NO_ATTRIBUTE) => Ok(()),
        result => Ok(result?),
    }
}

/// Whether metadata could not be set because the storage is full or failing, and not because it has no such thing.
fn is_fault_of_storage(error: &io::Error, copy: &LayeredFile) -> bool {
    /// With more than this free, `ENOSPC` means that an xattr does not fit the inode.
    const NEARLY_FULL: u64 = 256 << 10;
    match Errno::from_io_error(error) {
        Some(Errno::NOSPC) => !matches!(storage::free_bytes(copy.as_fd()), Ok(None | Some(NEARLY_FULL..))),
        Some(Errno::DQUOT | Errno::ROFS | Errno::STALE | Errno::NOTCONN | Errno::TIMEDOUT | Errno::NOMEM) => {
            true
        }
        _ => is_lost(error),
    }
}

/// Whether an NFSv4 ACL names no user or group beyond the three classes of a mode.
///
/// It is a count, then for each entry a type, flags, a mask and a name, which has a length and is padded to 4 bytes.
fn has_only_mode_classes(acl: &[u8]) -> bool {
    const CLASSES: [&[u8]; 3] =
        [b"\0\0\0\x06OWNER@\0\0", b"\0\0\0\x06GROUP@\0\0", b"\0\0\0\x09EVERYONE@\0\0\0"];
    let mut rest = acl.get(4..);
    while let Some(entry @ [_, ..]) = rest {
        rest = CLASSES.iter().find_map(|class| entry.get(12..)?.strip_prefix(*class));
    }
    rest.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_nfs4_acl_matters_once_it_names_someone() {
        let acl = |names: &[&str]| {
            let mut acl = Vec::from((names.len() as u32).to_be_bytes());
            for name in names {
                acl.extend([0, 0, 7, name.len() as u32].map(u32::to_be_bytes).as_flattened());
                acl.extend(name.bytes());
                acl.resize(acl.len().next_multiple_of(4), 0);
            }
            acl
        };
        assert!(has_only_mode_classes(&acl(&["OWNER@", "GROUP@", "EVERYONE@"])));
        assert!(!has_only_mode_classes(&acl(&["OWNER@", "1000", "EVERYONE@"])));
        assert!(!has_only_mode_classes(&acl(&["OWNER@"])[..10]));
    }
}
