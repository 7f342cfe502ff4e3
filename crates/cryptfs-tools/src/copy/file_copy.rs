//! The steps of copying one inode that is not a folder, from the choice of its names in the target to giving them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::ops::Range;

use cryptfs_volume::names::temp_copy_name;
use lowerfs::{FileType, Identity, LowerFile, Replace, Status, StoredName, TempEntry};

use super::contents::with_buffers;
use super::dir_cache::DirPairCache;
use super::dir_pair::{DirPair, candidate_names};
use super::inventory::SourceName;
use super::metadata::{MetadataCopy, SavedMetadata};
use super::mode::CopyMode;
use super::plan::MirrorPlan;
use super::quick_check::outdate;
use super::report::Workload;
use super::resources::data_len;
use super::transfer::{CopyJob, Transfer};
use crate::layered::LayeredFile;
use crate::read::{DamagedPart, EntryError, PIECE_LEN, SourceFile, link_target};

/// A job that is under way. Dropping it removes a copy that has not got its name yet.
pub(super) struct FileCopy {
    pub(super) source: SourceFile,
    /// A new entry, or one with the same contents that was found under one of the names.
    copy: LayeredFile,
    /// The name of a new entry until it gets its own. It is dropped after `copy`, since network file systems keep a
    /// file that is removed while it is open.
    temp: Option<TempEntry>,
    /// One for each of the job's names.
    pub(super) targets: Vec<TargetName>,
    /// These are reported only if the copy succeeds.
    warnings: Vec<EntryError>,
}

impl FileCopy {
    /// Opens the original, chooses the names in the target, and creates an empty temporary entry unless the copy is
    /// there already.
    pub(super) fn begin(transfer: &Transfer<'_>, job: &CopyJob) -> Result<Self, EntryError> {
        let Transfer { inventory, pairs, mode, reporter, plan, .. } = transfer;
        let file = transfer.open(job, &job.names[0])?;
        let salvages = file.is_encrypted();
        let source = SourceFile::new(file, salvages)?;
        let Status { kind, identity, links, .. } = source.status;
        let has_new_names = links > 1 && !inventory.is_hard_link(&job.names[0]);
        if kind != job.status.kind || (mode.is_move() && (identity != job.status.identity || has_new_names)) {
            return Err(EntryError::Changed);
        }
        if *mode == CopyMode::Adopt && matches!(kind, FileType::BlockDevice | FileType::CharacterDevice) {
            return Err(EntryError::Device);
        }
        let link = if kind.is_symlink() { link_target(&source.file, salvages)? } else { Vec::new() };
        let (mut found, mut own_names) = (None, HashMap::new());
        if let Some(plan) = plan {
            plan.check.wait_out_tick(&source.status);
            for name in job.names.iter().filter(|_| job.names.len() > 1) {
                let target = &pairs.get(name.dir)?.target;
                if let Some(there) = target.lower.status_of(&target.stored_name(&name.clear)?)? {
                    *own_names.entry(there.identity).or_default() += 1;
                }
            }
        }
        let original = Original { source: &source, name_count: job.names.len(), own_names, plan: *plan };
        let choose = |name: &SourceName| {
            TargetName::choose(&*pairs.get(name.dir)?, &name.clear, &original, &mut found)
        };
        let targets = job.names.iter().map(choose).collect::<Result<_, _>>()?;
        if let Some(copy) = found {
            let bytes = data_len(&source.file.layer, &source.status);
            reporter.observer.advance(Workload { entries: 0, bytes });
            return Ok(Self { source, copy, temp: None, targets, warnings: Vec::new() });
        }
        let dir = &pairs.get(job.names[0].dir)?.target;
        let temp = TempEntry::new(&dir.lower, temp_copy_name());
        let copy = dir.create(temp.name(), &source.status, &link)?;
        if !source.is_dense() {
            copy.set_size(source.size)?;
        }
        Ok(Self { source, copy, temp: Some(temp), targets, warnings: Vec::new() })
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.warnings.iter().any(EntryError::is_damage)
    }

    /// Whether it is worth several threads.
    pub(super) fn is_large(&self) -> bool {
        self.temp.is_some() && self.source.size > 4 * PIECE_LEN
    }

    /// What there is to write and to verify. A copy that was found has been compared already.
    pub(super) fn pieces(&self) -> impl Iterator<Item = Range<u64>> + Send {
        self.temp.iter().flat_map(|_| self.source.pieces(None))
    }

    pub(super) fn write_piece(&self, piece: Range<u64>) -> Result<(), EntryError> {
        with_buffers(&piece, |buffer, _| {
            self.source.read(buffer, piece.start)?;
            Ok(self.copy.write(buffer, piece.start)?)
        })
    }

    /// Gives the copy its metadata, once it has its contents.
    pub(super) fn apply_metadata(
        &mut self,
        transfer: &Transfer<'_>,
        job: &CopyJob,
    ) -> Result<(), EntryError> {
        self.warnings.extend(self.source.damage()?.map(EntryError::Damaged));
        let (pair, mode) = (transfer.pairs.get(job.names[0].dir)?, transfer.mode);
        let (status, is_new) = (self.source.status, self.temp.is_some());
        // A file that has only grown, as a log does, still begins with what was copied.
        if mode == CopyMode::Mirror && !self.source.is_unchanged()? && !self.source.matches(&self.copy)? {
            return Err(EntryError::Changed);
        }
        let is_due = is_new || mode.updates_existing();
        if is_due {
            // Reading an xattr takes the owner's read permission, even through an open file.
            let may_widen = status.mode & 0o400 == 0 && self.source.is_unchanged()?;
            let metadata =
                MetadataCopy { source: &self.source.file, status, copy: &self.copy, mode, is_root: false };
            self.warnings.extend(metadata.apply(pair.has_default_acl || !is_new)?);
            if may_widen {
                self.source.accept_own_change()?;
            }
        }
        if pair.needs_fsync && status.kind.is_file() {
            self.copy.lower.sync(false)?;
            // On SMB, an `fsync` or `chmod` of a written file resets its mtime, and `stat` may not show that yet.
            if is_due {
                // If the storage refuses this, it has done so above, and that has been reported.
                let _ = SavedMetadata::of(&status).set_times(&self.copy);
            }
        }
        if !self.is_damaged() {
            Ok(())
        } else if !self.source.is_unchanged()? {
            // A file that is written while it is read can look damaged.
            Err(EntryError::Changed)
        } else if self.targets.iter().any(|target| target.occupant == NameOccupant::Different) {
            // The entry that would be replaced may be the last good copy.
            Err(EntryError::Damaged(DamagedPart::NotReplacing))
        } else {
            Ok(())
        }
    }

    /// Compares the synced copy's inode, and makes the reads of its contents come from the storage.
    pub(super) fn begin_verifying(&mut self) -> Result<(), EntryError> {
        if self.source.status.kind.is_file() {
            self.copy.drop_caches();
        }
        self.source.matches_inode(&self.copy)?.then_some(()).ok_or(EntryError::BadCopy)
    }

    pub(super) fn verify_piece(&self, piece: Range<u64>) -> Result<(), EntryError> {
        self.source.matches_piece(&self.copy, piece)?.then_some(()).ok_or(EntryError::BadCopy)
    }

    /// Gives the synced copy its first name by a rename, and the others by hard links.
    pub(super) fn give_names(&mut self, pairs: &DirPairCache<'_>, job: &CopyJob) -> Result<(), EntryError> {
        for (name, target) in job.names.iter().zip(&mut self.targets) {
            let (pair, mut temp) = (pairs.get(name.dir)?, self.temp.take());
            let (dir, copy) = (&pair.target.lower, &self.copy.lower);
            let mut give = |TargetName { stored, occupant, .. }: &TargetName| match (&mut temp, occupant) {
                (Some(temp), NameOccupant::Different) => temp.rename(stored, Replace::Yes),
                (Some(temp), _) => temp.rename(stored, Replace::No),
                (None, NameOccupant::Same) => Ok(()),
                (None, NameOccupant::Nothing) => dir.link(stored, copy),
                (None, NameOccupant::Different) => {
                    let mut temp = TempEntry::new(dir, temp_copy_name());
                    dir.link(temp.name(), copy).and_then(|()| temp.rename(stored, Replace::Yes))
                }
            };
            while let Err(error) = give(target) {
                *target = match error.kind() {
                    // Where case is ignored, another file of the batch may have taken the name.
                    ErrorKind::AlreadyExists if pair.differs_in_case(&target.stored)? => {
                        target.next_free(&pair, &name.clear)?
                    }
                    // A second try will choose another name.
                    ErrorKind::AlreadyExists if pair.mode.is_move() => {
                        return Err(EntryError::Changed);
                    }
                    ErrorKind::AlreadyExists => return Err(EntryError::Exists),
                    _ => return Err(error.into()),
                };
            }
        }
        Ok(())
    }

    /// Sees to it that a mirror looks again at an original which changed before its copy got its name. The copy has the
    /// later ctime then, so it would pass for current unless the size or the mtime has changed too.
    pub(super) fn outdate_if_overtaken(&self, transfer: &Transfer<'_>) -> Result<(), EntryError> {
        let Some(plan) = transfer.plan else { return Ok(()) };
        let is_overtaken = || -> io::Result<bool> {
            Ok(!self.source.is_unchanged()?
                && plan.check.looks_alike(&Status::of(&self.source.file)?, &Status::of(&self.copy)?))
        };
        let error = match is_overtaken() {
            Ok(false) => return Ok(()),
            Ok(true) => EntryError::Changed,
            Err(error) => error.into(),
        };
        outdate(&self.copy, &self.source.status);
        Err(error)
    }

    /// Counts the finished copy, and reports its warnings.
    pub(super) fn report(self, transfer: &Transfer<'_>, job: &CopyJob) {
        let present = self.targets.iter().filter(|it| it.occupant == NameOccupant::Same).count() as u64;
        let entries = self.targets.len() as u64 - present;
        let bytes = if entries > 0 { self.source.size } else { 0 };
        transfer.reporter.observer.copied(Workload { entries, bytes }, present);
        for (name, target) in job.names.iter().zip(self.targets).filter(|(name, it)| name.clear != it.clear) {
            transfer.report(name, EntryError::Renamed(target.clear));
        }
        self.warnings.into_iter().for_each(|warning| transfer.report(&job.names[0], warning));
    }
}

/// A name in the target, whose side file has been written.
pub(super) struct TargetName {
    pub(super) clear: OsString,
    pub(super) stored: StoredName,
    pub(super) occupant: NameOccupant,
}

/// What had a name before the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NameOccupant {
    Nothing,
    /// An entry that is to be replaced.
    Different,
    /// An entry with the contents of the original.
    Same,
}

/// What tells whether an entry of the target is a copy already.
struct Original<'a> {
    source: &'a SourceFile,
    name_count: usize,
    /// For a mirror: how many of several names lead to each inode of the target.
    own_names: HashMap<Identity, usize>,
    plan: Option<&'a MirrorPlan>,
}

impl TargetName {
    /// The name for one of the original's names. `found` gets the first copy that is there already.
    fn choose(
        pair: &DirPair,
        name: &OsStr,
        Original { source, name_count, own_names, plan }: &Original<'_>,
        found: &mut Option<LayeredFile>,
    ) -> Result<Self, EntryError> {
        let replaces = matches!(pair.mode, CopyMode::Replace | CopyMode::Mirror);
        let mut is_copy = |stored: &StoredName, there: &Status| -> Result<bool, EntryError> {
            // An inode with further names would get the new metadata under those too, even outside the target.
            let name_count = own_names.get(&there.identity).unwrap_or(name_count);
            if there.kind != source.status.kind || (replaces && there.links as usize > *name_count) {
                return Ok(false);
            }
            match found.as_ref() {
                Some(found) if pair.target.is_name_of(stored, found)? => return Ok(true),
                // A mirror makes one file of those that have become one.
                Some(_) if plan.is_some() => return Ok(false),
                _ => {}
            }
            let file = pair.target.open(stored, there.kind)?;
            let is_same =
                plan.is_some_and(|plan| plan.has_contents(&source.status, there)) || source.matches(&file)?;
            *found = found.take().or(is_same.then_some(file));
            Ok(is_same)
        };
        for clear in candidate_names(name) {
            let stored = pair.target.stored_name(&clear)?;
            let occupant =
                match if pair.is_new { None } else { pair.target.lower.fresh_status_of(&stored)? } {
                    None => NameOccupant::Nothing,
                    // A mirror would delete an entry with a conflict name.
                    Some(_) if plan.is_some() && pair.differs_in_case(&stored)? => break,
                    Some(_) if pair.differs_in_case(&stored)? => continue,
                    Some(there) if is_copy(&stored, &there)? => NameOccupant::Same,
                    Some(_) if pair.mode.is_move() => continue,
                    Some(there) if replaces && !there.kind.is_dir() => NameOccupant::Different,
                    Some(_) => break,
                };
            pair.target.before_create(&clear, &stored, pair.side_file_durability())?;
            return Ok(Self { clear, stored, occupant });
        }
        Err(EntryError::Exists)
    }

    /// The first free candidate for `name` that follows this one.
    fn next_free(&self, pair: &DirPair, name: &OsStr) -> Result<Self, EntryError> {
        for clear in candidate_names(name).skip_while(|clear| *clear != self.clear).skip(1) {
            let stored = pair.target.stored_name(&clear)?;
            if pair.target.lower.status_of(&stored)?.is_none() {
                pair.target.before_create(&clear, &stored, pair.side_file_durability())?;
                return Ok(Self { clear, stored, occupant: NameOccupant::Nothing });
            }
        }
        Err(EntryError::Exists)
    }
}
