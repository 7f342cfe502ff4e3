//! What is believed about a folder that changes without notice, and for how long.

use std::io::Result;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use lowerfs::{Stamp, Status};
use rustix::fs::{FileType, Timespec};

/// How long a belief holds.
const TRUST: Duration = Duration::from_secs(1);
/// A layer's state holds at least this many times as long as the listing took that it came from. Our
/// own changes look like anyone's, so a huge folder that is being filled would else be listed without end.
const THRIFT: u32 = 20;
/// It also holds for this long while the latest change is our own, though another's may lie before that.
const TRUST_WHILE_FILLING: Duration = Duration::from_secs(10);
/// A folder whose time is this close to that of an entry has not changed since the entry was made.
const SAME_MOMENT: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Exists only for folders that are not watched.
pub(super) struct Beliefs {
    checked: Instant,
    trust: Duration,
    /// When the layer's state was last new, or known to be true.
    confirmed: Instant,
    /// When the latest entry was made from here, by the storage's clock.
    own_change: Option<Timespec>,
    stamp: Stamp,
    /// Whether the next change is sure to move the stamp. So it is, once it has stayed for a second.
    is_settled: bool,
    /// The folder's status, when it was read, and whether it has been changed from here since.
    status: Option<(Status, Instant, bool)>,
}

impl Beliefs {
    /// `stamp` is from no later than now.
    pub(super) fn new(stamp: Stamp) -> Self {
        let is_settled = stamp.is_settled();
        let now = Instant::now();
        Self { checked: now, trust: TRUST, confirmed: now, own_change: None, stamp, is_settled, status: None }
    }

    /// Whether what a layer has learned from the folder still holds.
    pub(super) fn still_hold(&mut self, folder: BorrowedFd<'_>) -> Result<bool> {
        if self.checked.elapsed() <= self.trust {
            return Ok(true);
        }
        let status = Status::of(folder)?;
        self.checked = Instant::now();
        let is_own = |own| (own - SAME_MOMENT..=own + SAME_MOMENT).contains(&status.modified);
        if self.own_change.is_some_and(is_own) && self.confirmed.elapsed() < TRUST_WHILE_FILLING {
            return Ok(true);
        }
        self.confirmed = self.checked;
        let stamp = status.stamp();
        let is_same = std::mem::replace(&mut self.stamp, stamp) == stamp;
        Ok(std::mem::replace(&mut self.is_settled, is_same || stamp.is_settled()) && is_same)
    }

    pub(super) fn listed_in(&mut self, time: Duration) {
        self.trust = TRUST.max(time * THRIFT);
    }

    pub(super) fn saw(&mut self, status: &Status) {
        self.status = Some((*status, Instant::now(), false));
    }

    /// An entry has been made from here.
    pub(super) fn grew(&mut self, entry: &Status) {
        // The storage chooses it, so it may be too large to reckon with.
        self.own_change = Some(entry.changed).filter(|time| time.tv_sec.unsigned_abs() < 1 << 62);
        match &mut self.status {
            // A folder would add to the count of links.
            Some((status, _, is_estimate)) if entry.kind != FileType::Directory => {
                (status.modified, status.changed, *is_estimate) = (entry.changed, entry.changed, true);
            }
            status => *status = None,
        }
    }

    pub(super) fn forget_status(&mut self) {
        self.status = None;
    }

    /// The kernel asks for a folder's status after each new file, only to check the modes before the
    /// next. The storage would take a round trip to say that the times have moved.
    pub(super) fn estimate(&self) -> Option<Status> {
        let (status, read, is_estimate) = self.status?;
        (is_estimate && read.elapsed() <= TRUST).then_some(status)
    }
}
