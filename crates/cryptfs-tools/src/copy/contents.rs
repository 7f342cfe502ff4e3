//! Compares an original's contents, piece by piece and without its holes.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use lowerfs::copy::data_pieces;
use lowerfs::{FileType, Region, Status};
use wrapfs::Layer;

use crate::layered::{LayeredFile, is_damage};
use crate::read::{EntryError, PIECE_LEN, SourceFile};

/// What `O_DIRECT` reads need.
const ALIGNMENT: usize = 4096;

impl SourceFile {
    /// Whether its size, mtime and ctime are those from when it was opened.
    pub(super) fn is_unchanged(&self) -> io::Result<bool> {
        let stamp = |status: Status| (status.size, status.modified, status.changed);
        Ok(stamp(Status::of(&self.file)?) == stamp(self.status))
    }

    /// Takes its present ctime for unchanged, after this process has widened its mode and put that back.
    pub(super) fn accept_own_change(&mut self) -> io::Result<()> {
        let (now, before) = (Status::of(&self.file)?, &self.status);
        if (now.mode, now.uid, now.gid, now.links) == (before.mode, before.uid, before.gid, before.links) {
            self.status.changed = now.changed;
        }
        Ok(())
    }

    /// Whether it is a single piece that has too many blocks to have a hole, so that none need be looked for.
    pub(super) fn is_dense(&self) -> bool {
        self.size <= PIECE_LEN && self.status.blocks / 8 >= self.status.size / 4096
    }

    /// The ranges in which it or `other` has data, each within one piece.
    pub(super) fn pieces(&self, other: Option<&LayeredFile>) -> impl Iterator<Item = Range<u64>> + Send {
        data_pieces(self.size, PIECE_LEN, move |region, offset| {
            if self.is_dense() {
                return Ok((region == Region::Data).then_some(offset));
            }
            let find =
                |file: &LayeredFile| io::Result::Ok(file.find_region(region, offset)?.unwrap_or(self.size));
            let ours = find(&self.file)?;
            let theirs = other.map_or(Ok(ours), find)?;
            Ok(Some(if region == Region::Data { ours.min(theirs) } else { ours.max(theirs) }))
        })
    }

    /// Whether `copy` has the same bytes there. One that is damaged does not.
    pub(super) fn matches_piece(&self, copy: &LayeredFile, piece: Range<u64>) -> Result<bool, EntryError> {
        with_buffers(&piece, |ours, theirs| {
            self.read(ours, piece.start)?;
            match copy.read(theirs, piece.start) {
                Err(error) if is_damage(&error) => Ok(false),
                len => Ok(len? == theirs.len() && ours == theirs),
            }
        })
    }

    /// Whether `copy` has the same kind, and the same size, link target or device number.
    pub(super) fn matches_inode(&self, copy: &LayeredFile) -> io::Result<bool> {
        let status = Status::of(copy)?;
        Ok(status.kind == self.status.kind
            && match status.kind {
                FileType::RegularFile => copy.layer.clear_size(status.size) == self.size,
                FileType::Symlink => copy.link_target().ok() == Some(self.file.link_target()?),
                _ => status.special_device == self.status.special_device,
            })
    }

    /// Whether `copy` matches in the inode and in every piece.
    pub(super) fn matches(&self, copy: &LayeredFile) -> Result<bool, EntryError> {
        if !self.matches_inode(copy)? {
            return Ok(false);
        }
        let mut results = self.pieces(Some(copy)).map(|piece| self.matches_piece(copy, piece));
        results.find(|result| !matches!(result, Ok(true))).unwrap_or(Ok(true))
    }
}

/// Lends out this thread's two aligned buffers, cut to the length of `piece`.
pub(super) fn with_buffers<T>(piece: &Range<u64>, work: impl FnOnce(&mut [u8], &mut [u8]) -> T) -> T {
    thread_local!(static BUFFERS: RefCell<Vec<u8>> = RefCell::new(vec![0; 2 * PIECE_LEN as usize + ALIGNMENT]));
    BUFFERS.with_borrow_mut(|buffers| {
        let (start, len) = (buffers.as_ptr().align_offset(ALIGNMENT), (piece.end - piece.start) as usize);
        let (one, other) = buffers[start..].split_at_mut(PIECE_LEN as usize);
        work(&mut one[..len], &mut other[..len])
    })
}
