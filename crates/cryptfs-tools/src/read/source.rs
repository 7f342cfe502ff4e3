//! Reads a stored file, with zeros for what is damaged if the caller wants that.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use cryptfs_format::page::PAYLOAD_LEN;
use lowerfs::Status;
use wrapfs::Layer;

use super::error::{DamagedPart, EntryError};
use crate::layered::{LayeredFile, is_damage};

/// 256 pages of the native format, and 253 of the kernel's. So no page of either is written twice.
pub(crate) const PIECE_LEN: u64 = 256 * PAYLOAD_LEN as u64;

/// An open original of any kind but a folder.
pub(crate) struct SourceFile {
    pub(crate) file: LayeredFile,
    /// The lower status from when it was opened.
    pub(crate) status: Status,
    /// The clear size of a regular file, or else zero.
    pub(crate) size: u64,
    /// Whether what is damaged reads as zeros. If not, the read fails.
    salvages: bool,
    /// The lowest offset at which zeros were given for damage, or `u64::MAX`.
    first_lost: AtomicU64,
}

/// A symbolic link's clear target. With `salvages`, one that is lost counts as damage and not as a failure.
pub(crate) fn link_target(link: &LayeredFile, salvages: bool) -> Result<Vec<u8>, EntryError> {
    link.link_target().map_err(|error| match salvages && is_damage(&error) {
        true => EntryError::Damaged(DamagedPart::Link),
        false => error.into(),
    })
}

impl SourceFile {
    pub(crate) fn new(file: LayeredFile, salvages: bool) -> io::Result<Self> {
        // SMB's cached status does not have the true count of links.
        let status = Status::fresh(&file.lower)?;
        let size = if status.kind.is_file() { file.layer.clear_size(status.size) } else { 0 };
        Ok(Self { file, status, size, salvages, first_lost: AtomicU64::new(u64::MAX) })
    }

    /// Fills all of `buffer`.
    pub(crate) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), EntryError> {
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
    pub(crate) fn damage(&self) -> io::Result<Option<DamagedPart>> {
        match self.first_lost.load(Ordering::Relaxed) {
            u64::MAX => match self.file.check_ending(self.size) {
                Err(error) if is_damage(&error) => Ok(Some(DamagedPart::Ending)),
                result => result.map(|()| None),
            },
            offset => Ok(Some(DamagedPart::Contents(offset))),
        }
    }
}
