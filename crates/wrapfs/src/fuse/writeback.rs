//! Lets a request wait until what programs have written to mappings has been stored.
//!
//! The kernel does not report `mmap`, and writes dirty pages back when it likes. All that the daemon knows is which files
//! are open with `O_RDWR`, which a writable shared mapping needs.

use std::collections::HashMap;
use std::fs::File;
use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use fuser::{OpenAccMode, OpenFlags};
use lowerfs::storage;
use parking_lot::Mutex;

use super::writeback_barrier::WritebackBarrier;
use crate::residue::without_residue;
use crate::sys::thread::spawn;
use crate::tree::{HandleId, NodeId};

/// How long a failed WRITE waits for its bytes to leave the page cache.
const DISCARD_TIMEOUT: Duration = Duration::from_millis(50);

/// A file to flush, and what to run afterwards.
type FlushJob = (NodeId, Box<dyn FnOnce() + Send>);

pub(super) struct Writeback {
    /// The handles that a mapping may be written through.
    mappable: Mutex<HashMap<NodeId, Vec<HandleId>>>,
    pub(super) barrier: Arc<WritebackBarrier>,
    /// The tree's invalidations have another queue and thread. The kernel holds a file's inode lock during LSEEK, and
    /// invalidating a dentry can wait for a program that wants that lock.
    jobs: Sender<FlushJob>,
}

pub(super) fn can_map(flags: OpenFlags) -> bool {
    flags.acc_mode() == OpenAccMode::O_RDWR
}

impl Writeback {
    /// Starts the thread that flushes, which ends when this is dropped.
    pub(super) fn start(barrier: WritebackBarrier) -> Result<Self> {
        let (barrier, (jobs, pending)) = (Arc::new(barrier), mpsc::channel::<FlushJob>());
        let flusher = Arc::clone(&barrier);
        spawn("flushes", move || {
            for (file, then) in pending {
                flusher.flush(&[file]);
                without_residue(then);
            }
        })?;
        Ok(Self { mappable: Mutex::default(), barrier, jobs })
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

    /// Has another thread store the file's dirty pages, drop its cached ones, and call `then`.
    pub(super) fn flush_then(&self, file: NodeId, then: impl FnOnce() + Send + 'static) {
        let _ = self.jobs.send((file, Box::new(then)));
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
        self.barrier.flush(&files);
    }
}
