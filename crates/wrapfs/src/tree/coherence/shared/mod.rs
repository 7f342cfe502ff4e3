//! Shared mode: the lower storage changes without notice, so little is cached, and each `open` revalidates the file.
//!
//! How an open file is shared with other machines is in [`SharedFile`].

mod closed;
mod smb;

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use lowerfs::{DirReader, File, Status, remote, storage};
use rustix::fs::OFlags;

use self::closed::ClosedFiles;
use super::coverage::{UnwatchedReason, WatchCoverage};
use super::{Coherence, CoherencePolicy, OwnChange, Prefill, SHORT_TTL};
use crate::tree::displaced::{DisplacedFiles, VisibleDirs, modified_file};
use crate::tree::open_file::{BackingFile, SharedContext, SharedFile};
use crate::tree::{AccessMode, Atime, DirRef, HandleId, Node, NodeId, NodeState, OpenFile, Superblock};
use crate::{Layer, StoredName};

pub(super) struct Shared<L: Layer> {
    sb: Arc<Superblock<L>>,
    why: UnwatchedReason,
    /// Whether the root is on a network or FUSE file system.
    is_remote: bool,
    context: Arc<SharedContext>,
    displaced: DisplacedFiles<L>,
    /// Only FUSE storage needs this.
    closed: Option<ClosedFiles<L>>,
}

impl<L: Layer> Shared<L> {
    pub(super) fn start(sb: Arc<Superblock<L>>, why: UnwatchedReason, is_remote: bool) -> Result<Self> {
        let root = sb.resolver.root_fd.as_fd();
        let closed = storage::is_fuse(root)?.then(|| ClosedFiles::new(Arc::clone(&sb)));
        let context = Arc::new(SharedContext::start(root)?);
        Ok(Self { displaced: DisplacedFiles::new(Arc::clone(&sb)), sb, why, is_remote, context, closed })
    }

    fn open_lower(&self, node: &Arc<Node<L>>, access: AccessMode) -> Result<(OwnedFd, Status)> {
        let resolver = &self.sb.resolver;
        let _decoy = self.context.is_smb.then(|| smb::Decoy::open(resolver, node));
        let examine = |fd: BorrowedFd<'_>| {
            self.opened_lower(fd);
            Status::fresh(fd)
        };
        // The kernel has followed a name, which another machine may have given to another file.
        Ok(resolver.open_file(node, (access, Atime::Update), true, examine)?)
    }

    /// Must follow each opening of a lower file, also of one that turns out to be the wrong one.
    fn opened_lower(&self, fd: BorrowedFd<'_>) {
        if self.context.is_smb {
            smb::forbid_deferred_close(fd);
        }
    }

    fn attach(&self, node: &Node<L>, handle: HandleId, fd: OwnedFd, access: AccessMode, size: u64) {
        let is_remote = self.is_remote && node.identity.device == self.sb.inodes.root.identity.device;
        let backing =
            Arc::new(BackingFile::new(File::shared(fd, is_remote), self.sb.errors_of(node), Atime::Update));
        self.sb.inodes.add_handle(node, handle, |open| {
            let file = open.and_then(|open| open.as_shared().cloned());
            let file = file.unwrap_or_else(|| Arc::new(SharedFile::new(Arc::clone(&self.context))));
            file.add_handle(handle, Arc::clone(&backing), access, size);
            Some(Arc::new(OpenFile::Shared(file, backing)))
        });
        node.first_open.call_once_force(|_| ());
    }
}

impl<L: Layer> Coherence<L> for Shared<L> {
    /// Whatever may be cached is cached below, where the storage's client can revalidate it.
    fn policy(&self) -> CoherencePolicy {
        CoherencePolicy {
            trusts_kernel_cache: false,
            buffers_writes: true,
            passes_locks_down: true,
            holds_unlinked_files: false,
            waits_for_network: true,
        }
    }

    fn coverage(&self) -> WatchCoverage {
        WatchCoverage::Nothing(self.why)
    }

    fn ttl(&self, _: &Node<L>, _: &NodeState<L>) -> Duration {
        SHORT_TTL
    }

    /// Another machine may create the name at any moment, and the next `open` here must find it.
    fn negative_ttl(&self, _: NodeId) -> Duration {
        Duration::ZERO
    }

    fn confirm_lookup(&self, node: &Arc<Node<L>>, status: Status) -> Option<Status> {
        node.check_not_stale().ok().map(|()| status)
    }

    /// A node outlasts a change from outside, since the kernel drops its pages when it sees a new size or mtime.
    fn check_unchanged(&self, node: &Arc<Node<L>>, _: &Status) -> rustix::io::Result<()> {
        node.check_not_stale()
    }

    /// Listing the new directory would take a round trip.
    fn furnish(&self, dir: &DirRef<'_, L>) -> Result<()> {
        dir.assume_entries(Vec::new());
        dir.furnish()?;
        if let Some(mut cache) = dir.node.dir_cache().filter(|_| dir.is_assumed_empty()) {
            cache.is_known_empty = true;
        }
        Ok(())
    }

    fn read_dir(&self, dir: &DirRef<'_, L>, position: u64) -> Result<DirReader> {
        let resolver = &self.sb.resolver;
        let mut reader = resolver.retry_on_emfile(|| DirReader::whole(dir.as_fd(), OFlags::NOATIME))?;
        dir.assume_entries(reader.buffered().flat_map(|raw| StoredName::new(&*raw.name)).collect());
        reader.resume_at(position);
        Ok(reader)
    }

    fn open(&self, node: &Arc<Node<L>>, handle: HandleId, _: Option<Prefill<'_>>) -> Result<()> {
        let (fd, status) = self.open_lower(node, handle.access())?;
        let fd = self.sb.resolver.unreserved(fd)?;
        // GlusterFS keeps a file's pages for as long as its size stays.
        let stamp = status.stamp();
        let is_same = node.lock().freshness.accept(stamp) == stamp;
        if !(is_same && stamp.is_settled() && node.first_open.state().done()) {
            remote::drop_pages(fd.as_fd());
        }
        node.check_not_stale()?;
        self.attach(node, handle, fd, handle.access(), status.size);
        Ok(())
    }

    fn open_created(&self, node: &Arc<Node<L>>, handle: HandleId, fd: OwnedFd) {
        self.opened_lower(fd.as_fd());
        self.attach(node, handle, fd, AccessMode::Write, 0);
    }

    fn created_exclusively(&self, file: NodeId, took: Duration) {
        self.sb.shared_file(file).iter().for_each(|file| file.note_created_exclusively(took));
    }

    fn begin_change<'a>(
        &self,
        node: &'a Arc<Node<L>>,
        _: &Arc<OwnedFd>,
    ) -> rustix::io::Result<Option<OwnChange<'a, L>>> {
        node.lock().note_change();
        Ok(None)
    }

    fn send_buffered(&self, node: &Node<L>) -> Option<Arc<OwnedFd>> {
        let state = node.lock();
        let open = state.open_file().filter(|_| state.has_writers()).cloned()?;
        drop(state);
        open.as_shared()?.send_buffered();
        Some(open.fd())
    }

    fn closing(&self, node: &Arc<Node<L>>, handle: HandleId) {
        let Some(file) = node.open_file().and_then(|open| open.as_shared().cloned()) else { return };
        // This comes before the handle goes, so that a sync finds the file among either the open or the closed ones.
        if let Some(closed) = self.closed.as_ref().filter(|_| file.is_unsynced(handle)) {
            closed.add(node);
        }
        file.remove_handle(handle);
    }

    /// Only a file without links counts as displaced. A lookup costs a round trip, and inode numbers may not last.
    fn save_if_displaced(&self, node: &Arc<Node<L>>) -> Result<()> {
        let is_deleted =
            |open: &Arc<OpenFile<L>>| Status::of(open.backing()).is_ok_and(|status| status.links == 0);
        let Some(open) = modified_file(node).filter(is_deleted) else { return Ok(()) };
        let lost = self.displaced.lost_link(node, &VisibleDirs::default());
        lost.map_or(Ok(()), |link| self.displaced.save(node, &open, link))
    }

    fn save_all_displaced(&self) -> Result<()> {
        let results =
            Vec::from_iter(self.displaced.modified_files().iter().map(|node| self.save_if_displaced(node)));
        results.into_iter().collect()
    }

    fn sync_beyond_syncfs(&self) -> Result<()> {
        let open = self.sb.inodes.open_for_writing().into_iter().flat_map(|id| self.sb.shared_file(id));
        open.for_each(|file| file.sync_writers());
        self.closed.as_ref().map_or(Ok(()), ClosedFiles::sync)
    }

    fn set_shutting_down(&self, is_shutting_down: bool) {
        self.context.waits.set_shutting_down(is_shutting_down);
    }
}
