//! Reads and compares an original's contents, piece by piece and without its holes.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use cryptfs_format::page::PAYLOAD_LEN;
use lowerfs::copy::data_pieces;
use lowerfs::{FileType, Region, Status};
use wrapfs::Layer;

use super::error::{DamagedPart, EntryError};
use crate::layered::{LayeredFile, is_damage};

/// 256 pages of the native format, and 253 of the kernel's. So no page of either is written twice.
pub(super) const PIECE_LEN: u64 = 256 * PAYLOAD_LEN as u64;
/// What `O_DIRECT` reads need.
const ALIGNMENT: usize = 4096;

/// An open original of any kind but a folder.
pub(super) struct SourceFile {
    pub(super) file: LayeredFile,
    /// The lower status from when it was opened.
    pub(super) status: Status,
    /// The clear size of a regular file, or else zero.
    pub(super) size: u64,
    /// Whether what is damaged reads as zeros. If not, the read fails.
    salvages: bool,
    /// The lowest offset at which zeros were given for damage, or `u64::MAX`.
    first_lost: AtomicU64,
}

/// A symbolic link's clear target. With `salvages`, one that is lost counts as damage and not as a failure.
pub(super) fn link_target(link: &LayeredFile, salvages: bool) -> Result<Vec<u8>, EntryError> {
    link.link_target().map_err(|error| match salvages && is_damage(&error) {
        true => EntryError::Damaged(DamagedPart::Link),
        false => error.into(),
    })
}

impl SourceFile {
    pub(super) fn new(file: LayeredFile, salvages: bool) -> io::Result<Self> {
        // SMB's cached status does not have the true count of links.
        let status = Status::fresh(&file)?;
        let size = if status.kind.is_file() { file.layer.clear_size(status.size) } else { 0 };
        Ok(Self { file, status, size, salvages, first_lost: AtomicU64::new(u64::MAX) })
    }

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

    /// Fills all of `buffer`.
    pub(super) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), EntryError> {
        match self.file.read(buffer, offset) {
            Ok(len) if len == buffer.len() => return Ok(()),
            Ok(_) => return Err(EntryError::Changed),
            Err(error) if !self.salvages || !is_damage(&error) => return Err(error.into()),
            Err(_) => {}
        }
        // Each page is read again by itself, so that only the damaged ones are lost.
        let unit = self.file.layer.unit();
        let to_boundary = (unit - offset % unit) as usize;
        if buffer.len() <= to_boundary {
            self.first_lost.fetch_min(offset, Ordering::Relaxed);
            buffer.fill(0);
            return Ok(());
        }
        let (first, rest) = buffer.split_at_mut(to_boundary);
        let starts = (offset + to_boundary as u64..).step_by(unit as usize);
        self.read(first, offset)?;
        rest.chunks_mut(unit as usize).zip(starts).try_for_each(|(page, start)| self.read(page, start))
    }

    /// What was wrong with the file, once all of it has been read.
    pub(super) fn damage(&self) -> io::Result<Option<DamagedPart>> {
        match self.first_lost.load(Ordering::Relaxed) {
            u64::MAX => match self.file.check_ending(self.size) {
                Err(error) if is_damage(&error) => Ok(Some(DamagedPart::Ending)),
                result => result.map(|()| None),
            },
            offset => Ok(Some(DamagedPart::Contents(offset))),
        }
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
