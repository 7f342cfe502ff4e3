//! Mounts a tree through FUSE.

mod adapter;
mod background;
mod caller;
mod closing;
mod convert;
mod handles;
mod listings;
mod options;
mod pace;
mod reply;
mod server;

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::num::NonZero;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use fuser::{Notifier, Session, SessionUnmounter};
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::background::Job;
use self::closing::Closing;
use self::handles::Handles;
use self::listings::Listings;
pub use self::options::MountOptions;
use self::pace::Pace;
use self::server::Server;
use crate::Layer;
use crate::tree::{NodeId, Settings, Tree};

/// Each can hold 3 MiB of buffers.
const THREADS: usize = 8;
const READAHEAD_KIB: u32 = 4096;

/// A mounted view. Dropping it detaches the view.
pub struct Mount {
    view: PathBuf,
    /// The view's device, as major and minor number.
    device: (u32, u32),
    #[cfg(feature = "internal")]
    pub(crate) connection: Arc<OwnedFd>,
    shared: bool,
    unmounter: Mutex<SessionUnmounter>,
    session: Mutex<Option<JoinHandle<Result<()>>>>,
    kernel: Notifier,
    closing: Arc<Closing>,
    dirty_files: Box<dyn Fn() -> Vec<NodeId> + Send + Sync>,
    sync_lower: Box<dyn Fn() -> Result<()> + Send + Sync>,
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
pub fn mount<L: Layer>(layer: L, lower: OwnedFd, view: &Path, options: &MountOptions) -> Result<Mount> {
    let view = view.canonicalize()?;
    check_place(lower.as_fd(), &view)?;
    let limit = getrlimit(Resource::Nofile);
    // The soft limit still works, only for fewer open files.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

    let (notices, pending_notices) = mpsc::channel();
    let (seeks, pending_seeks) = mpsc::channel();
    let queues = [notices.clone(), seeks.clone()];
    let settings = Settings {
        shared: options.shared,
        keep_atime: options.noatime || options.read_only,
        max_cached_folders: (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).clamp(2, 1024)
            as usize,
    };
    // Sending fails only once the mount is gone.
    let tree =
        Arc::new(Tree::new(layer, lower, settings, move |notice| drop(notices.send(Job::Notify(notice))))?);
    let pace = Arc::new(Pace::new(thread::available_parallelism().map_or(1, NonZero::get)));
    let kernel = Arc::new(OnceLock::new());
    let closing = Arc::<Closing>::default();
    let server = Server {
        closing: Arc::clone(&closing),
        tree: Arc::clone(&tree),
        pace: Arc::clone(&pace),
        seeks,
        kernel: Arc::clone(&kernel),
        handles: Handles::default(),
        listings: Listings::default(),
    };

    let mut session = Session::new(server, &view, &options.config(THREADS))?;
    let device = device_of(&view)?;
    let connection = Arc::new(session.as_fd().try_clone_to_owned()?);
    pace.attach(Arc::clone(&connection));
    let notifier = kernel.get_or_init(|| session.notifier()).clone();
    let unmounter = Mutex::new(session.unmount_callable());
    let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);

    for (name, jobs) in [("notices", pending_notices), ("seeks", pending_seeks)] {
        let kernel = notifier.clone();
        spawn(name, move || background::run_jobs(&kernel, &jobs))?;
    }
    let (watched_tree, stopped) = (Arc::clone(&tree), Arc::clone(&stop));
    spawn("watch", move || {
        if let Err(error) = background::follow_changes(&watched_tree, &stopped) {
            tracing::error!(%error, "changes from outside are no longer followed; mount again");
        }
    })?;
    let session = spawn("session", move || {
        let result = session.run();
        queues.iter().for_each(|queue| drop(queue.send(Job::Stop)));
        rustix::io::write(&stop, &1u64.to_ne_bytes())?;
        result
    })?;

    // The kernel caps what FUSE negotiates at 128 KiB. Only root can raise that.
    let _ = std::fs::write(
        format!("/sys/class/bdi/{}:{}/read_ahead_kb", device.0, device.1),
        READAHEAD_KIB.to_string(),
    );
    let (read_only, written_tree) = (options.read_only, Arc::clone(&tree));
    let mount = Mount {
        view,
        device,
        #[cfg(feature = "internal")]
        connection,
        shared: tree.is_shared(),
        unmounter,
        session: Mutex::new(Some(session)),
        kernel: notifier,
        closing,
        dirty_files: Box::new(move || written_tree.dirty_files()),
        sync_lower: Box::new(move || if read_only { Ok(()) } else { tree.sync_all() }),
    };
    // Until it has asked, the kernel takes the view's root to be root's.
    mount.view.metadata()?;
    Ok(mount)
}

impl Mount {
    /// Whether the mount runs as with [`MountOptions::shared`].
    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// Waits until the view is unmounted, then syncs the lower file system.
    ///
    /// # Errors
    /// If the connection to the kernel failed, or the sync did.
    pub fn wait(&self) -> Result<()> {
        let mut session = self.session.lock();
        let served =
            session.take().map_or(Ok(()), |session| session.join().expect("requests catch their panics"));
        (self.sync_lower)().and(served)
    }

    /// Detaches the view, writes back what the kernel holds and syncs the lower file system.
    /// From then on, writing to a file that is still open fails with `ENOTCONN`.
    ///
    /// # Errors
    /// The first of those steps to fail. The others are still taken.
    pub fn stop(&self) -> Result<()> {
        // Something else may have been mounted there since.
        let is_ours = device_of(&self.view).is_ok_and(|device| device == self.device);
        let view = is_ours.then(|| File::open(&self.view).ok()).flatten();
        let detached = if is_ours { self.unmounter.lock().unmount() } else { Ok(()) };
        let syncfs = || view.as_ref().map_or(Ok(()), |view| Ok(rustix::fs::syncfs(view)?));
        let flushed = self.closing.drain(&self.kernel, &self.dirty_files, syncfs);
        let synced = (self.sync_lower)();
        detached.and(flushed).and(synced)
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

/// A view inside its lower folder would hold itself, and requests would wait for each other.
fn check_place(lower: BorrowedFd<'_>, view: &Path) -> Result<()> {
    if !view.metadata()?.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    let lower = rustix::fs::fstat(lower)?;
    let is_lower =
        |path| rustix::fs::stat(path).is_ok_and(|it| (it.st_dev, it.st_ino) == (lower.st_dev, lower.st_ino));
    if view.ancestors().skip(1).any(is_lower) {
        return Err(Error::new(ErrorKind::InvalidInput, "the view lies inside the lower folder"));
    }
    Ok(())
}

/// Sends no request, so it works before the session runs.
fn device_of(path: &Path) -> Result<(u32, u32)> {
    let status = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((status.stx_dev_major, status.stx_dev_minor))
}

fn spawn<T: Send + 'static>(name: &str, run: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(format!("wrapfs-{name}")).spawn(run)
}
