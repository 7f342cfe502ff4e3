//! Builds a mount from its parts, starts its session, and ends it.

use std::io::{Error, ErrorKind, Result};
use std::num::NonZero;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use fuser::{Config, Session, SessionACL};
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use scopeguard::ScopeGuard;

use super::access::Permits;
use super::adapter::FuseAdapter;
use super::device::FuseDevice;
use super::dirs::DirHandles;
use super::idle::IdleTracker;
use super::lower_path::LowerPath;
use super::mount_point::MountTarget;
use super::options::{MountOptions, ServeOptions};
use super::scheduler::Scheduler;
use super::state::MountState;
use super::writeback::Writeback;
use super::writeback_barrier::WritebackBarrier;
use super::{relay, threads};
use crate::residue::without_residue;
use crate::sys::thread::spawn;
use crate::tree::{CoherencePolicy, NodeId, Tree, TreeOptions};
use crate::{Layer, descriptors};

/// A mounted view. Dropping it detaches the view.
pub struct Mount {
    session: Mutex<Option<JoinHandle<Result<()>>>>,
    state: Arc<dyn Unmount>,
    pub(crate) is_shared: bool,
}

/// What a [`Mount`] needs of its state, without the layer's type.
trait Unmount: Send + Sync {
    /// Refuses requests for good, detaches the view, and stores what programs have written.
    fn end(&self) -> Result<()>;

    fn last_sync(&self) -> Result<()>;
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
    serve(Some(layer), lower, MountTarget::Dir(view), options, ServeOptions::default())
        .map(|(mount, _)| mount)
}

/// Like [`mount`], with more options and the controls. Without a `layer` it is locked until [`MountState::unlock`].
pub fn serve<L: Layer>(
    layer: Option<L>,
    lower: OwnedFd,
    target: MountTarget<'_>,
    options: &MountOptions,
    ServeOptions { policy, tracks_idle_time, holds_images, watchdog }: ServeOptions,
) -> Result<(Mount, Arc<MountState<L>>)> {
    target.check(lower.as_fd())?;
    let max_cached_dirs = (descriptors::raise_limit() / 8).clamp(2, 1024) as usize;
    let tree_options = TreeOptions {
        shared: options.shared,
        noatime: options.noatime || options.read_only,
        max_cached_dirs,
        holds_images,
    };
    let (lower_dir, starts_locked) = (lower.try_clone()?, layer.is_none());
    let (queue, invalidations) = mpsc::channel();
    let tree = Tree::new(layer, lower, tree_options, move |invalidation| drop(queue.send(invalidation)))?;
    if policy.is_some() {
        tree.make_volatile(NodeId::ROOT);
    }
    let CoherencePolicy { trusts_kernel_cache, waits_for_network, .. } = tree.policy();
    let wants_opendir = policy.is_some() || tracks_idle_time || !trusts_kernel_cache;
    let workers = threads::affordable_workers(waits_for_network)?;
    // In shared mode requests start threads, which would inherit the idle priority of a pinned one.
    let may_pin = trusts_kernel_cache;
    let cores = thread::available_parallelism().map_or(1, NonZero::get);

    let (connection, point) = target.connect(options)?;
    let detach_on_failure = scopeguard::guard(point.clone(), |point| {
        if let Err(error) = point.detach() {
            tracing::error!(%error, "could not unmount");
        }
    });
    let device = Arc::new(FuseDevice::new(connection.try_clone()?));
    let scheduler = Arc::new(Scheduler::new(Arc::clone(&device), workers, cores, may_pin, waits_for_network));
    let state = Arc::new(MountState {
        tree,
        lower_path: LowerPath::new(lower_dir, point.device)?,
        point,
        is_read_only: options.read_only,
        may_be_exported: options.allow_other || rustix::process::geteuid().is_root(),
        writeback: Writeback::start(WritebackBarrier::new(Arc::clone(&device), Arc::clone(&scheduler)))?,
        device: Arc::clone(&device),
        scheduler,
        barrier: Default::default(),
        permits: Permits::new(policy),
        idle: IdleTracker::new(),
        syncer: Default::default(),
        relay: Default::default(),
        metrics: Default::default(),
        residue: Default::default(),
    });

    let dirs = DirHandles::new((max_cached_dirs / 2).min(64));
    let adapter = FuseAdapter::new(Arc::clone(&state), dirs, wants_opendir);
    let mut config = Config::default();
    config.n_threads = Some(workers);
    let session = Session::from_fd(adapter, connection, SessionACL::All, config)?;
    if let Some(start_watchdog) = watchdog {
        start_watchdog(session.as_fd(), state.point.device)?;
    }
    device.attach(session.notifier());
    // This thread ends when the tree is dropped.
    spawn("notify", move || {
        invalidations.into_iter().for_each(|invalidation| device.invalidate(invalidation))
    })?;
    // The relay's thread waits for its own view, so without a watchdog it could keep a killed process from ending.
    let relays = watchdog.is_some()
        && !holds_images
        && trusts_kernel_cache
        && !options.read_only
        && state.point.path.is_some();
    let stop_threads = start_watch_and_syncer(&state, relays)?;
    let (ready, readiness) = mpsc::channel();
    let failed = ready.clone();
    let session = spawn("session", move || {
        let result = session.run();
        if result.is_ok() {
            drop(ScopeGuard::into_inner(detach_on_failure))
        } else {
            drop(detach_on_failure)
        }
        let _ =
            failed.send(Err(result.as_ref().map_or_else(Error::kind, |()| ErrorKind::NotConnected).into()));
        drop(stop_threads);
        result
    })?;

    state.point.raise_readahead();
    let mount =
        Mount { session: Mutex::new(Some(session)), state: state.clone(), is_shared: !trusts_kernel_cache };
    if let Some(view) = state.point.path.clone() {
        // This has a thread of its own, since its requests get no answer if the session has failed.
        spawn("startup", move || ready.send(threads::await_workers(&view)))?;
        readiness.recv().expect("that thread or the session reports")?;
    }
    // A locked view would have refused the requests of `await_workers`. Without a layer, no name could be used meanwhile.
    if starts_locked {
        state.lock();
    }
    Ok((mount, state))
}

/// Dropping the result ends those threads and the relay, and releases the workers that are parked.
fn start_watch_and_syncer<L: Layer>(state: &Arc<MountState<L>>, relays: bool) -> Result<impl Send + use<L>> {
    let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
    let stop_threads = scopeguard::guard((Arc::clone(state), Arc::clone(&stop)), |(state, stop)| {
        state.scheduler.close();
        state.syncer.stop();
        let _ = rustix::io::write(&stop, &1_u64.to_ne_bytes());
    });
    let (watched, synced) = (Arc::clone(state), Arc::clone(state));
    let relay = relays.then(|| relay::start(state)).transpose()?;
    spawn("watch", move || {
        let report = |change| _ = relay.as_ref().map(|relay| relay.try_send(change));
        if let Err(error) = watched.tree.follow_changes(stop.as_fd(), &report) {
            tracing::error!(%error, "changes from outside are no longer followed; mount again");
        }
    })?;
    spawn("syncer", move || {
        while synced.syncer.await_due() {
            // The tree also records a failure, or meets it again when the file is closed.
            if let Err(error) = without_residue(|| synced.tree.sync_storage()) {
                tracing::error!(%error, "could not sync the lower file system");
            }
        }
    })?;
    Ok(stop_threads)
}

impl<L: Layer> Unmount for MountState<L> {
    fn end(&self) -> Result<()> {
        let view = self.point.open();
        // Once the connection has ended, another view can have its device number.
        let detached = if self.device.has_ended() { Ok(()) } else { self.point.detach() };
        self.tree.set_shutting_down(true);
        self.barrier.begin_unmount();
        self.writeback.flush_all(view.as_ref());
        detached
    }

    fn last_sync(&self) -> Result<()> {
        let synced = self.sync_lower();
        self.losses().map_or(synced, |lost| Err(lost.into()))
    }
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
        self.state.last_sync().and(served)
    }

    /// Detaches the view, writes back what the kernel holds and syncs the lower file system.
    /// From then on, writing to a file that is still open fails with `ENOTCONN`.
    ///
    /// # Errors
    /// The first of those steps to fail. The others are still taken. Also if any data was lost
    /// after its write had succeeded.
    pub fn stop(&self) -> Result<()> {
        let ended = self.state.end();
        ended.and(self.state.last_sync())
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
