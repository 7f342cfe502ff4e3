//! The threads of a mount that serve no requests.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use lowerfs::retry;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::state::MountState;
use super::syncer::Syncer;
use super::threads::spawn;
use super::writeback::FlushJob;
use crate::Layer;
use crate::residue::without_residue;
use crate::tree::{Notice, Tree};
use crate::watch::Event;

/// The tree's invalidations, on their way to the kernel. `None` stops the thread that sends them.
pub(super) type InvalidationQueue = (Sender<Option<Notice>>, Receiver<Option<Notice>>);

/// Dropping this stops the threads.
pub(super) struct BackgroundThreads<L: Layer> {
    mount: Arc<MountState<L>>,
    syncer: Arc<Syncer>,
    invalidations: Sender<Option<Notice>>,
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
        threads.spawn("notices", move |mount| {
            pending
                .iter()
                .map_while(|next| next)
                .for_each(|invalidation| mount.kernel.invalidate(invalidation));
        })?;
        threads.spawn("flushes", move |mount| mount.writeback.run_jobs(flush_jobs))?;
        threads.spawn("watch", move |mount| {
            if let Err(error) = follow_changes(&mount.tree, &stop) {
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

/// Our own changes cause events too. Reading them in batches saves a wake-up for each.
const BATCH_TIME: Duration = Duration::from_millis(20);

/// Returns when `stop` becomes readable.
fn follow_changes<L: Layer>(tree: &Tree<L>, stop: &OwnedFd) -> Result<()> {
    let Some(watch) = tree.watch() else { return Ok(()) };
    loop {
        let mut fds = [PollFd::new(stop, PollFlags::IN), PollFd::new(watch, PollFlags::IN)];
        retry(|| poll(&mut fds, None))?;
        if !fds[0].revents().is_empty() {
            return Ok(());
        }
        while let Some(events) = watch.read()? {
            if !events.is_empty() {
                without_residue(|| events.iter().for_each(|event| handle(tree, event)));
            }
        }
        std::thread::sleep(BATCH_TIME);
    }
}

fn handle<L: Layer>(tree: &Tree<L>, event: &Event) {
    match catch_unwind(AssertUnwindSafe(|| tree.handle_event(event))) {
        Ok(Ok(())) => {}
        // Most often the folder has gone since, which has an event of its own.
        Ok(Err(error)) => tracing::debug!(%error, "could not follow a change from outside"),
        Err(_) => tracing::error!("panic while following a change from outside"),
    }
}
