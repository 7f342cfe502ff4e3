//! Watched mode: fanotify reports what other programs change, so the kernel may cache everything until it is invalidated.

mod displaced;
mod events;
mod freshness;
mod marks;
mod open;
mod progress;
mod rewritten;

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use lowerfs::{DirReader, Status, Widening, entry};
use rustix::fs::OFlags;

pub(super) use self::freshness::OwnChange;
pub(super) use self::marks::Marks;
use self::progress::WatchProgress;
use super::coverage::WatchCoverage;
use super::prefetch::DirPrefetcher;
use super::{Coherence, CoherencePolicy, Prefill, SHORT_TTL};
use crate::tree::dir_ref::DirRef;
use crate::tree::displaced::{DisplacedFiles, VisibleDirs};
use crate::tree::ids::{AccessMode, HandleId, NodeId};
use crate::tree::node::{Node, NodeState};
use crate::tree::superblock::Superblock;
use crate::{Layer, StoredName};

/// The TTL of whatever is in a watched directory.
const LONG_TTL: Duration = Duration::from_secs(4 * 60 * 60);

pub(super) struct Watched<L: Layer> {
    sb: Arc<Superblock<L>>,
    marks: Marks<L>,
    progress: WatchProgress,
    displaced: DisplacedFiles<L>,
    prefetcher: DirPrefetcher,
}

impl<L: Layer> Watched<L> {
    pub(super) fn start(sb: Arc<Superblock<L>>, marks: Marks<L>) -> Result<Self> {
        let (displaced, prefetcher) = (DisplacedFiles::new(Arc::clone(&sb)), DirPrefetcher::start()?);
        Ok(Self { sb, marks, progress: WatchProgress::default(), displaced, prefetcher })
    }
}

impl<L: Layer> Coherence<L> for Watched<L> {
    fn policy(&self) -> CoherencePolicy {
        CoherencePolicy {
            trusts_kernel_cache: true,
            buffers_writes: false,
            passes_locks_down: false,
            waits_for_network: false,
        }
    }

    fn coverage(&self) -> WatchCoverage {
        self.marks.coverage()
    }

    fn ttl(&self, node: &Node<L>, state: &NodeState<L>) -> Duration {
        let is_parent_watched = state.links.parent().is_none_or(|parent| parent.is_watched());
        if is_parent_watched && (!node.kind.is_dir() || node.is_watched()) { LONG_TTL } else { SHORT_TTL }
    }

    fn negative_ttl(&self, dir: NodeId) -> Duration {
        if self.sb.inodes.get(dir).is_some_and(|dir| dir.is_watched()) { LONG_TTL } else { SHORT_TTL }
    }

    fn identify(&self, _: &DirRef<'_, L>, _: &StoredName, status: &Status) -> Result<Option<Arc<Node<L>>>> {
        Ok(Some(self.sb.inodes.table().acquire(status)))
    }

    fn confirm_lookup(&self, node: &Arc<Node<L>>, mut status: Status) -> Option<Status> {
        if node.kind.is_dir() && !node.is_watched() && self.marks.watch(node) {
            // It may have changed before the watch began.
            status = self.sb.resolver.status(node).unwrap_or(status);
        }
        self.check_unchanged(node, &status).ok()?;
        let mut state = node.lock();
        (!state.displacement.is_set_aside()).then(|| state.freshness.count_lookup(&status))?;
        Some(status)
    }

    fn check_unchanged(&self, node: &Arc<Node<L>>, status: &Status) -> rustix::io::Result<()> {
        self.check_stamp_after_events(node, status, 0)
    }

    /// The first of those replies gives the next inode a size that the kernel will trust for hours.
    fn evicted(&self, node: &Node<L>, lookups_left: u64) {
        if freshness::has_stamp(node) && lookups_left > node.lock().freshness.fresh_lookups() {
            self.sb.inodes.invalidate_data(node);
        }
    }

    fn forgotten(&self, node: &Arc<Node<L>>) {
        self.marks.unwatch(node);
    }

    fn shrink(&self) {
        self.marks.shrink();
    }

    fn furnish(&self, dir: &DirRef<'_, L>) -> Result<()> {
        dir.furnish()
    }

    fn read_dir(&self, dir: &DirRef<'_, L>, position: u64) -> Result<DirReader> {
        let resolver = &self.sb.resolver;
        Ok(resolver.retry_on_emfile(|| {
            DirReader::open(dir.as_fd(), position, resolver.atime_flag(), Widening::Always)
        })?)
    }

    fn prefetcher(&self) -> Option<&DirPrefetcher> {
        Some(&self.prefetcher)
    }

    fn hold_for_unlink(
        &self,
        dir: &DirRef<'_, L>,
        name: &StoredName,
        node: &Node<L>,
    ) -> Option<Arc<OwnedFd>> {
        match node.open_file() {
            // A second descriptor would halve the number of temporary files that can be open.
            Some(open) => Some(open.fd()),
            None => entry::open(dir, name, OFlags::PATH, 0).ok().map(Arc::new),
        }
    }

    fn add_handle(&self, node: &Arc<Node<L>>, handle: HandleId) -> Result<Option<Status>> {
        if self.attach(node, handle, None) {
            return Ok(None);
        }
        let (fd, status) = self.sb.resolver.open_file(node, handle.access(), |fd| Status::of(fd))?;
        self.attach(node, handle, Some((self.sb.resolver.unreserved(fd)?, handle.access())));
        Ok(Some(status))
    }

    fn finish_open(
        &self,
        node: &Arc<Node<L>>,
        handle: HandleId,
        status: Option<Status>,
        prefill: Option<Prefill<'_>>,
    ) -> Result<()> {
        let status = status.map_or_else(|| self.sb.resolver.status(node), Ok)?;
        // The watch misses writes through a mapping, and through hard links in other directories.
        self.check_stamp_at_open(node, &status)?;
        node.finish_open(|| prefill.into_iter().for_each(|prefill| self.prefill(node, status.size, prefill)));
        if handle.is_writer() {
            self.begin_shadow(node, status.size);
        }
        Ok(())
    }

    fn open_created(&self, node: &Arc<Node<L>>, handle: HandleId, fd: OwnedFd) {
        self.attach(node, handle, Some((fd, AccessMode::Write)));
        node.finish_open(|| ());
        self.begin_shadow(node, 0);
    }

    fn begin_change<'a>(
        &self,
        node: &'a Arc<Node<L>>,
        fd: &Arc<OwnedFd>,
    ) -> rustix::io::Result<Option<OwnChange<'a, L>>> {
        freshness::has_stamp(node).then(|| self.begin_own_change(node, fd)).transpose()
    }

    fn save_if_displaced(&self, node: &Arc<Node<L>>) -> Result<()> {
        self.save_unless_in_place(node, &VisibleDirs::default())
    }

    fn save_all_displaced(&self) -> Result<()> {
        self.save_all_top_down()
    }

    fn follow_changes(&self, stop: BorrowedFd<'_>) -> Result<()> {
        self.handle_events_until(stop)
    }

    fn rescan(&self) {
        self.revalidate_everything();
    }

    fn resume_writers(&self) {
        for node in self.sb.open_table.live_for_writing() {
            if let Ok(status) = self.sb.resolver.status(&node) {
                self.begin_shadow(&node, status.size);
            }
        }
    }
}
