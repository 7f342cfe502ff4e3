//! The part of a node that only directories have.

use std::io::Result;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lowerfs::fanotify::WatchId;
use lowerfs::{Stamp, Status};
use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{FileType, Timespec};

use crate::Layer;

const TTL: Duration = Duration::from_secs(1);
/// A layer's state is valid at least this many times as long as the listing took that it came from. Our own changes
/// move the mtime like anyone's, so a huge directory that is being filled would otherwise be listed without end.
const TTL_FACTOR: u32 = 20;
/// It is also valid for this long while the latest change is our own, though another's may lie before that.
const TTL_WHILE_FILLING: Duration = Duration::from_secs(10);
/// A directory whose mtime is this close to an entry's ctime has not changed since the entry was created.
const SAME_MOMENT: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub(crate) struct DirState<L: Layer> {
    /// Set once fanotify reports the changes in it.
    watch_id: OnceLock<WatchId>,
    /// A leaf lock.
    layer_state: Mutex<Arc<L::Folder>>,
    /// Used only while there is no watch.
    cache: OnceLock<Box<Mutex<DirCache>>>,
    was_listed: AtomicBool,
    has_changed_since_listing: AtomicBool,
}

impl<L: Layer> DirState<L> {
    pub(super) fn new() -> Self {
        let (watch_id, layer_state, cache, was_listed, has_changed_since_listing) = Default::default();
        Self { watch_id, layer_state, cache, was_listed, has_changed_since_listing }
    }

    pub(crate) fn watch_id(&self) -> Option<WatchId> {
        self.watch_id.get().copied()
    }

    /// What the layer learned before the watch began may be out of date, and is dropped.
    pub(crate) fn set_watched(&self, id: WatchId) {
        self.forget_layer_state();
        self.watch_id.get_or_init(|| id);
    }

    pub(crate) fn layer_state(&self) -> Arc<L::Folder> {
        Arc::clone(&self.layer_state.lock())
    }

    pub(crate) fn forget_layer_state(&self) {
        *self.layer_state.lock() = Arc::default();
    }

    pub(super) fn cache(&self, stamp: impl FnOnce() -> Stamp) -> Option<MutexGuard<'_, DirCache>> {
        let new = || Box::new(Mutex::new(DirCache::new(stamp())));
        self.watch_id.get().is_none().then(|| self.cache.get_or_init(new).lock())
    }

    /// Notes that a listing begins, and returns whether it is the first.
    pub(crate) fn begin_listing(&self) -> bool {
        !self.was_listed.swap(true, Relaxed)
    }

    /// Notes that an entry comes or goes through the view.
    pub(crate) fn note_change(&self) {
        if self.was_listed.load(Relaxed) {
            self.has_changed_since_listing.store(true, Relaxed);
        }
    }

    pub(crate) fn take_change_since_listing(&self) -> bool {
        self.has_changed_since_listing.swap(false, Relaxed)
    }
}

/// Decides how long what is known about a directory stays valid, where no watch reports its changes.
pub(crate) struct DirCache {
    /// When the directory's stamp was last read.
    checked: Instant,
    ttl: Duration,
    /// When the layer's state was last new, or known to be true.
    confirmed: Instant,
    /// When the latest entry was created through the view, by the storage's clock.
    own_change: Option<Timespec>,
    stamp: Stamp,
    /// Whether the next change is sure to move the stamp. That is so once the stamp has stayed for a second.
    is_settled: bool,
    /// Whether the view has created the directory, and has not used it since.
    pub(crate) is_known_empty: bool,
    /// The directory's status, when that was read, and whether its times have been estimated since.
    status: Option<(Status, Instant, bool)>,
}

impl DirCache {
    /// `stamp` is from no later than now.
    fn new(stamp: Stamp) -> Self {
        let (is_settled, now) = (stamp.is_settled(), Instant::now());
        Self {
            checked: now,
            ttl: TTL,
            confirmed: now,
            own_change: None,
            stamp,
            is_settled,
            is_known_empty: false,
            status: None,
        }
    }

    /// Returns whether what a layer has learned from the directory is still valid.
    pub(crate) fn revalidate(&mut self, dir: BorrowedFd<'_>) -> Result<bool> {
        if self.checked.elapsed() <= self.ttl {
            return Ok(true);
        }
        let status = Status::of(dir)?;
        self.checked = Instant::now();
        let is_own = |own| (own - SAME_MOMENT..=own + SAME_MOMENT).contains(&status.modified);
        if self.own_change.is_some_and(is_own) && self.confirmed.elapsed() < TTL_WHILE_FILLING {
            return Ok(true);
        }
        self.confirmed = self.checked;
        let stamp = status.stamp();
        let is_same = std::mem::replace(&mut self.stamp, stamp) == stamp;
        Ok(std::mem::replace(&mut self.is_settled, is_same || stamp.is_settled()) && is_same)
    }

    pub(crate) fn note_listing_time(&mut self, time: Duration) {
        self.ttl = TTL.max(time * TTL_FACTOR);
    }

    pub(crate) fn set_status(&mut self, status: &Status) {
        self.status = Some((*status, Instant::now(), false));
    }

    /// Notes that an entry with this status has been created through the view.
    pub(crate) fn note_created(&mut self, entry: &Status) {
        // The storage chooses the time, so it may be too large to calculate with.
        self.own_change = Some(entry.changed).filter(|time| time.tv_sec.unsigned_abs() < 1 << 62);
        match &mut self.status {
            // A subdirectory would change the link count too.
            Some((status, _, is_estimate)) if entry.kind != FileType::Directory => {
                (status.modified, status.changed, *is_estimate) = (entry.changed, entry.changed, true);
            }
            status => *status = None,
        }
    }

    pub(super) fn forget_status(&mut self) {
        self.status = None;
    }

    /// The kernel sends a GETATTR for a directory after each new file, only to check the mode before the
    /// next. The storage would take a round trip to say that the times have moved.
    pub(crate) fn estimated_status(&self) -> Option<Status> {
        let (status, read, is_estimate) = self.status?;
        (is_estimate && read.elapsed() <= TTL).then_some(status)
    }
}
