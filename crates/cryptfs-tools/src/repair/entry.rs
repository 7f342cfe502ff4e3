//! Mends one entry: its link target or xattrs, its contents, and last its name.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::name::{FolderId, MAX_REST_LEN};
use cryptfs_layers::{NameResolver, NativeNames};
use lowerfs::errno::{is_full, unless_absent};
use lowerfs::{Dir, File, FileType, Replace, Status, StoredName, inode, side_file, xattr};
use rustix::fs::OFlags;
use wrapfs::Layer;

use super::quarantine::Quarantine;
use super::steps::{LOST_TARGET, RepairAction, RepairResult, Steps};
use crate::check::native::{FileAnalysis, NativeChecker, NativeFolder, SideFileFix};
use crate::check::scan::changed;
use crate::check::{FaultKind, FaultyEntry, Remedy};

/// Mends entries of one folder.
pub(super) struct Repairer<'a, 'observer> {
    pub(super) steps: &'a mut Steps<'observer>,
    pub(super) quarantine: &'a Quarantine,
    pub(super) checker: &'a NativeChecker,
    pub(super) dir: &'a Dir,
    pub(super) folder: &'a NativeFolder,
}

/// What [`Repairer::mend`] works on. It must have a step for each fault whose remedy mends, since that fault counts as mended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EntryPart {
    Contents,
    LinkTarget,
    Xattrs,
    Name,
    /// The header, which has its own repair, or something of gocryptfs, which has none.
    None,
}

impl EntryPart {
    fn of(kind: &FaultKind) -> Self {
        use FaultKind::*;
        match kind {
            DamagedPage | ForeignPage | MisplacedPage | UnreadablePage | ZeroPage => Self::Contents,
            ShortFile | InterruptedWrite | CutShort | Lengthened | UnclearEnding => Self::Contents,
            DamagedLink => Self::LinkTarget,
            DamagedAttribute(_) => Self::Xattrs,
            DamagedName | MissingSideFile | DamagedSideFile => Self::Name,
            MissingHeader | DamagedHeader => Self::None,
            HiddenConflictCopy(_)
            | DamagedFileHeader
            | MissingFolderIv
            | DamagedFolderIv
            | InnerFileSystem(_) => Self::None,
        }
    }
}

impl<'a> Repairer<'a, '_> {
    pub(super) fn names(&self) -> NativeNames<'a> {
        self.checker.layer.names(self.folder, self.dir)
    }

    pub(super) fn mend(&mut self, entry: &FaultyEntry<FileAnalysis>) -> RepairResult {
        // The root has nothing else that can be damaged.
        let Some((_, stored, clear)) = entry.path.split() else {
            return Ok(self.mend_xattrs(&self.dir.as_file(), true)?);
        };
        let has = |part| entry.faults.iter().any(|kind| EntryPart::of(kind) == part);
        let mut mend_inode = || {
            if has(EntryPart::LinkTarget) {
                self.mend_link(stored)?;
            }
            if let Some(analysis) = &entry.analysis {
                self.mend_contents(stored, clear, analysis)?;
            }
            if has(EntryPart::Xattrs) {
                self.mend_xattrs(&self.dir.open_path(stored)?, false)?;
            }
            Ok(())
        };
        let outcome = mend_inode();
        if has(EntryPart::Name) {
            // A name takes no room, and lets the user read or delete a file that could not be mended.
            let named = self.mend_name(stored);
            return outcome.and(named.map_err(Into::into));
        }
        outcome
    }

    fn mend_link(&mut self, stored: &StoredName) -> Result<()> {
        let Self { checker, dir, .. } = *self;
        let Some(link) = checker.damaged_link(dir, stored)? else { return Ok(()) };
        // It is kept as a file: as a link it could lead anywhere.
        self.quarantine.keep_bytes(self.steps, stored, &link.stored_target)?;
        let (target, action) = match link.restored {
            Some(target) => (target, RepairAction::Restored),
            None => (checker.layer.stored_target(LOST_TARGET.as_bytes())?, RepairAction::LinkReplaced),
        };
        let (temp, old) = (self.steps.temp_name(""), Status::at(dir.as_fd(), stored)?);
        self.steps.remove(dir, &temp)?;
        self.steps.run(|| dir.create_symlink(&temp, &target))?;
        // Only root can give a link away.
        let _ = dir.open_path(&temp).map(|link| inode::set_owner(&link, Some(old.uid), Some(old.gid)));
        let replaced =
            self.steps.sync_dir(dir).and_then(|()| self.steps.rename(dir, &temp, dir, stored, Replace::Yes));
        replaced.inspect_err(|_| drop(dir.remove(&temp)))?;
        self.steps.report(action);
        Ok(())
    }

    /// `path` is an `O_PATH` descriptor of a file or folder.
    fn mend_xattrs(&mut self, path: &File, is_root: bool) -> Result<()> {
        let widening = path.widening();
        for xattr in self.checker.damaged_xattrs(path, is_root)? {
            // A damaged name can hold a slash.
            let name =
                Vec::from_iter(xattr.stored_name.iter().map(|&byte| if byte == b'/' { b'?' } else { byte }));
            self.quarantine.keep_bytes(self.steps, &StoredName::new(name)?, &xattr.stored_value)?;
            // The mtime comes first, since a later repair would find no reason to set it.
            let status = Status::of(path)?;
            self.steps.set_mtime_after(path, status.modified)?;
            self.steps.run(|| Ok(xattr::remove(path, &xattr.stored_name, widening)?))?;
            match status.kind {
                FileType::Directory => self.steps.run(|| Ok(inode::sync_dir(path, widening)?))?,
                _ => self.steps.sync(&File::new(
                    inode::reopen(path, OFlags::RDONLY | OFlags::NONBLOCK, widening)?,
                    widening,
                ))?,
            }
            self.steps.report(RepairAction::AttributeRemoved);
        }
        Ok(())
    }

    /// Examines the name afresh, since other entries may have been given names, or a shared side file been mended.
    fn mend_name(&mut self, stored: &StoredName) -> Result<()> {
        let (resolved, damaged) = self.checker.examine_name(self.dir, self.folder, stored)?;
        let Some(damaged) = damaged else { return resolved.shown().map(drop).ok_or_else(changed) };
        let is_restored = damaged.fault.remedy == Remedy::Restore;
        if !is_restored {
            // The old name may yet be worked out. A full disk must not keep the entry hidden for that.
            match self.quarantine.keep_bytes(self.steps, stored, stored.as_bytes()) {
                Err(error) if is_full(&error) => {}
                result => result?,
            }
        }
        match damaged.side_file.zip(self.checker.layer.side_file(stored)) {
            Some((fix, side)) => self.put_side_file(&side, &fix)?,
            None => self.give_name(stored, damaged.folder_id, &damaged.clear)?,
        }
        if let Some(path) = &mut self.steps.paths.clear {
            path.set_file_name(&damaged.clear);
        }
        self.steps.report(if is_restored { RepairAction::Restored } else { RepairAction::Renamed });
        Ok(())
    }

    /// Renames an entry so that it has the name `clear`. The side file is on the disk before the entry appears.
    pub(super) fn give_name(
        &mut self,
        stored: &StoredName,
        folder_id: FolderId,
        clear: &OsStr,
    ) -> Result<()> {
        let sealed = self.checker.names.seal(folder_id, clear.as_bytes());
        let new = StoredName::new(sealed.entry)?;
        if let Some((side, contents)) = self.checker.layer.side_file(&new).zip(sealed.rest) {
            self.put_side_file(&side, &SideFileFix { contents, found_in: None })?;
        }
        self.steps.rename(self.dir, stored, self.dir, &new, Replace::No)
    }

    fn put_side_file(&mut self, side: &StoredName, fix: &SideFileFix) -> Result<()> {
        let dir = self.dir;
        match unless_absent(dir.read_small(side, MAX_REST_LEN))? {
            None => {}
            Some(Some(old)) if old == fix.contents => return self.steps.sync_dir(dir),
            Some(Some(old)) if old.len() <= MAX_REST_LEN => {
                self.quarantine.keep_bytes(self.steps, side, &old)?
            }
            Some(_) => self.quarantine.move_in(self.steps, dir, side)?,
        }
        if let Some(misnamed) = &fix.found_in {
            return self.steps.rename(dir, misnamed, dir, side, Replace::Yes);
        }
        // The entry that it is for may have the plain temporary name.
        let (name, owner) = (self.steps.temp_name("-name"), Status::of(dir)?);
        let fill = |steps: &mut Steps<'_>, file: &File| steps.write(file, &fix.contents, 0);
        let temp = self.steps.temp_file(dir, &name, (&owner, side_file::MODE), fill)?;
        self.steps.run(|| temp.persist(side))
    }
}
