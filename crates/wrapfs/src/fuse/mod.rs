//! Mounts a tree through FUSE.

mod adapter;
mod admission;
mod answer;
mod background;
mod barrier;
mod caller;
pub(crate) mod controls;
mod convert;
mod door;
pub(crate) mod gate;
mod listings;
mod locks;
pub(crate) mod lower_path;
mod mappings;
pub(crate) mod meter;
mod options;
mod pace;
mod place;
mod reading;
mod reply;
mod server;
mod syncer;
pub(crate) mod threads;
pub(crate) mod usage;

use std::io::{ErrorKind, Result};
use std::num::NonZero;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use fuser::{Config, Session, SessionACL};
use lowerfs::device_of;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

use self::background::Job;
use self::barrier::Barrier;
use self::controls::{Controls, Served};
use self::door::Door;
use self::gate::{Gate, Passes};
use self::listings::Listings;
use self::lower_path::LowerPath;
use self::mappings::Mappings;
use self::meter::Meter;
pub use self::options::MountOptions;
use self::pace::Pace;
use self::place::Place;
use self::server::Server;
use self::syncer::Syncer;
use self::threads::spawn;
use self::usage::Usage;
use crate::residue::without_residue;
use crate::tree::{NodeId, Settings, Tree};
use crate::{Layer, descriptors, sys};

/// A mounted view. Dropping it detaches the view.
pub struct Mount {
    session: Mutex<Option<JoinHandle<Result<()>>>>,
    pub(crate) controls: Arc<dyn Controls>,
}

/// Where a view is to be.
pub enum Site<'a> {
    /// On this folder.
    Folder(&'a Path),
    /// Another process has mounted it, in a mount namespace of its own. It is never detached. That
    /// process is to [call the roll](threads::call_roll).
    Mounted {
        /// The open `/dev/fuse`, from which nothing has been read.
        connection: OwnedFd,
        /// The view's device number.
        device: u64,
    },
}

/// What is to be known about a view's use. Knowing costs requests.
#[derive(Default)]
pub struct Oversight {
    /// Judges callers.
    pub gate: Option<Arc<dyn Gate>>,
    /// Whether listing a cached folder must end a [pause](usage::Pauses).
    pub minds_pauses: bool,
    /// Is given the open `/dev/fuse` and the view's device number, before any request is served. It is to start a
    /// second process that ends the connection when this one dies.
    ///
    /// The kernel does that by itself once every thread has gone. But a thread that waits for its own view, or
    /// drops the kernel's caches, cannot be killed, and may wait for a request that nobody answers any more.
    pub guard: Option<fn(BorrowedFd<'_>, u64) -> Result<()>>,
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
/// `OutOfMemory` or `WouldBlock` if the process's limits leave no room for the threads. `Unsupported` on any
/// system but Linux. After an error nothing is mounted.
pub fn mount<L: Layer>(layer: L, lower: OwnedFd, view: &Path, options: &MountOptions) -> Result<Mount> {
    serve(Some(layer), lower, Site::Folder(view), options, Oversight::default()).map(|(mount, _)| mount)
}

/// Like [`mount`], with oversight and the controls. Without a `layer` it is locked until [`Served::unlock`].
pub fn serve<L: Layer>(
    layer: Option<L>,
    lower: OwnedFd,
    site: Site<'_>,
    options: &MountOptions,
    Oversight { gate, minds_pauses, guard }: Oversight,
) -> Result<(Mount, Arc<Served<L>>)> {
    if let Site::Folder(view) = site {
        place::check(lower.as_fd(), &view.canonicalize()?)?;
    }
    let descriptor_limit = descriptors::raise_limit();

    let (notices, pending_notices) = mpsc::channel();
    let (flushes, pending_flushes) = mpsc::channel();
    let queues = [notices.clone(), flushes.clone()];
    let settings = Settings {
        shared: options.shared,
        keep_atime: options.noatime || options.read_only,
        max_cached_folders: (descriptor_limit / 8).clamp(2, 1024) as usize,
    };
    let (lower_folder, starts_locked) = (lower.try_clone()?, layer.is_none());
    // Sending fails only once the mount is gone.
    let tree =
        Arc::new(Tree::new(layer, lower, settings, move |notice| drop(notices.send(Job::Notify(notice))))?);
    if gate.is_some() {
        tree.make_volatile(NodeId::ROOT);
    }
    let sees_folders_open = gate.is_some() || minds_pauses || tree.is_shared();
    let threads = threads::affordable(tree.is_shared())?;
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let pace = Arc::new(Pace::new(threads, cores, tree.is_shared()));
    let barrier = Arc::new(Barrier::new(Arc::clone(&pace)));
    let kernel = Arc::new(OnceLock::new());
    let (door, usage, passes) =
        (Arc::<Door>::default(), Arc::<Usage>::default(), Arc::new(Passes::new(gate)));
    usage.restart();
    let (meter, syncer) = (Arc::<Meter>::default(), Arc::<Syncer>::default());
    let (connection, place) = connect(site, options)?;
    let unserved = Unserved(place.clone());
    let lower_path =
        Arc::new(LowerPath::new(lower_folder, rustix::fs::makedev(place.device.0, place.device.1))?);
    let mappings = Arc::<Mappings>::default();
    let server = Server {
        lower_path: Arc::clone(&lower_path),
        door: Arc::clone(&door),
        passes: Arc::clone(&passes),
        usage: Arc::clone(&usage),
        tree: Arc::clone(&tree),
        pace: Arc::clone(&pace),
        barrier: Arc::clone(&barrier),
        meter: Arc::clone(&meter),
        flushes,
        mappings: Arc::clone(&mappings),
        kernel: Arc::clone(&kernel),
        syncer: Arc::clone(&syncer),
        listings: Listings::new((settings.max_cached_folders / 2).min(64)),
        sees_folders_open,
        waiters: Arc::default(),
    };

    let mut config = Config::default();
    config.n_threads = Some(threads);
    let session = Session::from_fd(server, connection, SessionACL::All, config)?;
    if let Some(guard) = guard {
        guard(session.as_fd(), rustix::fs::makedev(place.device.0, place.device.1))?;
    }
    pace.attach(session.as_fd().try_clone_to_owned()?);
    let notifier = kernel.get_or_init(|| session.notifier()).clone();
    let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);

    for (name, jobs) in [("notices", pending_notices), ("flushes", pending_flushes)] {
        let (kernel, barrier) = (notifier.clone(), Arc::clone(&barrier));
        spawn(name, move || background::run_jobs(&kernel, &barrier, &jobs))?;
    }
    let (watched_tree, stopped) = (Arc::clone(&tree), Arc::clone(&stop));
    spawn("watch", move || {
        if let Err(error) = background::follow_changes(&watched_tree, &stopped) {
            tracing::error!(%error, "changes from outside are no longer followed; mount again");
        }
    })?;
    let (synced_tree, schedule) = (Arc::clone(&tree), Arc::clone(&syncer));
    spawn("syncer", move || {
        while schedule.await_due() {
            // A failure also goes on the tree's record, or comes again when the file is closed.
            if let Err(error) = without_residue(|| synced_tree.sync_storage()) {
                tracing::error!(%error, "could not sync the lower file system");
            }
        }
    })?;
    let (ready, readiness) = mpsc::channel();
    let (failed, paced) = (ready.clone(), Arc::clone(&pace));
    let session = spawn("session", move || {
        let result = session.run();
        if result.is_ok() {
            unserved.release()
        } else {
            drop(unserved)
        }
        let _ = failed
            .send(Err(result.as_ref().map_or_else(|it| it.kind(), |()| ErrorKind::NotConnected).into()));
        paced.close();
        syncer.stop();
        queues.iter().for_each(|queue| drop(queue.send(Job::Stop)));
        rustix::io::write(&stop, &1u64.to_ne_bytes())?;
        result
    })?;

    place.raise_readahead();
    let read_only = options.read_only;
    let served = Arc::new(Served {
        tree,
        door,
        passes,
        usage,
        pace,
        barrier,
        mappings,
        meter,
        kernel: notifier,
        place,
        lower_path,
        read_only,
    });
    let mount = Mount { session: Mutex::new(Some(session)), controls: served.clone() };
    if let Some(view) = served.place.path.clone() {
        // On a thread of its own, since nobody answers if the session has failed.
        spawn("roll-call", move || ready.send(threads::call_roll(&view)))?;
        readiness.recv().expect("the roll call or the session reports")?;
    }
    // Not before the roll call, which a locked view would refuse. Until now no name could be used either.
    if starts_locked {
        served.lock();
    }
    Ok((mount, served))
}

fn connect(site: Site<'_>, options: &MountOptions) -> Result<(OwnedFd, Place)> {
    Ok(match site {
        Site::Folder(view) => {
            let view = view.canonicalize()?;
            let connection = sys::mounts::mount(&view, options)?;
            let device = device_of(&view).inspect_err(|_| _ = sys::mounts::detach(&view))?;
            (connection, Place { device, path: Some(view) })
        }
        Site::Mounted { connection, device } => {
            (connection, Place { device: (rustix::fs::major(device), rustix::fs::minor(device)), path: None })
        }
    })
}

/// Detaches a view whose session does not start, or fails.
struct Unserved(Place);

impl Unserved {
    fn release(mut self) {
        self.0.path = None;
    }
}

impl Drop for Unserved {
    fn drop(&mut self) {
        if let Err(error) = self.0.detach() {
            tracing::error!(%error, "could not unmount");
        }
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
