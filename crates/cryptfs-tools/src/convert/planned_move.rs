//! The phases of a move, from its checks to the removal of its marker.

use std::ffi::OsString;
use std::path::PathBuf;

use cryptfs_format::marker::{MarkerHead, MoveKind, Phase};
use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use cryptfs_volume::{HeaderPair, Location, complete_header};

use super::leftovers::OldSide;
use super::marker::MoveMarker;
use super::request::{MoveRequest, deletes_header};
use super::trees::MoveTrees;
use super::written::WrittenNames;
use super::{leftovers, preflight, recovered};
use crate::copy::{CopyMode, CopyObserver, Inventory, Reporter, Selection, copy_tree, move_root_xattrs};
use crate::layered::LayeredTree;
use crate::read::fatal_at;
use crate::read::unfinished::{other_header, target_location};

/// How often an entry that changes during the move is tried.
const ROUNDS: u32 = 3;

/// A move that has passed its checks.
pub struct PlannedMove<'a> {
    request: &'a MoveRequest<'a>,
    marker: MoveMarker,
    head: MarkerHead,
    trees: MoveTrees,
    inventory: Inventory,
    staying: Vec<OsString>,
    reporter: Reporter<'a>,
}

/// How a move has ended.
#[derive(Debug)]
pub struct MoveOutcome {
    /// If not, the same move has to be run again.
    pub is_finished: bool,
    /// The folder in which originals were set aside, or the old header was kept.
    pub kept: Option<PathBuf>,
    /// How many files have a hard link outside the folder, which keeps the original.
    pub linked_outside: u64,
    /// The entries of the root that were not moved, and hold clear text or what an old key opens.
    pub staying: Vec<OsString>,
}

impl<'a> PlannedMove<'a> {
    /// Looks through the source, and refuses a move that could not be finished. It resumes the move that `marker`
    /// describes, if that has the same key. Nothing is written.
    pub fn plan(
        marker: MoveMarker,
        request: &'a MoveRequest<'a>,
        observer: &'a dyn CopyObserver,
    ) -> Result<Self> {
        let (mut trees, reporter, dir) =
            (MoveTrees::open(request)?, Reporter::new(observer), request.location.dir());
        let mut head = request.head();
        let resumed = marker.head().filter(|found| found.phase != Phase::Begun || found.lead == head.lead);
        // Once `decrypt` has written clear files, they cannot be told from what stays.
        let has_clear_copies = resumed.is_some() && request.kind == MoveKind::Decrypt;
        trees.source.recovers_in_root = !has_clear_copies;
        let staying = if has_clear_copies { Vec::new() } else { leftovers::staying(request, &trees)? };
        (head.phase, head.keeps_header) =
            resumed.map_or((Phase::Begun, !staying.is_empty()), |found| (found.phase, found.keeps_header));
        let inventory = match resumed {
            Some(found) if *found != head => return Err(other_header(dir)),
            Some(_) => take_inventory(&trees.source, &reporter)?,
            None => preflight::check(request, &trees, &marker, &reporter)?,
        };
        if reporter.has_failed() {
            return Err(Diagnostic::new(
                format!("not all of {} could be read, so no file was moved", escape(dir)),
                "mend the causes named above, and run the same command again",
            ));
        }
        if !request.allow_metadata_loss
            && let Some(paths) = inventory.split_links(&trees.source)?.pop()
        {
            let path = dir.join(paths.clear.unwrap_or(paths.stored));
            return Err(Diagnostic::new(
                format!("{} is a hard link, and this SMB mount does not say of which file", escape(path)),
                "mount the share again with `serverino`, or pass --allow-metadata-loss to make it a file of its own",
            ));
        }
        Ok(Self { request, marker, head, trees, inventory, staying, reporter })
    }

    /// Writes the marker. From here on the volume opens for nothing but this move.
    pub fn begin(&mut self) -> Result<()> {
        let source = &mut self.trees.source;
        if self.request.kind == MoveKind::Decrypt && source.recovers_in_root {
            if recovered::store_names(source, &self.reporter).map_err(fatal_at(&source.path))? {
                self.inventory = take_inventory(source, &self.reporter)?;
            }
            source.recovers_in_root = false;
        }
        self.marker.write(&self.head)?;
        self.marker.save_dir_metadata(&mut self.inventory)?;
        if self.head.phase == Phase::Begun { self.save_way_back() } else { Ok(()) }
    }

    /// Notes in the marker what an undo could not learn from the folder.
    fn save_way_back(&self) -> Result<()> {
        let (request, source) = (self.request, &self.trees.source);
        match (request.kind, request.source_key(), request.target_key()) {
            (MoveKind::Decrypt, ..) => {
                WrittenNames::foresee(source).map_err(fatal_at(&source.path))?.save(&self.marker)
            }
            (MoveKind::Rekey, Some(old), Some(new)) if self.marker.old_header(new)?.is_none() => {
                let pair = HeaderPair::read(request.location);
                let header = pair.files().into_iter().find_map(|file| file.contents().ok()?.ok());
                let header = header.filter(|header| header.verify(old.master().clone()).is_ok());
                header.map_or(Ok(()), |header| self.marker.save_old_header(new, &header.to_text()))
            }
            _ => Ok(()),
        }
    }

    /// Removes the marker after writing the new header has failed, unless a copy of that header is there.
    pub fn abandon(self) {
        let location = &target_location(self.request.location, self.request.kind);
        if self.head.phase == Phase::Begun
            && self.request.target_key().is_none_or(|key| HeaderPair::read(location).verify(key).is_none())
        {
            // If it stays, the next run starts over.
            let _ = self.marker.remove();
        }
    }

    /// Moves the files. The header must be the target's by now.
    pub fn finish(self) -> Result<MoveOutcome> {
        let Self { request, mut marker, mut head, trees, inventory, staying, reporter } = self;
        let (source, target, dir) = (&trees.source, &trees.target, request.location.dir());
        if head.phase == Phase::Begun && matches!(request.kind, MoveKind::Encrypt | MoveKind::Migrate) {
            complete_header(&target_location(request.location, request.kind))?;
        }
        head.phase = Phase::Moving;
        marker.write(&head)?;
        let (linked_outside, mut kept) = (inventory.count_linked_outside(), None);
        let mode = CopyMode::Convert { must_keep_all: !request.allow_metadata_loss };
        let mut is_finished = move_entries(&trees, inventory, mode, &mut marker, &reporter)?;
        if is_finished {
            move_root_xattrs(&source.root, target, mode, &reporter, |_| true).map_err(fatal_at(dir))?;
        }
        is_finished &= !reporter.has_failed();
        if is_finished {
            if let Some(key) = request.source_key() {
                let location = request.location;
                let loses_header = deletes_header(location, request.kind);
                let side =
                    OldSide { location, format: key.format(), loses_header, keeps_header: head.keeps_header };
                kept = leftovers::set_aside(&side, source).map_err(fatal_at(dir))?;
            }
            head.phase = Phase::Moved;
            marker.write(&head)?;
            conclude(marker, request.location)?;
        }
        Ok(MoveOutcome { is_finished, kept, linked_outside, staying })
    }
}

/// Moves the entries of the source, and tries again with those that change meanwhile. Says whether all have moved.
pub(super) fn move_entries(
    MoveTrees { source, target, .. }: &MoveTrees,
    mut inventory: Inventory,
    mode: CopyMode,
    marker: &mut MoveMarker,
    reporter: &Reporter<'_>,
) -> Result<bool> {
    for round in 1..=ROUNDS {
        reporter.begin_round(round == ROUNDS);
        copy_tree(source, &inventory, target, mode, reporter).map_err(fatal_at(&source.path))?;
        // Two inventories at once would double the memory.
        drop(inventory);
        inventory = take_inventory(source, reporter)?;
        // An encrypted folder stays if it holds what cannot be read.
        let dirs = if source.naming.is_some() { u64::from(inventory.dir_count()) - 1 } else { 0 };
        let is_finished = inventory.workload.entries == dirs;
        if is_finished || reporter.has_failed() {
            return Ok(is_finished);
        }
        marker.save_dir_metadata(&mut inventory)?;
    }
    Ok(false)
}

pub(super) fn take_inventory(source: &LayeredTree, reporter: &Reporter<'_>) -> Result<Inventory> {
    Inventory::take(source, &Selection::All, reporter, &mut |_, _| Ok(()))
}

/// The last step of a move in [`Phase::Moved`], which needs no key: it removes the old header, and then the marker.
pub fn conclude(marker: MoveMarker, location: &Location) -> Result<()> {
    if let Some(head) = marker.head().filter(|head| head.phase == Phase::Moved) {
        leftovers::remove_old_header(head, location)?;
        marker.remove()?;
    }
    Ok(())
}
