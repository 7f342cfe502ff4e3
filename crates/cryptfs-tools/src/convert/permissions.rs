//! The part of the preflight that asks whether this user may read each original, make its copy, and delete it.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cryptfs_format::marker::MoveKind;
use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use cryptfs_volume::{Naming, gocryptfs};
use lowerfs::inode_flags::is_undeletable;
use lowerfs::{Dir, Status, StoredName, inode, known_name};
use rustix::fs::{Access, Mode};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid, getgroups};

use super::marker::{MoveMarker, undeletable};
use super::request::{MoveRequest, deletes_header};
use super::trees::MoveTrees;
use crate::copy::{EntryRefusal, Rehearsal, SourceEntry, Unattainable, refuse_if};
use crate::layered::{LayeredDir, LayeredFile, LayeredTree};
use crate::read::fatal_at;

/// What this user may do on the storage. It refuses only what is sure to be denied: the move reports other errors.
pub(super) struct Permissions<'a> {
    request: &'a MoveRequest<'a>,
    marker: &'a MoveMarker,
    source: &'a LayeredTree,
    user: u32,
    groups: Vec<u32>,
    /// The owner and group that the storage gives to this user's new files.
    new_owner: (u32, u32),
    /// Whether this user counts as the owner of such files.
    owns_new_files: bool,
    rehearsal: Rehearsal<'a>,
}

impl<'a> Permissions<'a> {
    pub(super) fn new(
        request: &'a MoveRequest<'a>,
        trees: &'a MoveTrees,
        marker: &'a MoveMarker,
    ) -> Result<Self> {
        let Status { uid, gid, .. } = Status::of(marker).map_err(fatal_at(&trees.source.path))?;
        let groups = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
        Ok(Self {
            request,
            marker,
            source: &trees.source,
            user: geteuid().as_raw(),
            groups: groups.map(|group| group.as_raw()).collect(),
            new_owner: (uid, gid),
            owns_new_files: marker.can_set_times(),
            rehearsal: Rehearsal::new(&trees.target, !request.allow_metadata_loss, (uid, gid)),
        })
    }

    /// Checks what the move changes in the root beside the entries: its xattrs, its side files and the header.
    pub(super) fn check_root(&mut self) -> Result<()> {
        let (source, dir) = (self.source, &self.source.path);
        let status = Status::of(&source.root.lower).map_err(fatal_at(dir))?;
        let (uid, gid) = self.new_owner;
        self.check_copy(&source.root.as_file(), &Status { uid, gid, ..status })
            .map_err(|refusal| refusal(dir))?;
        for stored in source.root.lower.names().map_err(fatal_at(dir))? {
            let stored = stored.map_err(fatal_at(dir))?;
            let is_own = source.has_root_id(&stored)
                || (source.naming == Some(Naming::Gocryptfs) && gocryptfs::is_reserved(&stored));
            if is_own && source.root.is_litter(&stored).unwrap_or(false) {
                let checked = self.check_removable_name(&source.root.lower, &stored);
                checked.map_err(|refusal| refusal(&dir.join(stored.as_os_str())))?;
            }
        }
        self.check_header()
    }

    fn check_header(&self) -> Result<()> {
        let MoveRequest { kind, location, .. } = *self.request;
        let is_deleted = deletes_header(location, kind);
        let Some(key) = self.request.source_key().filter(|_| is_deleted || kind == MoveKind::Rekey) else {
            return Ok(());
        };
        for path in location.header_files(key.format()) {
            let Ok((dir, name)) = location.resolve(&path).open_parent() else { continue };
            self.check_removable_name(&dir, &name).map_err(|refusal| refusal(&path))?;
            // The header that replaces it must have the same owner.
            let is_others = |status: Status| !self.owns(&status) && status.uid != self.new_owner.0;
            if kind == MoveKind::Rekey && location.resolve(&path).status().is_ok_and(is_others) {
                return Err(others_header(&path));
            }
        }
        Ok(())
    }

    /// What no flag gets past is checked first, so that no hint leads to a second refusal of the same entry.
    pub(super) fn check(&mut self, parent: &LayeredDir, entry: &SourceEntry) -> Result<(), EntryRefusal> {
        let SourceEntry { stored, clear, status } = entry;
        let Ok(file) = parent.open_path(stored) else { return Ok(()) };
        self.check_removable(&parent.lower, &file, status)?;
        if status.kind.is_file() {
            refuse_if(self.is_denied(&file, status, Access::READ_OK), unreadable)?;
        }
        if let Some(Ok(dir)) = status.kind.is_dir().then(|| parent.open_dir(stored)) {
            self.check_can_empty(&dir, status)?;
            if let Some(clear) = clear.as_ref().filter(|_| self.request.target.is_none() && parent.is_root())
            {
                self.check_can_merge(&parent.lower, &known_name(clear.as_bytes()))?;
            }
        }
        let must_keep_all = !self.request.allow_metadata_loss;
        refuse_if(must_keep_all && !self.can_give_owner(status), others_entry)?;
        refuse_if(must_keep_all && !self.owns_new_files, times_not_kept)?;
        self.check_copy(&file, status)
    }

    fn check_can_empty(&self, dir: &LayeredDir, status: &Status) -> Result<(), EntryRefusal> {
        let mut names = dir.lower.names().into_iter().flatten().map_while(Result::ok);
        if self.is_denied(&dir.lower, status, Access::WRITE_OK | Access::EXEC_OK) {
            return refuse_if(names.next().is_some(), unwritable_dir);
        }
        if self.source.naming.is_none() {
            return Ok(());
        }
        // Side files go with their folder, and the inventory does not list them.
        names
            .filter(|name| dir.is_litter(name).unwrap_or(false))
            .try_for_each(|name| self.check_removable_name(&dir.lower, &name))
            .map_err(|_| undeletable_side_file as EntryRefusal)
    }

    /// `decrypt` puts a folder's files into a clear folder of the same name, and gives that its metadata.
    fn check_can_merge(&self, root: &Dir, clear: &StoredName) -> Result<(), EntryRefusal> {
        let Ok(dir) = root.open_dir(clear) else { return Ok(()) };
        let is_others = Status::of(&dir).is_ok_and(|status| !self.owns(&status));
        refuse_if(is_others || is_undeletable(&dir) == Ok(true), taken_by_others_dir)
    }

    fn check_removable_name(&self, dir: &Dir, name: &StoredName) -> Result<(), EntryRefusal> {
        let Ok(file) = dir.open_path(name) else { return Ok(()) };
        Status::of(&file).map_or(Ok(()), |status| self.check_removable(dir, &file, &status))
    }

    fn check_removable(&self, dir: &Dir, inode: impl AsFd, status: &Status) -> Result<(), EntryRefusal> {
        refuse_if(is_undeletable(inode) == Ok(true), undeletable)?;
        let is_guarding = |dir: Status| dir.mode & Mode::SVTX.bits() != 0 && !self.owns(&dir);
        refuse_if(!self.owns(status) && Status::of(dir).is_ok_and(is_guarding), in_sticky_dir)
    }

    fn check_copy(&mut self, file: &LayeredFile, status: &Status) -> Result<(), EntryRefusal> {
        if !self.rehearsal.is_due(file, status) {
            return Ok(());
        }
        match self.marker.probing(|_| self.rehearsal.obstacle(file, status)) {
            None => Ok(()),
            Some(Unattainable::Device) => Err(device),
            Some(Unattainable::Owner) => Err(others_entry),
            Some(Unattainable::Xattr) => Err(xattr_not_kept),
        }
    }

    /// A mode does not stop its owner, since the move widens it.
    fn is_denied(&self, inode: impl AsFd, status: &Status, wanted: Access) -> bool {
        !self.owns(status) && inode::access(inode, wanted) == Err(Errno::ACCESS)
    }

    /// Whether this user has an owner's rights over it. Root has, unless the storage takes root for another user.
    fn owns(&self, status: &Status) -> bool {
        status.uid == self.user
            || (self.owns_new_files && status.uid == self.new_owner.0)
            || (self.user == 0 && self.new_owner.0 == 0)
    }

    fn can_give_owner(&self, &Status { uid, gid, .. }: &Status) -> bool {
        self.user == 0 || (uid, gid) == self.new_owner || (uid == self.user && self.groups.contains(&gid))
    }
}

fn unreadable(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is another user's, and this user may not read it", escape(path)),
        "run this as root, or have its owner make it readable or move it away",
    )
}

fn unwritable_dir(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is another user's folder, and this user may not move what it holds", escape(path)),
        "run this as root, or have its owner make it writable or move it away",
    )
}

fn in_sticky_dir(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!(
            "{} is another user's, and the sticky bit of its folder lets only them move it",
            escape(path)
        ),
        "run this as root, or have the folder's owner run `chmod -t` on it",
    )
}

fn undeletable_side_file(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the stored folder of {} has a side file that this user may not delete", escape(path)),
        "find that folder with `cryptfs locate`, and have root run `chattr -R -i -a` and `chmod -t` on it",
    )
}

fn taken_by_others_dir(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is also the name of an unencrypted folder, which this user may not change", escape(path)),
        "rename the encrypted one in a view",
    )
}

fn others_header(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the header {} is another user's, and this user cannot keep its owner", escape(path)),
        "run this as its owner, or as root",
    )
}

fn others_entry(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("this user cannot keep the owner and group of {}", escape(path)),
        "run this as root, or pass --allow-metadata-loss to make such files yours",
    )
}

/// The storage gives new files to another user, and so lets this one set no times on them.
fn times_not_kept(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!(
            "this storage does not let this user set file times, so those of {} cannot be kept",
            escape(path)
        ),
        "mount the storage so that its files are yours (for SMB, with uid=), or pass --allow-metadata-loss",
    )
}

fn xattr_not_kept(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!(
            "an attribute of {} cannot be kept: it would be too large for this storage, or only root may set it",
            escape(path)
        ),
        "remove the attribute, or pass --allow-metadata-loss to move such files without it",
    )
}

fn device(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is a device, and this user may not make one", escape(path)),
        "run this as root, or delete it",
    )
}
