//! Watched mode: fanotify reports what other programs change, so the kernel may cache everything until it is invalidated.

mod displaced;
mod events;
mod freshness;
mod marks;
mod open;
mod prefetch;

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use lowerfs::{DirReader, Status, Widening};
use rustix::fs::OFlags;

pub(super) use self::freshness::OwnChange;
use self::freshness::WatchProgress;
pub(super) use self::marks::Marks;
pub(super) use self::prefetch::DirPrefetcher;
use super::coverage::WatchCoverage;
use super::{ChangeObserver, Coherence, CoherencePolicy, Prefill, SHORT_TTL};
use crate::Layer;
use crate::tree::displaced::{DisplacedFiles, VisibleDirs};
use crate::tree::{AccessMode, Atime, DirRef, HandleId, Node, NodeId, NodeState, Superblock, dentries};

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
            holds_unlinked_files: true,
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

    fn confirm_lookup(&self, node: &Arc<Node<L>>, mut status: Status) -> Option<Status> {
        if node.kind.is_dir() && !node.is_watched() && self.marks.watch(node) {
            // It may have changed before the watch began.
            status = self.sb.resolver.status(node).unwrap_or(status);
        }
        self.check_unchanged(node, &status).ok()?;
        let mut state = node.lock();
        (!state.is_set_aside()).then(|| state.freshness.count_lookup(&status))?;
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

    fn furnish(&self, dir: &DirRef<'_, L>) -> Result<()> {
        dir.furnish()
    }

    fn read_dir(&self, dir: &DirRef<'_, L>, position: u64) -> Result<DirReader> {
        let resolver = &self.sb.resolver;
        Ok(resolver
            .retry_on_emfile(|| DirReader::open(dir.as_fd(), position, OFlags::NOATIME, Widening::Always))?)
    }

    fn prefetcher(&self) -> Option<&DirPrefetcher> {
        Some(&self.prefetcher)
    }

    fn open(&self, node: &Arc<Node<L>>, handle: HandleId, prefill: Option<Prefill<'_>>) -> Result<()> {
        let resolver = &self.sb.resolver;
        let status = if self.attach(node, handle, None) {
            resolver.status(node)
        } else {
            let how = (handle.access(), self.atime_at_open(node, handle));
            let (fd, status) = resolver.open_file(node, how, false, |fd| Status::of(fd))?;
            self.attach(node, handle, Some((resolver.unreserved(fd)?, how)));
            Ok(status)
        };
        // The watch misses writes through a mapping, and through hard links in other directories.
        let checked = status.and_then(|status| self.check_stamp_at_open(node, &status).map(|()| status));
        let status = checked.inspect_err(|_| self.sb.inodes.remove_handle(node, handle))?;
        node.first_open
            .call_once_force(|_| prefill.into_iter().for_each(|it| self.prefill(node, &status, it)));
        if handle.is_writer() {
            self.begin_shadow(node, status.size);
        }
        Ok(())
    }

    fn open_created(&self, node: &Arc<Node<L>>, handle: HandleId, fd: OwnedFd) {
        self.attach(node, handle, Some((fd, (AccessMode::Write, Atime::Update))));
        node.first_open.call_once_force(|_| ());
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

    /// This goes from the root down. In any other order, each file would cost as much as it is deep.
    fn save_all_displaced(&self) -> Result<()> {
        let nodes = self.displaced.modified_files();
        let mut by_dir = HashMap::<_, Vec<_>>::default();
        for node in &nodes {
            by_dir.entry(node.parent().map(|dir| dir.id)).or_default().push(node);
        }
        let (mut visible, mut first_error) = (VisibleDirs::default(), None);
        let mut save = |nodes: Vec<_>, visible: &VisibleDirs| {
            for node in nodes {
                first_error = first_error.take().or(self.save_unless_in_place(node, visible).err());
            }
        };
        dentries::for_each_dir_above(&self.sb, &nodes, |dir| {
            self.displaced.note_if_visible(dir, &mut visible);
            save(by_dir.remove(&Some(dir.id)).unwrap_or_default(), &visible);
        });
        by_dir.into_values().for_each(|nodes| save(nodes, &visible));
        first_error.map_or(Ok(()), Err)
    }

    fn follow_changes(&self, stop: BorrowedFd<'_>, observer: &ChangeObserver<'_>) -> Result<()> {
        self.handle_events_until(stop, observer)
    }

    fn layer_restored(&self, was_missed: bool) {
        if was_missed {
            self.revalidate_everything();
        }
        for node in self.sb.inodes.live_for_writing() {
            if let Ok(status) = self.sb.resolver.status(&node) {
                self.begin_shadow(&node, status.size);
            }
        }
    }
}
