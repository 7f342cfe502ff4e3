//! Takes an unfinished move back.
//!
//! What has moved goes back by the same steps as it came, so an undo survives a kill as a move does. It ends in
//! [`Phase::Begun`], in which no file has moved. The marker does not say which way the files are going, so either
//! command can follow the other at any point.

use std::io;

use cryptfs_format::gocryptfs::name::FOLDER_IV_FILE;
use cryptfs_format::marker::{MarkerHead, MoveKind, PathHash, Phase};
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::{Format, Location, complete_header};
use lowerfs::{Dir, ListingOrder, Walk, WalkStep, inode};

use super::leftovers::{self, OldSide};
use super::marker::MoveMarker;
use super::planned_move::{MoveOutcome, move_entries, take_inventory};
use super::request::{MoveRequest, deletes_header};
use super::trees::MoveTrees;
use super::written::WrittenNames;
use crate::copy::{CopyMode, CopyObserver, Reporter, move_root_xattrs};
use crate::read::fatal_at;
use crate::read::unfinished::{other_header, target_location};

/// Whether the last step of the move has deleted what the source's files would need.
pub fn is_past_undoing(head: &MarkerHead, location: &Location) -> bool {
    let format = if head.from_gocryptfs { Format::Gocryptfs } else { Format::Native };
    let deleted_first = if deletes_header(location, head.kind) {
        location.header_path_in(format)
    } else if head.from_gocryptfs {
        location.dir().join(FOLDER_IV_FILE)
    } else {
        return false;
    };
    head.phase == Phase::Moved && location.resolve(&deleted_first).status().is_err()
}

/// Moves every file back to the source of `request`, which is that of the unfinished move. The header stays as it is.
pub fn move_back(
    marker: &mut MoveMarker,
    request: &MoveRequest<'_>,
    observer: &dyn CopyObserver,
) -> Result<MoveOutcome> {
    let (location, dir, reporter) = (request.location, request.location.dir(), Reporter::new(observer));
    let MarkerHead { kind, lead, other, .. } = request.head();
    let head = marker.head().filter(|head| (head.kind, head.lead, head.other) == (kind, lead, other));
    let mut head = head.ok_or_else(|| other_header(dir))?.clone();
    let written = WrittenNames::read(marker)?;
    let trees = MoveTrees::reversed(request, &written)?;
    let mut inventory = take_inventory(&trees.source, &reporter)?;
    if head.phase == Phase::Moved && kind == MoveKind::Decrypt && !head.from_gocryptfs {
        complete_header(location)?;
    }
    // The files count, and not the phase: a sync tool or a backup may have brought an old marker.
    if head.phase == Phase::Moved || (head.phase == Phase::Begun && inventory.workload.entries > 0) {
        head.phase = Phase::Moving;
        marker.write(&head)?;
    }
    // A full disk is a common reason to go back, and only the times of folders depend on these records.
    let _ = marker.save_dir_metadata(&mut inventory);
    let mode = CopyMode::Undo { must_keep_all: !request.allow_metadata_loss };
    let mut is_finished = move_entries(&trees, inventory, mode, marker, &reporter)?;
    if is_finished {
        let is_moved = |name: &[u8]| request.target.is_some() || written.has_xattr(name, &trees.target);
        move_root_xattrs(&trees.source.root, &trees.target, mode, &reporter, is_moved)
            .map_err(fatal_at(dir))?;
    }
    is_finished &= !reporter.has_failed();
    let mut kept = None;
    if is_finished {
        if request.target.is_some() {
            let location = &target_location(location, kind);
            let loses_header = location.outside_header().is_none();
            let side = OldSide { location, format: Format::Native, loses_header, keeps_header: false };
            kept = leftovers::set_aside(&side, &trees.source).map_err(fatal_at(dir))?;
        }
        restore_dirs(marker, &trees.target.lower).map_err(fatal_at(dir))?;
        head.phase = Phase::Begun;
        marker.write(&head)?;
    }
    Ok(MoveOutcome { is_finished, kept, linked_outside: 0, staying: Vec::new() })
}

/// Gives the folders that the move has worked in their recorded times, and takes back a mode that a kill has left
/// widened. Only a folder's owner may do that, so a failure is passed over.
fn restore_dirs(marker: &MoveMarker, root: &Dir) -> io::Result<()> {
    let records = marker.dir_metadata()?;
    let mut walk = Walk::new(root.clone(), PathHash::ROOT, ListingOrder::Unsorted);
    while let Some(WalkStep { state: parent, entry }) = walk.next() {
        let Ok((dir, entry)) = entry else { continue };
        let path = parent.child(entry.name.as_bytes());
        let Some(saved) = records.get(&path) else { continue };
        let (Ok(Some(now)), Ok(dir)) = (dir.status_of(&entry.name), dir.open_dir(&entry.name)) else {
            continue;
        };
        if now.mode != saved.mode && now.mode & !0o700 == saved.mode & !0o700 {
            let _ = inode::set_mode(&dir, saved.mode);
        }
        if !saved.is_outdated_by(now.mode) {
            let _ = saved.set_times(&dir);
        }
        walk.enter(dir, path);
    }
    Ok(())
}

/// The last step of an undo, in [`Phase::Begun`]. It removes the header that `encrypt` has made, and then the marker.
/// After a rekey, the header must be the old key's by now.
pub fn conclude_undo(marker: MoveMarker, location: &Location) -> Result<()> {
    if let Some(head) = marker.head().filter(|head| head.phase == Phase::Begun) {
        leftovers::remove_new_header(head, location)?;
        marker.remove()?;
    }
    Ok(())
}
