//! Reading, copying and comparing a file's contents, piece by piece and past its holes.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use cryptfs_format::page::PAYLOAD_LEN;
use lowerfs::Status;
use wrapfs::{Layer, Region};

use super::error::is_damage;
use super::tree::Entry;
use super::{Damage, Trouble};

/// 256 pages of the native format, and 253 of the kernel's. So no page of either is written twice.
pub(super) const PIECE: u64 = 256 * PAYLOAD_LEN as u64;
/// What direct reads need.
const ALIGNMENT: usize = 4096;

/// An original that is open.
pub(super) struct Source {
    pub(super) entry: Entry,
    pub(super) status: Status,
    /// The clear size of a regular file.
    pub(super) size: u64,
    /// Whether zeros stand in for what is damaged.
    salvages: bool,
    first_lost: AtomicU64,
}

impl Source {
    pub(super) fn new(entry: Entry, salvages: bool) -> io::Result<Self> {
        let status = entry.fresh_status()?;
        let size = if status.kind.is_file() { entry.layer().clear_size(status.size) } else { 0 };
        Ok(Self { entry, status, size, salvages, first_lost: AtomicU64::new(u64::MAX) })
    }

    /// Whether it is one piece that takes too much space to have a hole, so that none need be looked for.
    pub(super) fn is_dense(&self) -> bool {
        self.size <= PIECE && self.status.blocks / 8 >= self.status.size / 4096
    }

    /// Fills all of `buffer`.
    pub(super) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), Trouble> {
        let unit = self.entry.layer().unit();
        match self.entry.read(buffer, offset) {
            Ok(len) if len == buffer.len() => Ok(()),
            Ok(_) => Err(Trouble::Changed),
            Err(error) if !self.salvages || !is_damage(&error) => Err(error.into()),
            Err(_) => {
                let to_boundary = (unit - offset % unit) as usize;
                if buffer.len() <= to_boundary {
                    self.first_lost.fetch_min(offset, Ordering::Relaxed);
                    buffer.fill(0);
                    return Ok(());
                }
                let (first, rest) = buffer.split_at_mut(to_boundary);
                let starts = (offset + to_boundary as u64..).step_by(unit as usize);
                self.read(first, offset)?;
                rest.chunks_mut(unit as usize)
                    .zip(starts)
                    .try_for_each(|(part, start)| self.read(part, start))
            }
        }
    }

    /// What was wrong with the file, once all of it has been read.
    pub(super) fn damage(&self) -> io::Result<Option<Damage>> {
        match self.first_lost.load(Ordering::Relaxed) {
            u64::MAX => {
                match self.entry.with_layer(|layer, file, below| layer.check_ending(file, below, self.size)) {
                    Err(error) if is_damage(&error) => Ok(Some(Damage::Ending)),
                    result => result.map(|()| None),
                }
            }
            offset => Ok(Some(Damage::Contents(offset))),
        }
    }

    pub(super) fn copy_piece(&self, copy: &Entry, piece: Range<u64>) -> Result<(), Trouble> {
        with_buffers(&piece, |buffer, _| {
            self.read(buffer, piece.start)?;
            Ok(copy.write(buffer, piece.start)?)
        })
    }

    /// A copy that is damaged there differs.
    pub(super) fn matches_piece(&self, copy: &Entry, piece: Range<u64>) -> Result<bool, Trouble> {
        with_buffers(&piece, |ours, theirs| {
            self.read(ours, piece.start)?;
            match copy.read(theirs, piece.start) {
                Err(error) if is_damage(&error) => Ok(false),
                len => Ok(len? == theirs.len() && ours == theirs),
            }
        })
    }
}

fn with_buffers<T>(piece: &Range<u64>, work: impl FnOnce(&mut [u8], &mut [u8]) -> T) -> T {
    thread_local!(static BUFFERS: RefCell<Vec<u8>> = RefCell::new(vec![0; 2 * PIECE as usize + ALIGNMENT]));
    BUFFERS.with_borrow_mut(|buffers| {
        let (start, len) = (buffers.as_ptr().align_offset(ALIGNMENT), (piece.end - piece.start) as usize);
        let (one, other) = buffers[start..].split_at_mut(PIECE as usize);
        work(&mut one[..len], &mut other[..len])
    })
}

/// The ranges in which one of `files` has data, each within a [`PIECE`].
pub(super) fn pieces<const N: usize>(
    files: [&Entry; N],
    size: u64,
    is_dense: bool,
) -> impl Iterator<Item = Range<u64>> + Send {
    let mut data = 0..if is_dense { size } else { 0 };
    std::iter::from_fn(move || {
        if data.is_empty() {
            // Where holes cannot be found, reading will tell.
            let find = |region, from, fallback| {
                files.map(|file| file.find_region(region, from).unwrap_or(Some(fallback)).unwrap_or(size))
            };
            let start =
                (data.end < size).then(|| find(Region::Data, data.end, data.end).into_iter().min())??;
            let end = (start < size).then(|| find(Region::Hole, start, size).into_iter().max())??;
            data = start..if end > start { end.min(size) } else { size };
        }
        let piece = data.start..data.end.min((data.start / PIECE + 1) * PIECE);
        data.start = piece.end;
        Some(piece)
    })
}
