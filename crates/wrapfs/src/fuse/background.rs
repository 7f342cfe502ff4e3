//! The threads of a mount that serve no requests.

use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use rustix::event::{EventfdFlags, eventfd};

use super::state::MountState;
use super::syncer::Syncer;
use super::threads::spawn;
use super::writeback::FlushJob;
use crate::Layer;
use crate::residue::without_residue;
use crate::tree::Invalidation;

/// The tree's invalidations, on their way to the kernel. `None` stops the thread that sends them.
pub(super) type InvalidationQueue = (Sender<Option<Invalidation>>, Receiver<Option<Invalidation>>);

/// Dropping this stops the threads.
pub(super) struct BackgroundThreads<L: Layer> {
    mount: Arc<MountState<L>>,
    syncer: Arc<Syncer>,
    invalidations: Sender<Option<Invalidation>>,
    /// An eventfd.
    stop_watching: Arc<OwnedFd>,
}

impl<L: Layer> BackgroundThreads<L> {
    pub(super) fn start(
        mount: &Arc<MountState<L>>,
        syncer: Arc<Syncer>,
        (invalidations, pending): InvalidationQueue,
        flush_jobs: Receiver<FlushJob>,
    ) -> Result<Self> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let threads = Self {
            mount: Arc::clone(mount),
            syncer: Arc::clone(&syncer),
            invalidations,
            stop_watching: Arc::clone(&stop),
        };
        threads.spawn("notify", move |mount| {
            pending
                .iter()
                .map_while(|next| next)
                .for_each(|invalidation| mount.kernel.invalidate(invalidation));
        })?;
        threads.spawn("flushes", move |mount| mount.writeback.run_jobs(flush_jobs))?;
        threads.spawn("watch", move |mount| {
            if let Err(error) = mount.tree.follow_changes(stop.as_fd()) {
                tracing::error!(%error, "changes from outside are no longer followed; mount again");
            }
        })?;
        threads.spawn("syncer", move |mount| {
            while syncer.await_due() {
                // The tree also records a failure, or meets it again when the file is closed.
                if let Err(error) = without_residue(|| mount.tree.sync_storage()) {
                    tracing::error!(%error, "could not sync the lower file system");
                }
            }
        })?;
        Ok(threads)
    }

    fn spawn(&self, name: &str, run: impl FnOnce(&MountState<L>) + Send + 'static) -> Result<()> {
        let mount = Arc::clone(&self.mount);
        spawn(name, move || run(&mount)).map(drop)
    }
}

impl<L: Layer> Drop for BackgroundThreads<L> {
    fn drop(&mut self) {
        self.syncer.stop();
        self.mount.writeback.stop();
        let _ = self.invalidations.send(None);
        let _ = rustix::io::write(&self.stop_watching, &1_u64.to_ne_bytes());
    }
}
