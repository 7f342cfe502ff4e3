//! Decides where writes may be buffered across calls.
//!
//! Buffering delays the storage's errors, and a shell looks only at the result of `write`. So it is done only on GlusterFS, which
//! sends overlapping writes one round trip apart, and only while that has plenty of room.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use lowerfs::{File, storage};
use parking_lot::Mutex;
use rustix::io::Result;

/// This much free space is plenty. GlusterFS counts a folder's quota in the free space that it reports.
const MIN_FREE_BYTES: u64 = 256 << 20;
/// Asking for the free space takes a round trip, so the answer is used for this long.
const FREE_SPACE_TTL: Duration = Duration::from_secs(1);

pub(super) struct BufferingPolicy {
    is_gluster: bool,
    /// A leaf lock.
    has_room: Mutex<Option<(Instant, bool)>>,
}

impl BufferingPolicy {
    pub(super) fn new(root: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self { is_gluster: storage::is_gluster(root)?, has_room: Mutex::default() })
    }

    pub(super) fn allows(&self, file: &File) -> bool {
        if !(self.is_gluster && file.is_remote()) {
            return false;
        }
        let known = self.has_room.lock().filter(|(asked, _)| asked.elapsed() < FREE_SPACE_TTL);
        known.map(|(_, has_room)| has_room).unwrap_or_else(|| {
            let space = storage::space(file.as_fd());
            let has_room =
                space.is_ok_and(|space| space.f_bavail.saturating_mul(space.f_frsize) >= MIN_FREE_BYTES);
            *self.has_room.lock() = Some((Instant::now(), has_room));
            has_room
        })
    }
}
