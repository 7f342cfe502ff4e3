//! Lets a request wait until what programs have written to mappings has been stored.
//!
//! The kernel does not report `mmap`, and writes dirty pages back when it likes. All that the daemon knows is which files
//! are open with `O_RDWR`, which a writable shared mapping needs.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use fuser::{OpenAccMode, OpenFlags};
use lowerfs::storage;
use parking_lot::Mutex;

use super::notify::KernelCache;
use super::writeback_barrier::{ArrivedWrite, WritebackBarrier};
use crate::residue::without_residue;
use crate::tree::{HandleId, Invalidation, NodeId};

/// How long a failed WRITE waits for its bytes to leave the page cache.
const DISCARD_TIMEOUT: Duration = Duration::from_millis(50);

/// A file to flush, and what to run afterwards. `None` stops the flushing thread.
pub(super) type FlushJob = Option<(NodeId, Box<dyn FnOnce() + Send>)>;

pub(super) struct Writeback {
    /// The handles that a mapping may be written through.
    mappable: Mutex<HashMap<NodeId, Vec<HandleId>>>,
    barrier: WritebackBarrier,
    kernel: Arc<KernelCache>,
    /// The tree's invalidations have another queue and thread. The kernel holds a file's inode lock during LSEEK, and
    /// invalidating a dentry can wait for a program that wants that lock.
    jobs: Sender<FlushJob>,
}

pub(super) fn can_map(flags: OpenFlags) -> bool {
    flags.acc_mode() == OpenAccMode::O_RDWR
}

impl Writeback {
    /// A thread must pass the other end of `jobs` to [`run_jobs`](Self::run_jobs).
    pub(super) fn new(barrier: WritebackBarrier, kernel: Arc<KernelCache>, jobs: Sender<FlushJob>) -> Self {
        Self { mappable: Mutex::default(), barrier, kernel, jobs }
    }

    pub(super) fn opened(&self, file: NodeId, handle: HandleId, flags: OpenFlags) {
        if can_map(flags) {
            self.mappable.lock().entry(file).or_default().push(handle);
        }
    }

    pub(super) fn closed(&self, file: NodeId, handle: HandleId) {
        let mut files = self.mappable.lock();
        let Some(handles) = files.get_mut(&file) else { return };
        handles.retain(|&other| other != handle);
        if handles.is_empty() {
            files.remove(&file);
        }
    }

    pub(super) fn may_be_mapped(&self, file: NodeId) -> bool {
        self.mappable.lock().contains_key(&file)
    }

    /// As [`WritebackBarrier::arrive`].
    pub(super) fn arrive(&self, file: NodeId, len: usize) -> ArrivedWrite<'_> {
        self.barrier.arrive(file, len)
    }

    /// Has another thread store the file's dirty pages, drop its cached ones, and call `then`.
    pub(super) fn flush_then(&self, file: NodeId, then: impl FnOnce() + Send + 'static) {
        // Sending fails only once the mount is gone.
        let _ = self.jobs.send(Some((file, Box::new(then))));
    }

    /// Must precede the reply to a failed `write`. The kernel has put its bytes into the page cache, and Linux 7.3 leaves
    /// them there for reads. The writer may keep the last page locked until it has its reply, so the wait must be short.
    /// Such a page is not up to date, and all before it have gone by then.
    pub(super) fn discard_refused_bytes(&self, file: NodeId) {
        let (done, discarded) = mpsc::channel();
        self.flush_then(file, move || _ = done.send(()));
        let _ = discarded.recv_timeout(DISCARD_TIMEOUT);
    }

    /// Returns once the dirty pages of all mappings have been stored. No thread that serves requests may call this.
    /// Without the open root of the `view`, the pages come one at a time.
    pub(super) fn flush_all(&self, view: Option<&File>) {
        let files = Vec::from_iter(self.mappable.lock().keys().copied());
        if let Some(view) = view.filter(|_| !files.is_empty()) {
            // This sends them in large requests, and does not wait. The tree records any write that fails.
            let _ = storage::syncfs(view.as_fd());
        }
        self.flush(&files);
    }

    /// Returns after [`stop`](Self::stop).
    pub(super) fn run_jobs(&self, jobs: Receiver<FlushJob>) {
        while let Ok(Some((file, then))) = jobs.recv() {
            self.flush(&[file]);
            without_residue(then);
        }
    }

    pub(super) fn stop(&self) {
        let _ = self.jobs.send(None);
    }

    fn flush(&self, files: &[NodeId]) {
        files.iter().for_each(|&file| self.kernel.invalidate(Invalidation::Data(file)));
        self.barrier.wait(files);
    }
}
