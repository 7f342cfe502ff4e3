//! The one record of data that was lost after its writer had been told that the write worked.
//!
//! A `write` that fails is no loss, since its caller hears of it. These are: a page of a mapping that cannot be stored, a
//! buffered write that cannot be sent, and data that the storage took and could not write out.
//!
//! It works like the kernel's `errseq_t`. Each error gets the next number of a sequence, and whoever has sampled that can
//! ask whether there has been one since. A handle's own number tells which errors came after its opening.

use std::collections::HashMap;
use std::fmt;
use std::io::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use lowerfs::Identity;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::{AccessMode, HandleId};

/// How many files a summary names.
const NAMED: usize = 10;

/// An inode's identity and birth time, which outlast its nodes.
pub(crate) type FileKey = (Identity, u64);

/// A summary of all that a mount has lost.
#[derive(Clone, Debug)]
pub struct LostWrites {
    /// The inode numbers, in order. It is empty if the storage did not say whose data it was.
    inodes: Vec<u64>,
    /// The latest cause.
    errno: Errno,
}

#[derive(Default)]
pub(crate) struct WriteErrors {
    next_handle: AtomicU64,
    /// How many errors there have been. It changes under `record`, and spares a healthy mount that lock.
    sequence: AtomicU64,
    /// A leaf lock.
    record: Mutex<ErrorRecord>,
}

#[derive(Default)]
struct ErrorRecord {
    files: HashMap<FileKey, LatestError>,
    latest: Option<Errno>,
    /// Whether there has been an error since the last [`WriteErrors::take_new_summary`].
    has_news: bool,
}

struct LatestError {
    inode: u64,
    errno: Errno,
    sequence: u64,
    /// The handles from this one on were opened afterwards.
    first_later_handle: HandleId,
    /// The handles that `fsync` has reported it to.
    synced: Vec<HandleId>,
    /// Whether the kernel has the error too, and gives it to `fsync` by itself.
    kernel_knows: bool,
    /// The handles whose next write must fail, for this error or an earlier one.
    failing_writes: Vec<(HandleId, Errno)>,
}

/// One file's part of the record.
pub(crate) struct FileErrors {
    all: Arc<WriteErrors>,
    key: FileKey,
    inode: u64,
}

pub(crate) fn errno_or_io(error: &Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

impl WriteErrors {
    pub(crate) fn of_file(self: &Arc<Self>, key: FileKey, inode: u64) -> FileErrors {
        FileErrors { all: Arc::clone(self), key, inode }
    }

    pub(super) fn new_handle(&self, access: AccessMode) -> HandleId {
        HandleId::numbered(self.next_handle.fetch_add(1, SeqCst), access)
    }

    /// Records that the storage as a whole could not be synced.
    pub(super) fn record_failed_sync(&self, error: &Error) {
        self.advance(&mut self.record.lock(), errno_or_io(error));
    }

    pub(super) fn summary(&self) -> Option<LostWrites> {
        let record = self.record.lock();
        let mut inodes = Vec::from_iter(record.files.values().map(|error| error.inode));
        inodes.sort_unstable();
        Some(LostWrites { inodes, errno: record.latest? })
    }

    pub(super) fn take_new_summary(&self) -> Option<LostWrites> {
        let is_new = std::mem::take(&mut self.record.lock().has_news);
        self.summary().filter(|_| is_new)
    }

    fn advance(&self, record: &mut ErrorRecord, errno: Errno) -> u64 {
        (record.latest, record.has_news) = (Some(errno), true);
        self.sequence.fetch_add(1, SeqCst) + 1
    }
}

impl FileErrors {
    pub(crate) fn record(&self, errno: Errno) {
        self.insert(errno, false, None);
    }

    /// Records that a page of a mapping could not be stored.
    pub(super) fn record_failed_writeback(&self, errno: Errno) {
        self.insert(errno, true, None);
    }

    /// Records an error that the storage's client would have given to the handle's next write, had the daemon not taken it.
    pub(crate) fn record_for_next_write(&self, handle: HandleId, errno: Errno) {
        self.insert(errno, false, Some(handle));
    }

    /// Gives such an error, once.
    pub(crate) fn take_for_write(&self, handle: HandleId) -> Result<()> {
        let taken = self.find(0, |error| error.failing_writes.extract_if(.., |(it, _)| *it == handle).last());
        taken.map_or(Ok(()), |(_, errno)| Err(errno.into()))
    }

    pub(crate) fn sample(&self) -> u64 {
        self.all.sequence.load(SeqCst)
    }

    /// The file's latest error, if that came after the [sample](Self::sample).
    pub(crate) fn since(&self, sample: u64) -> Option<Errno> {
        self.find(sample, |error| Some(error.errno))
    }

    /// As on any file system, each handle that was open hears of an error once. If none has, the next to ask does.
    pub(super) fn report_to_sync(&self, handle: HandleId) -> Result<()> {
        let unreported = self.find(0, |error| {
            (error.is_news_to(handle) || error.synced.is_empty()).then(|| error.synced.push(handle))?;
            (!error.kernel_knows).then_some(error.errno)
        });
        unreported.map_or(Ok(()), |errno| Err(errno.into()))
    }

    /// The kernel gives a failed writeback to whoever closes the file first. That may be another program, or a
    /// duplicate whose `close` nobody looks at. So each `close` of a writer fails, until it has been synced.
    pub(super) fn report_to_close(&self, handle: HandleId) -> Result<()> {
        let unreported =
            self.find(0, |error| (handle.is_writer() && error.is_news_to(handle)).then_some(error.errno));
        unreported.map_or(Ok(()), |errno| Err(errno.into()))
    }

    /// Calls `look` if the file's latest error came after `sample`.
    fn find<T>(&self, sample: u64, look: impl FnOnce(&mut LatestError) -> Option<T>) -> Option<T> {
        if self.sample() == sample {
            return None;
        }
        self.all.record.lock().files.get_mut(&self.key).filter(|error| error.sequence > sample).and_then(look)
    }

    fn insert(&self, errno: Errno, kernel_knows: bool, failing_write: Option<HandleId>) {
        let first_later_handle = HandleId::numbered(self.all.next_handle.load(SeqCst), AccessMode::Read);
        let mut record = self.all.record.lock();
        let (inode, sequence) = (self.inode, self.all.advance(&mut record, errno));
        let earlier = record.files.remove(&self.key);
        if earlier.is_none() {
            tracing::error!(inode, "data that was written to a file is lost: {errno}");
        }
        let mut failing_writes = earlier.map(|earlier| earlier.failing_writes).unwrap_or_default();
        failing_writes.retain(|&(handle, _)| Some(handle) != failing_write);
        failing_writes.extend(failing_write.map(|handle| (handle, errno)));
        let synced = Vec::new();
        let error =
            LatestError { inode, errno, sequence, first_later_handle, synced, kernel_knows, failing_writes };
        record.files.insert(self.key, error);
    }
}

impl LatestError {
    fn is_news_to(&self, handle: HandleId) -> bool {
        handle.0 < self.first_later_handle.0 && !self.synced.contains(&handle)
    }
}

impl fmt::Display for LostWrites {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Vec::from_iter(self.inodes.iter().take(NAMED).map(u64::to_string)).join(", ");
        match self.inodes.len() {
            0 => write!(f, "the storage could not be synced"),
            1 => write!(f, "writes were lost in the file with inode number {named}"),
            count @ ..=NAMED => write!(f, "writes were lost in {count} files, with inode numbers {named}"),
            count => write!(f, "writes were lost in {count} files, with inode numbers {named} and others"),
        }?;
        match self.errno {
            Errno::STALE => write!(f, ": another program has rewritten or replaced the stored file"),
            errno => write!(f, ": {errno}"),
        }
    }
}

impl std::error::Error for LostWrites {}

impl From<LostWrites> for Error {
    fn from(lost: LostWrites) -> Self {
        Self::new(lost.errno.kind(), lost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_reaches_each_open_handle_once_and_no_other_file() {
        let all = Arc::<WriteErrors>::default();
        let [file, other] = [1, 2].map(|inode| all.of_file((Identity { device: 0, inode }, 0), inode));
        let [writer, bystander] = [(); 2].map(|()| all.new_handle(AccessMode::Write));
        file.record_for_next_write(writer, Errno::NOSPC);
        let sample = file.sample();
        other.record(Errno::IO);
        assert_eq!([file.since(0), file.since(sample)], [Some(Errno::NOSPC), None]);
        file.record(Errno::DQUOT);
        let later = all.new_handle(AccessMode::Write);

        let errno = |result: Result<()>| result.err().as_ref().map(errno_or_io);
        let write = |handle| errno(file.take_for_write(handle));
        assert_eq!([bystander, writer, writer].map(write), [None, Some(Errno::NOSPC), None]);
        let (close, sync) = (|it| file.report_to_close(it).is_err(), |it| file.report_to_sync(it).is_err());
        assert_eq!([writer, writer, later].map(close), [true, true, false]);
        assert_eq!([writer, writer, later, bystander].map(sync), [true, false, false, true]);
        assert!(!close(writer));
        assert_eq!(
            [(); 2].map(|()| all.take_new_summary().map(|lost| lost.inodes)),
            [Some(vec![1, 2]), None]
        );
    }
}
