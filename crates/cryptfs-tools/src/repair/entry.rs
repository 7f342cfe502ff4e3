//! Mends one entry: its link target or attributes, its contents, and last its name.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Result;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN};
use lowerfs::{Widening, xattr};
use rustix::fs::{self, AtFlags, Gid, OFlags, Uid};

use super::keep::Keep;
use super::steps::Steps;
use super::{Change, LOST_TARGET, Outcome};
use crate::check::native::Judge;
use crate::check::native::names::{FolderIds, Name, Names, SideFix};
use crate::check::place::Place;
use crate::check::{Faulty, Remedy};
use crate::disk;

/// Whoever may list a folder must be able to read its side files.
const SIDE_FILE_MODE: u32 = 0o644;

pub(super) struct OpenFolder {
    place: Arc<Place>,
    dir: File,
    ids: FolderIds,
}

impl OpenFolder {
    /// The folder that holds `entry`, which is often the `last` one. The root holds itself.
    pub(super) fn holding<'a>(
        last: &'a mut Option<Self>,
        entry: &Arc<Place>,
        root: &File,
        judge: &Judge,
    ) -> Result<&'a Self> {
        let place = entry.parent.as_ref().unwrap_or(entry);
        let folder = match last.take().filter(|last| Arc::ptr_eq(&last.place, place)) {
            Some(folder) => folder,
            None => {
                let dir = place.open(root)?;
                Self { place: place.clone(), ids: judge.folder_ids(&dir, place)?, dir }
            }
        };
        Ok(last.insert(folder))
    }

    pub(super) fn names<'a>(&'a self, judge: &'a Judge) -> Names<'a> {
        Names { judge, dir: &self.dir, ids: &self.ids }
    }
}

pub(super) struct Mender<'a, 'w> {
    pub(super) steps: &'a mut Steps<'w>,
    pub(super) keep: &'a Keep<'a>,
    pub(super) names: Names<'a>,
}

impl Mender<'_, '_> {
    pub(super) fn mend(&mut self, faulty: Faulty) -> Outcome {
        let place = &faulty.place;
        let mut mend_inside = || {
            if faulty.link {
                self.link(&place.stored)?;
            }
            if let Some(contents) = &faulty.contents {
                self.contents(place, contents)?;
            }
            if faulty.attributes {
                self.attributes(place)?;
            }
            Ok(())
        };
        // A name takes no room, and lets the user read or delete a file that could not be mended.
        let inside = mend_inside();
        let named = if faulty.name { self.name(&place.stored) } else { Ok(()) };
        inside.and(named.map_err(Change::Failed))
    }

    fn link(&mut self, stored: &[u8]) -> Result<()> {
        let Names { judge, dir, .. } = self.names;
        let Some(link) = judge.damaged_link(dir, stored)? else { return Ok(()) };
        // It is kept as a file: as a link it could lead anywhere.
        self.keep.bytes(self.steps, stored, &link.stored)?;
        let change = if link.restored.is_some() { Change::Restored } else { Change::LinkReplaced };
        let target = link.restored.unwrap_or_else(|| judge.seal_link(LOST_TARGET.as_bytes()));
        let (draft, old) = (self.steps.draft_name(), disk::stat(dir, stored)?);
        self.steps.remove(dir, &draft)?;
        self.steps.change(dir, || Ok(fs::symlinkat(&target, dir, &draft)?))?;
        // Only root can give a link away.
        let (owner, group) = (Uid::from_raw(old.st_uid), Gid::from_raw(old.st_gid));
        let _ = fs::chownat(dir, &draft, Some(owner), Some(group), AtFlags::SYMLINK_NOFOLLOW);
        let replaced = self.steps.sync(dir).and_then(|()| self.steps.replace(dir, &draft, stored));
        self.steps.or_remove(replaced, dir, &draft)?;
        self.steps.tell(change);
        Ok(())
    }

    fn attributes(&mut self, place: &Place) -> Result<()> {
        let file = disk::open_quietly(self.names.dir, &place.stored, OFlags::RDONLY | OFlags::NOFOLLOW)?;
        for attribute in self.names.judge.damaged_attributes(&file, place.is_root())? {
            // A damaged name can hold a slash.
            let name: Vec<_> =
                attribute.stored_name.iter().map(|&it| if it == b'/' { b'?' } else { it }).collect();
            self.keep.bytes(self.steps, &name, &attribute.stored_value)?;
            // The time comes first, since a later repair would find no reason to set it.
            self.steps.set_time_after(&file, file.metadata()?.modified()?)?;
            self.steps.change(&file, || {
                Ok(xattr::remove(file.as_fd(), &attribute.stored_name, Widening::Never)?)
            })?;
            self.steps.sync(&file)?;
            self.steps.tell(Change::AttributeRemoved);
        }
        Ok(())
    }

    /// Judges the name afresh, since other entries may have been given names, or a shared side file.
    fn name(&mut self, stored: &[u8]) -> Result<()> {
        let damaged = match self.names.judge(stored)? {
            Name::Damaged(damaged) => damaged,
            Name::Sound(_) => return Ok(()),
            Name::Auxiliary | Name::Other => return Err(disk::changed()),
        };
        if damaged.fault.remedy == Remedy::Rename {
            // The old name may yet be worked out. A full disk must not keep the entry hidden for that.
            match self.keep.bytes(self.steps, stored, stored) {
                Err(error) if disk::is_full(&error) => {}
                result => result?,
            }
        }
        match (damaged.side, name::side_file(stored)) {
            (Some(fix), Some(side)) => self.side_file(&side, &fix)?,
            _ => self.give_name(stored, damaged.folder, &damaged.clear)?,
        }
        if let Some(path) = &mut self.steps.paths.clear {
            path.set_file_name(OsStr::from_bytes(&damaged.clear));
        }
        self.steps.tell(if damaged.fault.remedy == Remedy::Restore {
            Change::Restored
        } else {
            Change::Renamed
        });
        Ok(())
    }

    /// The side file is on the disk before the entry appears.
    pub(super) fn give_name(&mut self, stored: &[u8], folder: FolderId, clear: &[u8]) -> Result<()> {
        let sealed = self.names.judge.names.seal(folder, clear);
        if let Some((side, rest)) = name::side_file(sealed.entry.as_bytes()).zip(sealed.rest) {
            self.side_file(&side, &SideFix { rest, found_in: None })?;
        }
        self.steps.rename(self.names.dir, stored, self.names.dir, sealed.entry.as_bytes())
    }

    fn side_file(&mut self, side: &[u8], fix: &SideFix) -> Result<()> {
        let dir = self.names.dir;
        match disk::unless_absent(disk::read_small(dir, side, MAX_REST_LEN))? {
            None => {}
            Some(Some(old)) if old == fix.rest => return self.steps.sync(dir),
            Some(Some(old)) if old.len() <= MAX_REST_LEN => self.keep.bytes(self.steps, side, &old)?,
            Some(_) => self.keep.take(self.steps, dir, side)?,
        }
        if let Some(misnamed) = &fix.found_in {
            return self.steps.replace(dir, misnamed, side);
        }
        // The entry that it is for may be a draft itself.
        let draft = [&self.steps.draft_name()[..], b"-name"].concat();
        let owner = dir.metadata()?;
        self.steps
            .draft(dir, &draft, (&owner, SIDE_FILE_MODE), |steps, file| steps.write(file, &fix.rest, 0))?;
        let replaced = self.steps.replace(dir, &draft, side);
        self.steps.or_remove(replaced, dir, &draft)
    }
}
