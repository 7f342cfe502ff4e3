//! A source folder and its counterpart in the target.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use cryptfs_format::name::conflict_name;
use cryptfs_volume::names::is_temp_copy;
use lowerfs::xattr::{self, DEFAULT_ACL};
use lowerfs::{Durability, Status, StoredName, inode, storage};
use parking_lot::Mutex;
use rustix::process::geteuid;

use super::inventory::SourceName;
use super::metadata::{MetadataCopy, SET_UID, STICKY, SavedMetadata, UNFINISHED_MODE, has_unfinished_bit};
use super::mode::CopyMode;
use crate::layered::LayeredDir;
use crate::read::EntryError;

/// The name itself, and then the names to try if it is taken. They are the same in every run.
pub(crate) fn candidate_names(name: &OsStr) -> impl Iterator<Item = OsString> {
    let others = (1u32..).map(|n| OsString::from_vec(conflict_name(name.as_bytes(), &n.to_le_bytes())));
    std::iter::once(name.into()).chain(others)
}

pub(super) struct DirPair {
    pub(super) source: LayeredDir,
    pub(super) target: LayeredDir,
    pub(super) mode: CopyMode,
    /// Whether this run has created the target, so that no name in it is taken.
    pub(super) is_new: bool,
    /// Whether new entries in the target inherit an ACL.
    pub(super) has_default_acl: bool,
    /// Whether the copy's `syncfs` misses the target, so that each file and folder needs an `fsync`.
    pub(super) needs_fsync: bool,
    /// The device that the `syncfs` covers.
    synced_device: Option<u64>,
    is_unfinished: bool,
    /// The target's names as they were last listed. It stays empty unless the storage ignores case.
    listed_names: Mutex<HashSet<StoredName>>,
}

impl DirPair {
    pub(super) fn new(
        (source, target): (LayeredDir, LayeredDir),
        is_new: bool,
        mode: CopyMode,
        synced_device: Option<u64>,
    ) -> io::Result<Self> {
        let (status, user) = (Status::of(&target.lower)?, geteuid());
        let is_unfinished = is_new || has_unfinished_bit(status.mode, 0o700);
        if is_unfinished && status.mode & STICKY != 0 && !user.is_root() && status.uid != user.as_raw() {
            // If the folder really is another user's, creating the first entry in it will fail.
            let _ = inode::set_mode(&target.lower, status.mode & !STICKY | SET_UID);
        }
        Ok(Self {
            has_default_acl: xattr::names(&target.lower)?.iter().any(|name| name == DEFAULT_ACL),
            needs_fsync: synced_device != Some(status.identity.device),
            listed_names: Mutex::default(),
            source,
            target,
            mode,
            is_new,
            synced_device,
            is_unfinished,
        })
    }

    /// Opens a subfolder for the first time, and creates its counterpart if that is missing. Also gives the clear name
    /// of the counterpart.
    pub(super) fn create_child(&self, name: &SourceName) -> Result<(Self, OsString), EntryError> {
        let source = self.source.open_dir(&name.stored).map_err(EntryError::in_source)?;
        let (clear, stored, exists) = self.find_dir_name(&name.clear)?;
        self.target.before_create(&clear, &stored, Durability::Synced)?;
        if !exists {
            self.target.lower.create_dir(&stored, UNFINISHED_MODE)?;
        }
        let child = self.child(source, &stored, !exists)?;
        // A run that was killed as it removed an empty folder may have left that without its side files.
        let removes_dirs = self.mode.is_conversion() || self.mode == CopyMode::Mirror;
        let is_stripped = || removes_dirs && child.target.stored_name(&clear).is_err();
        if !exists || (remove_temp_copies(&child.target)? && (child.is_unfinished || is_stripped())) {
            child.target.furnish(child.side_file_durability())?;
        }
        if exists && self.mode.is_move() {
            // A run that was killed may have left an original under a temporary name. Its copy was synced before that.
            remove_temp_copies(&child.source)?;
        }
        self.sync_target()?;
        Ok((child, clear))
    }

    /// Opens a subfolder and its counterpart again.
    pub(super) fn reopen_child(&self, name: &SourceName, is_new: bool) -> Result<Self, EntryError> {
        let source = self.source.open_dir(&name.stored).map_err(EntryError::in_source)?;
        Ok(self.child(source, &self.find_dir_name(&name.clear)?.1, is_new)?)
    }

    fn child(&self, source: LayeredDir, target: &StoredName, is_new: bool) -> io::Result<Self> {
        Self::new((source, self.target.open_dir(target)?), is_new, self.mode, self.synced_device)
    }

    /// The names that a subfolder has or gets in the target, and whether it exists.
    fn find_dir_name(&self, name: &OsStr) -> Result<(OsString, StoredName, bool), EntryError> {
        for clear in candidate_names(name) {
            let stored = self.target.stored_name(&clear)?;
            match self.target.lower.status_of(&stored)?.map(|found| found.kind.is_dir()) {
                None => return Ok((clear, stored, false)),
                Some(false) if self.mode.is_move() => {}
                // A mirror would delete an entry with a conflict name.
                Some(_) if self.mode == CopyMode::Mirror && self.differs_in_case(&stored)? => break,
                Some(_) if self.differs_in_case(&stored)? => {}
                Some(true) => return Ok((clear, stored, true)),
                Some(false) => break,
            }
        }
        Err(EntryError::Exists)
    }

    /// Whether `stored` leads to an entry of the target only because the storage ignores case.
    pub(super) fn differs_in_case(&self, stored: &StoredName) -> io::Result<bool> {
        let (name, target) = (stored.as_bytes(), &self.target.lower);
        if self.listed_names.lock().contains(stored) {
            return Ok(false);
        }
        // Storage that ignores case does so for ASCII, whatever it makes of other letters.
        let recased =
            [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|it| it != name);
        if let Some(recased) = recased {
            // If the SMB client meets one folder under two names, it stops recognising hard links on that mount.
            let may_look_up = target.status_of(stored)?.is_none_or(|found| !found.kind.is_dir())
                || storage::is_remote(target.as_fd()) == Ok(false);
            if may_look_up && !target.status_of(&StoredName::new(recased)?).is_ok_and(|it| it.is_some()) {
                return Ok(false);
            }
        } else if name.is_ascii() {
            return Ok(false);
        }
        let listed = target.names()?.collect::<io::Result<HashSet<_>>>()?;
        let differs = !listed.contains(stored);
        *self.listed_names.lock() = listed;
        Ok(differs)
    }

    /// Side files are synced with their batch, if its `syncfs` reaches them.
    pub(super) fn side_file_durability(&self) -> Durability {
        if self.needs_fsync { Durability::Synced } else { Durability::Unsynced }
    }

    /// Syncs the target folder, unless the next `syncfs` will.
    pub(super) fn sync_target(&self) -> io::Result<()> {
        if self.needs_fsync { self.target.lower.sync() } else { Ok(()) }
    }

    /// Gives the target folder its metadata if it is due any, and gives the warnings.
    pub(super) fn apply_metadata(
        &self,
        saved @ SavedMetadata { mode, accessed, modified }: SavedMetadata,
        is_root: bool,
    ) -> Result<Vec<EntryError>, EntryError> {
        if self.is_source_a_draft()? {
            // Only a folder's owner may set its times.
            let _ = saved.set_times(&self.target.lower);
            return Ok(Vec::new());
        }
        // A run that was killed after setting an ACL has left the final permissions, and the bit.
        let is_half_done = || Status::of(&self.target.lower).map(|now| has_unfinished_bit(now.mode, mode));
        let keeps_its_own = is_root && (self.mode != CopyMode::Mirror || self.target.is_root());
        if !self.is_unfinished && (keeps_its_own || !(self.mode.updates_existing() || is_half_done()?)) {
            return Ok(Vec::new());
        }
        let (source, copy) = (&self.source.as_file(), &self.target.as_file());
        let status = Status { mode, accessed, modified, ..Status::of(source)? };
        let warnings = MetadataCopy { source, status, copy, mode: self.mode, is_root }.apply(true)?;
        self.sync_target()?;
        Ok(warnings)
    }

    /// Whether the source is the unfinished copy of the target, made before the move changed its direction.
    fn is_source_a_draft(&self) -> io::Result<bool> {
        let is_undo = matches!(self.mode, CopyMode::Undo { .. });
        if self.is_new || !self.mode.is_conversion() {
            return Ok(false);
        }
        let status = Status::of(&self.source.lower)?;
        // If both look unfinished, that is the folder's true mode. A draft then shows by having nothing to pass on.
        Ok(has_unfinished_bit(status.mode, 0o700)
            && (!self.is_unfinished
                || (is_undo
                    && status.uid == geteuid().as_raw()
                    && xattr::names(&self.source.lower)?.is_empty())))
    }
}

/// Removes the temporary entries of earlier runs, and says whether only litter is left.
pub(super) fn remove_temp_copies(dir: &LayeredDir) -> io::Result<bool> {
    let mut is_empty = true;
    for name in dir.lower.names()? {
        let name = name?;
        if is_temp_copy(&name) {
            dir.lower.remove(&name)?;
        } else {
            is_empty = is_empty && dir.is_litter(&name)?;
        }
    }
    Ok(is_empty)
}
