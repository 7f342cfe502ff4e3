//! The verdict on one file's header and blocks.

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::OwnedFd;

use lowerfs::Widening;
use std::io::Result;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cryptfs_format::gocryptfs::Cipher;
use cryptfs_format::gocryptfs::block::{BLOCK_LEN, BlockCipher, FileId, HEADER_LEN, MAX_STORED_BLOCK_LEN};
use cryptfs_format::gocryptfs::size::BlockIndex;
use cryptfs_format::size::Stored;

use crate::check::rules::{Scanned, Verdict};
use crate::check::{Fault, FaultKind, Remedy};
use crate::disk::{self, Stamp};
use cryptfs_volume::gocryptfs::file_id;

/// Blocks in one read: few enough to be still in the processor's cache when they are opened.
const BATCH: u64 = 32;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH as usize * MAX_STORED_BLOCK_LEN]);
}

#[derive(Clone, Copy)]
pub(crate) struct Opening {
    stamp: Stamp,
    id: Option<FileId>,
    /// How many there are to scan, which is none without an ID.
    pub(super) blocks: u64,
}

#[derive(Default)]
pub(crate) struct Scan {
    /// Adjacent blocks with the same fault, in rising order.
    runs: Vec<(Range<u64>, FaultKind)>,
    bytes_read: u64,
    holes: u64,
}

impl Scanned for Scan {
    fn append(&mut self, next: Self) {
        next.runs.into_iter().for_each(|(blocks, kind)| self.add(blocks, kind));
        self.bytes_read += next.bytes_read;
        self.holes += next.holes;
    }

    fn bytes_read(&self) -> u64 {
        self.bytes_read
    }
}

impl Scan {
    fn add(&mut self, blocks: Range<u64>, kind: FaultKind) {
        match self.runs.last_mut() {
            Some((last, same)) if last.end == blocks.start && *same == kind => last.end = blocks.end,
            _ => self.runs.push((blocks, kind)),
        }
    }
}

impl Opening {
    pub(super) fn of(file: &File, cipher: Cipher) -> Result<Self> {
        let stamp = Stamp::of(&file.metadata()?);
        let id = match file_id(&lowerfs::File::new(OwnedFd::from(file.try_clone()?), Widening::Never)) {
            Err(error) if disk::is_lost(&error) => None,
            id => id?,
        };
        Ok(Self { stamp, id, blocks: id.map_or(0, |_| BlockIndex::after(cipher.clear_size(stamp.size)).0) })
    }

    pub(super) fn scan(self, file: &File, opener: &BlockCipher, blocks: Range<u64>) -> Result<Scan> {
        let (mut scan, cipher) = (Scan::default(), opener.cipher());
        let Some(id) = self.id else { return Ok(scan) };
        let start = |block| cipher.stored_start(BlockIndex(block)).0.min(self.stamp.size.0);
        // A last block that is not full is never a hole.
        let full_end = blocks.end.min(cipher.block_at(self.stamp.size).0);
        // After a failed read, blocks are read one by one up to `careful_end`.
        let (mut at, mut careful_end) = (blocks.start, blocks.start);
        let mut clear = [0; BLOCK_LEN];
        BUFFER.with_borrow_mut(|buffer| {
            while at < blocks.end {
                let end = blocks.end.min(at + if at < careful_end { 1 } else { BATCH });
                let batch = &mut buffer[..(start(end) - start(at)) as usize];
                match file.read_exact_at(batch, start(at)) {
                    Ok(()) => {}
                    Err(error) if !disk::is_lost(&error) => return Err(error),
                    Err(_) if end - at > 1 => {
                        careful_end = end;
                        continue;
                    }
                    Err(_) => {
                        scan.add(at..end, FaultKind::UnreadablePage);
                        at = end;
                        continue;
                    }
                }
                let mut is_hole = false;
                for (block, stored) in (at..).zip(batch.chunks(cipher.stored_block_len())) {
                    is_hole = opener.is_hole(stored);
                    if is_hole {
                        scan.holes += 1;
                        continue;
                    }
                    scan.bytes_read += stored.len() as u64;
                    let clear = &mut clear[..stored.len().saturating_sub(cipher.overhead())];
                    if clear.is_empty() {
                        scan.add(block..block + 1, FaultKind::CutShort);
                    } else if opener.open(id, BlockIndex(block), stored, clear).is_err() {
                        scan.add(block..block + 1, FaultKind::DamagedPage);
                    }
                }
                at = end;
                if is_hole && at < full_end {
                    at = next_data(file, cipher, at).map_or(full_end, |data| data.min(full_end));
                    scan.holes += at - end;
                }
            }
            Ok(scan)
        })
    }

    pub(super) fn conclude(self, cipher: Cipher, scan: Scan) -> Verdict<()> {
        let size = cipher.clear_size(self.stamp.size);
        let of_header = match (self.id, self.stamp.size.0) {
            (_, 0) => None,
            (None, _) => Some(FaultKind::DamagedFileHeader),
            (Some(_), len) => (len == HEADER_LEN as u64).then_some(FaultKind::UnclearEnding),
        };
        let of_blocks = scan.runs.into_iter().map(|(blocks, kind)| {
            let bytes =
                BlockIndex(blocks.start).clear_start()..BlockIndex(blocks.end).clear_start().min(size);
            Fault { kind, bytes: Some(bytes), remedy: Remedy::LeaveFormat }
        });
        Verdict {
            stamp: self.stamp,
            faults: of_header.map(super::fault).into_iter().chain(of_blocks).collect(),
            bytes_read: scan.bytes_read,
            zero_pages: scan.holes,
            // Blocks straddle those of the storage, so the edges of every hole take up room.
            allocated_zeros: 0,
            contents: (),
        }
    }
}

/// The first block from `block` on that may not be a hole.
pub(super) fn next_data(file: &File, cipher: Cipher, block: u64) -> Option<u64> {
    let offset = disk::data_from(file, cipher.stored_start(BlockIndex(block)).0)?;
    Some(cipher.block_at(Stored(offset)).0.max(block))
}
