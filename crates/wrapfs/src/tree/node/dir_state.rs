//! The part of a node that only directories have.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lowerfs::Stamp;
use lowerfs::fanotify::WatchId;
use parking_lot::{Mutex, MutexGuard};

use super::dir_cache::DirCache;
use crate::Layer;

pub(crate) struct DirState<L: Layer> {
    /// Set once fanotify reports the changes in it.
    watch_id: OnceLock<WatchId>,
    /// A leaf lock.
    layer_state: Mutex<Arc<L::Folder>>,
    /// Used only while there is no watch.
    cache: OnceLock<Box<Mutex<DirCache>>>,
    was_listed: AtomicBool,
    has_changed_since_listing: AtomicBool,
    /// The time of the latest `ESTALE` after which the kernel has looked a name up here again. A leaf lock.
    retried_after: Mutex<Option<Instant>>,
}

impl<L: Layer> DirState<L> {
    pub(super) fn new() -> Self {
        let (watch_id, layer_state, cache, was_listed, has_changed_since_listing, retried_after) =
            Default::default();
        Self { watch_id, layer_state, cache, was_listed, has_changed_since_listing, retried_after }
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

    pub(crate) fn note_retry(&self, stale_at: Instant) {
        let mut latest = self.retried_after.lock();
        *latest = Some(stale_at).max(*latest);
    }

    /// Whether a path is being followed through here again, after an `ESTALE` less than `time` ago.
    pub(crate) fn is_retried_within(&self, time: Duration) -> bool {
        self.retried_after.lock().is_some_and(|stale_at| stale_at.elapsed() < time)
    }
}
