//! The lower file under a lease. Nobody else is changing it, so it need not be asked for what it was just told.
//!
//! A layer that appends to a block reads it and writes it again, and each would cost a round trip, since a
//! network client drops its pages when a write has moved the size. So the last bytes are kept, and
//! [where that is allowed](super::SharedContext::may_buffer), adjacent writes are buffered and sent as one.

use std::io::Result;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

use crate::tree::HandleId;
use crate::tree::open_file::backing::BackingFile;
use crate::tree::write_errors::errno_or_io;
use crate::{LowerFile, Region, Settle};

/// How much of the end of the last write is kept.
const KEPT: usize = 16 << 10;
/// How much is buffered at most.
const MAX_BUFFERED: usize = 1 << 20;

pub(super) struct WriteBuffer {
    file: Arc<BackingFile>,
    handle: HandleId,
    /// Only the lock of the record of write errors is taken under this.
    known: Mutex<KnownTail>,
    pub(super) may_buffer: bool,
}

/// Nothing is known after a change that failed.
#[derive(Default)]
struct KnownTail {
    size: Option<u64>,
    bytes: Vec<u8>,
    offset: u64,
    /// Whether `bytes` have yet to be written.
    are_unsent: bool,
    /// Whether buffered bytes were lost. The layer believes that they are stored, so it must change nothing more.
    is_broken: bool,
}

impl WriteBuffer {
    pub(super) fn new(file: Arc<BackingFile>, handle: HandleId, size: u64) -> Self {
        let known = Mutex::new(KnownTail { size: Some(size), ..KnownTail::default() });
        Self { file, handle, known, may_buffer: false }
    }

    /// Writes what is buffered, and records a failure. Once that has failed, it always does.
    pub(super) fn send(&self) -> Result<()> {
        self.lock_and_send().map(drop)
    }

    pub(super) fn known_size(&self) -> Option<u64> {
        self.known.lock().size
    }

    fn lock_and_send(&self) -> Result<MutexGuard<'_, KnownTail>> {
        let mut known = self.known.lock();
        if std::mem::take(&mut known.are_unsent) {
            if let Err(error) = self.file.write_at(&known.bytes, known.offset) {
                self.file.errors.record_for_next_write(self.handle, errno_or_io(&error));
                *known = KnownTail { is_broken: true, ..KnownTail::default() };
            }
            let surplus = known.bytes.len().saturating_sub(KEPT);
            known.bytes.drain(..surplus);
            known.offset += surplus as u64;
        }
        if known.is_broken { Err(self.file.errors.since(0).unwrap_or(Errno::IO).into()) } else { Ok(known) }
    }
}

impl KnownTail {
    fn cached(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(offset.checked_sub(self.offset)?).ok()?..)?.get(..len)
    }

    /// Adds `data` to the unsent bytes, and returns true, if it touches them and fits.
    fn merge(&mut self, data: &[u8], offset: u64) -> bool {
        let Some(start) = offset.checked_sub(self.offset).filter(|&start| start <= self.bytes.len() as u64)
        else {
            return false;
        };
        let (start, end) = (start as usize, start as usize + data.len());
        let fits = self.are_unsent && end <= MAX_BUFFERED;
        if fits {
            self.bytes.resize(end.max(self.bytes.len()), 0);
            self.bytes[start..end].copy_from_slice(data);
            self.size = self.size.map(|size| size.max(offset + data.len() as u64));
        }
        fits
    }
}

impl LowerFile for WriteBuffer {
    fn size(&self) -> Result<u64> {
        self.known_size().map_or_else(|| self.send().and_then(|()| self.file.size()), Ok)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let known = self.known.lock();
        let left = known.size.map_or(u64::MAX, |size| size.saturating_sub(offset));
        let len = left.min(buffer.len() as u64) as usize;
        if let Some(bytes) = known.cached(offset, len) {
            buffer[..len].copy_from_slice(bytes);
            return Ok(len);
        }
        drop(known);
        self.send()?;
        self.file.read_at(&mut buffer[..len], offset)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        if data.is_empty() || (self.may_buffer && self.known.lock().merge(data, offset)) {
            return Ok(());
        }
        let mut known = self.lock_and_send()?;
        let size = known.size.take();
        known.bytes.clear();
        known.are_unsent = self.may_buffer && data.len() < MAX_BUFFERED;
        let skipped = if known.are_unsent {
            0
        } else {
            self.file.write_at(data, offset)?;
            data.len().saturating_sub(KEPT)
        };
        known.bytes.extend_from_slice(&data[skipped..]);
        known.offset = offset + skipped as u64;
        known.size = size.map(|size| size.max(offset + data.len() as u64));
        Ok(())
    }

    fn set_size(&self, size: u64) -> Result<()> {
        let mut known = self.lock_and_send()?;
        *known = KnownTail::default();
        self.file.set_size(size)?;
        known.size = Some(size);
        Ok(())
    }

    fn reserve(&self, range: Range<u64>) -> Result<()> {
        self.file.reserve(range)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.lock_and_send()?.bytes.clear();
        self.file.punch_hole(range)
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        self.send()?;
        self.file.find_region(region, offset)
    }

    fn settle(&self, range: Range<u64>, how: Settle) -> Result<()> {
        self.file.settle(range, how)
    }

    fn is_dirty(&self, range: Range<u64>) -> Option<bool> {
        self.file.is_dirty(range)
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn sync(&self, data_only: bool) -> Result<()> {
        self.send()?;
        self.file.sync(data_only)
    }
}

#[cfg(test)]
mod tests {
    use lowerfs::{File, Identity};

    use super::*;
    use crate::tree::write_errors::WriteErrors;

    #[test]
    fn random_calls_agree_with_a_plain_file() {
        let errors = Arc::<WriteErrors>::default();
        let [plain, stored] = [1, 2].map(|inode| {
            let file = File::shared(tempfile::tempfile().unwrap().into(), true);
            Arc::new(BackingFile::new(
                file,
                errors.of_file((Identity { device: 0, inode }, 0), inode),
                crate::tree::Atime::Update,
            ))
        });
        let mut buffer = WriteBuffer::new(Arc::clone(&stored), HandleId(1), 0);
        let mut random = fastrand::Rng::with_seed(1);
        let read = |file: &dyn LowerFile, offset, len| {
            let mut bytes = vec![0; len];
            let len = file.read_at(&mut bytes, offset).unwrap();
            bytes[..len].to_vec()
        };
        let mut end = 0u64;
        for step in 0..1500 {
            buffer.may_buffer = step % 100 < 80;
            let offset =
                if random.bool() { end.saturating_sub(random.u64(..9000)) } else { random.u64(..3 << 20) };
            let len = [100, 9000, 300_000, 1_500_000][random.usize(..13) / 4];
            let len = random.usize(1..len);
            let both = [&*plain as &dyn LowerFile, &buffer];
            match random.u8(..10) {
                0 => both.iter().for_each(|file| file.set_size(offset).unwrap()),
                1..4 => assert!(read(&buffer, offset, len) == read(&*plain, offset, len), "step {step}"),
                _ => {
                    let data = vec![step as u8; len];
                    both.iter().for_each(|file| file.write_at(&data, offset).unwrap());
                    end = offset + len as u64;
                }
            }
            assert_eq!(buffer.size().unwrap(), plain.size().unwrap());
        }
        buffer.send().unwrap();
        assert!(read(&*stored, 0, 32 << 20) == read(&*plain, 0, 32 << 20));
    }
}
