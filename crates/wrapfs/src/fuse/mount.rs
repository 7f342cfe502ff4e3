//! Builds a mount from its parts, starts its session, and ends it.

use std::io::{Error, ErrorKind, Result};
use std::num::NonZero;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use fuser::{Config, Session, SessionACL};
use parking_lot::Mutex;

use super::access::Admission;
use super::adapter::FuseAdapter;
use super::background::BackgroundThreads;
use super::controls::{Controls, MountHandle};
use super::device::FuseDevice;
use super::dispatcher::Dispatcher;
use super::lower_path::LowerPath;
use super::mount_point::MountTarget;
use super::notify::KernelCache;
use super::options::{MountOptions, ServeOptions};
use super::readdir::DirHandles;
use super::retries::StaleRetries;
use super::scheduler::Scheduler;
use super::state::MountState;
use super::syncer::Syncer;
use super::threads::{self, spawn};
use super::writeback::Writeback;
use super::writeback_barrier::WritebackBarrier;
use crate::tree::{CoherencePolicy, NodeId, Tree, TreeOptions};
use crate::{Layer, descriptors};

/// A mounted view. Dropping it detaches the view.
pub struct Mount {
    session: Mutex<Option<JoinHandle<Result<()>>>>,
    pub(crate) controls: Arc<dyn Controls>,
}

/// Shows the folder `lower` through `layer` at `view`, which may be that same folder. Returns
/// once the view works.
///
/// `lower` must be open for reading. Each file that is open in the view takes one descriptor, so
/// the process's soft limit on those is raised to the hard one. Changes that this process makes
/// in `lower` by other means are taken for the view's own, and so may not show.
///
/// # Errors
/// If either is no folder, `view` lies inside `lower`, or the kernel or `fusermount3` refuses the mount.
/// `OutOfMemory` or `WouldBlock` if the process's limits leave no room for the threads. After an error nothing is mounted.
pub fn mount<L: Layer>(layer: L, lower: OwnedFd, view: &Path, options: &MountOptions) -> Result<Mount> {
    serve(Some(layer), lower, MountTarget::Folder(view), options, ServeOptions::default())
        .map(|(mount, _)| mount)
}

/// Like [`mount`], with more options and the controls. Without a `layer` it is locked until [`MountHandle::unlock`].
pub fn serve<L: Layer>(
    layer: Option<L>,
    lower: OwnedFd,
    target: MountTarget<'_>,
    options: &MountOptions,
    ServeOptions { gate: policy, minds_pauses: tracks_idle_time, guard: watchdog }: ServeOptions,
) -> Result<(Mount, Arc<MountHandle<L>>)> {
    target.check(lower.as_fd())?;
    let max_cached_dirs = (descriptors::raise_limit() / 8).clamp(2, 1024) as usize;
    let tree_options = TreeOptions {
        shared: options.shared,
        keep_atime: options.noatime || options.read_only,
        max_cached_dirs,
    };
    let (lower_dir, starts_locked) = (lower.try_clone()?, layer.is_none());
    let invalidations = mpsc::channel();
    let queue = invalidations.0.clone();
    // Sending fails only once the mount is gone.
    let tree =
        Tree::new(layer, lower, tree_options, move |invalidation| drop(queue.send(Some(invalidation))))?;
    if policy.is_some() {
        tree.attributes().make_volatile(NodeId::ROOT);
    }
    let CoherencePolicy { trusts_kernel_cache, waits_for_network, .. } = tree.policy();
    let wants_opendir = policy.is_some() || tracks_idle_time || !trusts_kernel_cache;
    let workers = threads::affordable_workers(waits_for_network)?;
    let cores = thread::available_parallelism().map_or(1, NonZero::get);

    let (connection, point) = target.connect(options)?;
    let unserved = point.detach_on_drop();
    let device = Arc::new(FuseDevice::new(connection.try_clone()?));
    let scheduler = Arc::new(Scheduler::new(Arc::clone(&device), workers, cores, waits_for_network));
    let (kernel, syncer) = (Arc::<KernelCache>::default(), Arc::<Syncer>::default());
    let (flush_queue, flush_jobs) = mpsc::channel();
    let barrier = WritebackBarrier::new(Arc::clone(&device), Arc::clone(&scheduler));
    let state = Arc::new(MountState {
        tree,
        dispatcher: Dispatcher::new(Arc::clone(&scheduler), Arc::clone(&syncer)),
        admission: Admission::new(policy),
        writeback: Writeback::new(barrier, Arc::clone(&kernel), flush_queue),
        kernel,
        lower_path: LowerPath::new(lower_dir, point.device())?,
        retries: StaleRetries::default(),
    });

    let dirs = DirHandles::new((max_cached_dirs / 2).min(64));
    let adapter = FuseAdapter::new(Arc::clone(&state), dirs, wants_opendir, Arc::clone(&syncer));
    let mut config = Config::default();
    config.n_threads = Some(workers);
    let session = Session::from_fd(adapter, connection, SessionACL::All, config)?;
    if let Some(start_watchdog) = watchdog {
        start_watchdog(session.as_fd(), point.device())?;
    }
    state.kernel.attach(session.notifier());
    let background = BackgroundThreads::start(&state, syncer, invalidations, flush_jobs)?;
    let (ready, readiness) = mpsc::channel();
    let failed = ready.clone();
    let session = spawn("session", move || {
        let result = session.run();
        if result.is_ok() {
            unserved.disarm()
        } else {
            drop(unserved)
        }
        let _ =
            failed.send(Err(result.as_ref().map_or_else(Error::kind, |()| ErrorKind::NotConnected).into()));
        scheduler.close();
        drop(background);
        result
    })?;

    point.raise_readahead();
    let view = point.path().map(Path::to_owned);
    let handle = Arc::new(MountHandle::new(state, device, point, options.read_only));
    let mount = Mount { session: Mutex::new(Some(session)), controls: handle.clone() };
    if let Some(view) = view {
        // This has a thread of its own, since its requests get no answer if the session has failed.
        spawn("startup", move || ready.send(threads::await_workers(&view)))?;
        readiness.recv().expect("that thread or the session reports")?;
    }
    // A locked view would have refused the requests of `await_workers`. Without a layer, no name could be used meanwhile.
    if starts_locked {
        handle.lock();
    }
    Ok((mount, handle))
}

impl Mount {
    /// Waits until the view is unmounted, then syncs the lower file system.
    ///
    /// # Errors
    /// If the connection to the kernel failed or the sync did, or if any data was lost after its write had succeeded.
    pub fn wait(&self) -> Result<()> {
        let mut session = self.session.lock();
        let served =
            session.take().map_or(Ok(()), |session| session.join().expect("requests catch their panics"));
        self.last_sync().and(served)
    }

    /// Detaches the view, writes back what the kernel holds and syncs the lower file system.
    /// From then on, writing to a file that is still open fails with `ENOTCONN`.
    ///
    /// # Errors
    /// The first of those steps to fail. The others are still taken. Also if any data was lost
    /// after its write had succeeded.
    pub fn stop(&self) -> Result<()> {
        let ended = self.controls.end();
        ended.and(self.last_sync())
    }

    fn last_sync(&self) -> Result<()> {
        let synced = self.controls.sync_lower();
        self.controls.losses().map_or(synced, |lost| Err(lost.into()))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if self.session.get_mut().as_ref().is_some_and(|session| !session.is_finished())
            && let Err(error) = self.stop()
        {
            tracing::error!(%error, "could not unmount");
        }
    }
}
