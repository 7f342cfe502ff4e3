//! The operations on regular files: opening, reading, changing, syncing and closing them.

use std::io::{Error, Result};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;

use crate::tree::coherence::Prefill;
use crate::tree::open_file::{ContentChange, SharedFile};
use crate::tree::write_errors::errno_or_io;
use crate::tree::{AccessMode, Atime, FileRef, HandleId, Invalidation, NodeId, Tree};
use crate::{Layer, LowerFile, Region};

impl<L: Layer> Tree<L> {
    pub(crate) fn new_handle(&self, access: AccessMode) -> HandleId {
        self.sb.errors.new_handle(access)
    }

    /// At the node's first opening, a small file may be handed to `prefill` whole.
    pub(crate) fn open(
        &self,
        id: NodeId,
        handle: impl Into<HandleId>,
        prefill: Option<Prefill<'_>>,
    ) -> Result<()> {
        let (node, handle) = (self.sb.inodes.live(id)?, handle.into());
        if !node.kind.is_file() {
            return Err(if node.kind.is_dir() { Errno::ISDIR } else { Errno::INVAL }.into());
        }
        self.coherence.open(&node, handle, prefill)
    }

    /// The program asked for `O_EXCL` when it created the file, which took this long.
    pub(crate) fn created_exclusively(&self, id: NodeId, took: Duration) {
        self.coherence.created_exclusively(id, took);
    }

    /// A process has closed one of its descriptors, and the kernel has sent what was written to mappings.
    pub(crate) fn flush(&self, id: NodeId, handle: HandleId, lock_owner: u64) -> Result<()> {
        let Some(open) = self.sb.inodes.get(id).and_then(|node| node.open_file()) else { return Ok(()) };
        let flushed = open.as_shared().map_or(Ok(()), |file| file.flush(handle, lock_owner));
        flushed.and(open.backing().errors.report_to_close(handle))
    }

    pub(crate) fn close(&self, id: NodeId, handle: impl Into<HandleId>) {
        let (Some(node), handle) = (self.sb.inodes.get(id), handle.into()) else { return };
        // A writer can no longer hear of a failure.
        if handle.is_writer()
            && let Err(error) = self.coherence.save_if_displaced(&node)
        {
            self.sb.errors_of(&node).record(errno_or_io(&error));
        }
        self.coherence.closing(&node, handle);
        self.sb.inodes.remove_handle(&node, handle);
    }

    /// Must precede a program's read.
    pub(crate) fn set_atime(&self, id: NodeId, handle: HandleId, wanted: Atime) {
        if let Some(open) = self.sb.inodes.get(id).and_then(|node| node.open_file()) {
            open.set_atime(handle, self.sb.resolver.atime.apply(wanted));
        }
    }

    /// Must follow an opening and precede a write, since a layer may read in order to change a file.
    pub(crate) fn keep_atime_if_asked(&self, id: NodeId, handle: HandleId, wanted: Atime) {
        if self.sb.resolver.atime.apply(wanted) == Atime::Keep {
            self.set_atime(id, handle, Atime::Keep);
        }
    }

    /// Must precede the closing of a handle without `O_NOATIME`, whose program may have read a prefill.
    pub(crate) fn settle_atime(&self, id: NodeId) {
        let open = self.sb.inodes.get(id).and_then(|node| node.open_file());
        if let Some(file) = open.as_deref().and_then(|open| open.as_watched())
            && file.owes_atime.swap(false, Relaxed)
        {
            file.backing.touch_atime();
        }
    }

    pub(crate) fn has_writers(&self) -> bool {
        !self.sb.inodes.open_for_writing().is_empty()
    }

    /// The file on which programs' locks are taken, where the policy passes them down.
    pub(crate) fn locks(&self, id: NodeId) -> Result<Arc<SharedFile<L>>> {
        self.sb.shared_file(id)
    }

    pub(crate) fn read(&self, file: impl Into<FileRef>, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let FileRef { node, handle } = file.into();
        let open = self.sb.inodes.get(node).ok_or(Errno::STALE)?.readable_file()?;
        open.read(&self.sb.layer, handle, buffer, offset)
    }

    pub(crate) fn find_region(
        &self,
        file: impl Into<FileRef>,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        let FileRef { node, handle } = file.into();
        let open = self.sb.inodes.get(node).ok_or(Errno::STALE)?.readable_file()?;
        open.inspect(&self.sb.layer, handle, |layer, state, below| {
            layer.find_region(state, below, region, offset)
        })
    }

    pub(crate) fn sync(&self, file: impl Into<FileRef>, data_only: bool) -> Result<()> {
        let FileRef { node, handle } = file.into();
        let node = self.sb.inodes.live(node)?;
        let open = node.open_file().ok_or(Errno::BADF)?;
        let synced = open.sync(&self.sb.layer, handle, data_only);
        let saved = self.coherence.save_if_displaced(&node);
        let reported = open.backing().errors.report_to_sync(handle.unwrap_or(AccessMode::Write.into()));
        synced.and(saved).and(reported)
    }

    pub(crate) fn write(&self, file: impl Into<FileRef>, data: &[u8], offset: u64) -> Result<()> {
        self.change(file.into(), ContentChange::Write(data, offset), |layer, state, below| {
            layer.write(state, below, data, offset)
        })
    }

    /// Writes at the end, which the kernel takes to be at `expected`. Another machine may have moved it.
    pub(crate) fn append(&self, file: impl Into<FileRef>, data: &[u8], expected: u64) -> Result<()> {
        let file = file.into();
        if self.coherence.policy().trusts_kernel_cache {
            return self.write(file, data, expected);
        }
        self.change(file, ContentChange::Exclusive, |layer, state, below| {
            let end = layer.clear_size(below.size()?);
            if end != expected {
                self.sb.inodes.invalidate(Invalidation::Data(file.node));
            }
            layer.write(state, below, data, end)
        })
    }

    /// Records that a page of a mapping could not be stored.
    pub(crate) fn record_failed_writeback(&self, id: NodeId, error: &Error) {
        if let Some(node) = self.sb.inodes.get(id) {
            self.sb.errors_of(&node).record_failed_writeback(errno_or_io(error));
        }
    }

    pub(crate) fn set_size(&self, file: impl Into<FileRef>, size: u64) -> Result<()> {
        self.change(file.into(), ContentChange::Resize(size), |layer, state, below| {
            layer.set_size(state, below, size)
        })
    }

    /// The same for a caller who has no handle. Closing publishes the change to other machines.
    pub(crate) fn truncate(&self, id: NodeId, size: u64) -> Result<()> {
        let handle = AccessMode::Write.into();
        self.open(id, handle, None)?;
        self.set_atime(id, handle, Atime::Keep);
        let result = self.set_size((id, handle), size);
        self.close(id, handle);
        result
    }

    pub(crate) fn punch_hole(&self, file: impl Into<FileRef>, range: Range<u64>) -> Result<()> {
        self.change(file.into(), ContentChange::Punch(&range), |layer, state, below| {
            layer.punch_hole(state, below, range.clone())
        })
    }

    /// Reserves space, and if `grows`, makes the file reach to its end.
    pub(crate) fn allocate(&self, file: impl Into<FileRef>, range: Range<u64>, grows: bool) -> Result<()> {
        // It must be exclusive, or a write that grew the file just then would be cut off.
        self.change(file.into(), ContentChange::Exclusive, |layer, state, below| {
            layer.reserve(state, below, range.clone())?;
            if grows && layer.clear_size(below.size()?) < range.end {
                layer.set_size(state, below, range.end)?;
            }
            Ok(())
        })
    }

    fn change(
        &self,
        file: FileRef,
        change: ContentChange<'_>,
        call: impl FnOnce(&L, &L::File, &dyn LowerFile) -> Result<()>,
    ) -> Result<()> {
        let node = self.sb.inodes.live(file.node)?;
        let open = node.open_file().ok_or(Errno::BADF)?;
        let _own_change = self.coherence.begin_change(&node, &open.fd())?;
        let result = open.change(&self.sb.layer, file.handle, change, call);
        // A conflict copy that was made while this change waited for the file does not have it.
        node.lock().note_change();
        // The kernel takes a change that failed as not done, but it may be half done.
        if result.as_ref().is_err_and(|error| errno_or_io(error) != Errno::NOTSUP) {
            self.sb.inodes.invalidate_data(&node);
        }
        result
    }
}
