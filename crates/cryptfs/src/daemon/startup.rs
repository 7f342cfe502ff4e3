//! Mounts the view and starts the daemon's threads.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::lchown;
use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use cryptfs_layers::AnyLayer;
use cryptfs_volume::intent::LogFile;
use lowerfs::{CreatedDirs, Dir, Status};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use wrapfs::internal::{self, MountTarget, ServeOptions};
use wrapfs::{Mount, MountOptions};

use super::config::{DaemonArgs, DaemonConfig};
use super::container::Container;
use super::event_loop::EventLoop;
use super::events::{self, DaemonEvent, EventSender};
use super::handler::RequestHandler;
use super::key_manager::{KeyHolder, KeyManager};
use super::log::DaemonLog;
use super::root_monitor::RootMonitor;
use super::view::{KeyFacts, ServedView};
use super::{report, watchdog};
use crate::access::{AccessList, ListPolicy};
use crate::control::errors;
use crate::control::server::ControlServer;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::mount_point::MountPointDir;
use crate::os::process::{self, Process};
use crate::os::{self, fuse, mounts, paths, view_link};

/// What a daemon has received from `mount`. The key has become a layer.
pub struct Handover {
    pub config: DaemonConfig,
    /// With a key, this descriptor has that key's volume lock.
    pub lower: Dir,
    pub intent_log: Arc<LogFile>,
    pub key: Option<(KeyFacts, AnyLayer)>,
    /// For a private view: its open `/dev/fuse`, then its namespaces. For a container: the connection to the mounter.
    pub descriptors: Vec<OwnedFd>,
}

/// Returns once the view works. After a failure nothing of it is left.
pub fn start(args: &DaemonArgs, handover: Handover) -> Result<EventLoop> {
    let Handover { config, lower, intent_log, key, mut descriptors } = handover;
    // This comes before the first thread starts, so that all threads inherit the signal mask.
    let signals = block_signals().map_err(Diagnostic::cannot("block signals"))?;
    internal::keep_heaps_small();
    let log =
        DaemonLog::start(!args.foreground, args.console).map_err(Diagnostic::cannot("start the daemon"))?;
    let (sender, events) = events::channel(signals).map_err(Diagnostic::cannot("start the daemon"))?;
    let (facts, layer) = key.unzip();
    let access = Arc::<AccessList>::default();
    let refused = |refusal| errors::refused(&args.view, refusal);
    // The caller's ID is still its own, since the command waits for the daemon or has become it.
    let caller = Process::of_caller(config.caller, os::own_user(), rustix::process::getgid().as_raw());
    let holder = facts.as_ref().map(|_| KeyHolder::new(config.purpose, &caller, config.scope, &access));
    let holder = holder.transpose().map_err(refused)?;

    let ciphertext = config.ciphertext.as_deref().map(Path::new);
    let points = ciphertext.into_iter().chain([&*args.view]);
    let is_view_new = paths::is_absent(&args.view);
    let mut created = points.map(paths::create_dirs).collect::<Result<Vec<_>, _>>()?;
    if let Some(owner) =
        Status::of(&lower).ok().filter(|_| is_view_new && config.is_container && os::is_root())
    {
        // Root often mounts a container for its owner, who may later want the folder for a mount of their own.
        let _ = lchown(&args.view, Some(owner.uid), Some(owner.gid));
    }
    let ciphertext = ciphertext.map(|point| mount_ciphertext(&lower, &args.dir, point)).transpose()?;
    if config.uses_udisks {
        view_link::create(&args.view).or_cannot("put a link in place of", &args.view)?;
    }
    let folder = view_link::mount_point(&args.view);
    let point = (args.view != args.dir).then(|| MountPointDir::open(&folder));
    let point = point.transpose().or_cannot("use as a view", &args.view)?;
    let target = match config.private_device {
        Some(device) => MountTarget::Mounted { connection: descriptors.remove(0), device },
        None => MountTarget::Dir(&folder),
    };
    let container = config.is_container.then(|| Container::new(descriptors.remove(0), config.takes_over));
    let container = container.transpose().map_err(Diagnostic::cannot("start the mounter"))?;
    let gate = args.options.checks_callers(config.scope).then(|| ListPolicy::new(access.clone()));
    let options = ServeOptions {
        policy: container.as_ref().map(Container::policy).or(gate).map(|policy| Arc::new(policy) as _),
        tracks_idle_time: config.idle.is_some(),
        holds_images: config.is_container,
        watchdog: Some(watchdog::start),
    };
    let mut settings = args.settings();
    // udisks sets the loop device up as root, who must be let in to learn the image's size. The gate still stands.
    settings.allow_other |= config.uses_udisks && fuse::may_allow_others();
    let serve = |lower| internal::serve(layer, lower, target, &settings, options);
    let (mount, handle) = lower.as_fd().try_clone_to_owned().and_then(serve).or_cannot_mount(&args.view)?;
    let is_write_protected = match point {
        Some(point) if config.is_gocryptfs => {
            point.leave_writable();
            false
        }
        point => point.is_some_and(MountPointDir::write_protect),
    };
    // This cannot come earlier: until the mount is there, autofs keeps all other process groups off the path.
    if !args.foreground {
        rustix::process::setsid().map_err(Diagnostic::cannot("detach the daemon"))?;
    }
    let device = match config.private_device {
        Some(device) => device,
        None => mounts::view_at(&args.view)?.ok_or_else(|| errors::not_a_view(&args.view))?.device,
    };

    let server =
        Arc::new(ControlServer::bind(device).map_err(Diagnostic::cannot("open the control socket"))?);
    let lower_identity = lowerfs::unique_identity(lower.as_fd()).map_err(io::Error::from);
    let view = Arc::new(ServedView {
        args: args.clone(),
        config,
        lower_identity: lower_identity.or_cannot("examine", &args.dir)?,
        lower,
        device,
        namespaces: descriptors,
        mount: handle,
        intent_log,
        access,
        container,
        key: facts.map(Into::into).unwrap_or_default(),
        is_header_replaced: false.into(),
    });
    view.key.get().map(|key| view.advertise(key)).transpose().or_cannot("lock", &args.dir)?;
    let keys = KeyManager::new(view.clone(), holder).map_err(refused)?;
    let mount = Arc::new(mount);
    let daemon = EventLoop { view, mount, ciphertext, keys, server, events, is_write_protected, _log: log };
    start_threads(&daemon, sender).map_err(Diagnostic::cannot("start the daemon"))?;
    created.iter_mut().for_each(CreatedDirs::keep);
    tracing::info!("mounted {} on {}", args.dir.display(), args.view.display());
    Ok(daemon)
}

fn start_threads(daemon: &EventLoop, events: EventSender) -> io::Result<()> {
    let EventLoop { view, mount, keys, server, .. } = daemon;
    let sender = events.clone();
    view.intent_log.on_change(move || sender.wake());
    // A program may have written already.
    events.wake();

    let location = report::view_info(view, &keys.state().get()).location().with_root(&view.lower);
    let (monitor, sender) = (RootMonitor::new(view.clone(), location), events.clone());
    thread::Builder::new().spawn(move || {
        monitor.await_rekey();
        sender.send(DaemonEvent::Superseded);
    })?;

    let mut handler = RequestHandler::new(view.clone(), keys.state(), events.clone());
    let (server, allows_others) = (server.clone(), view.allows_others());
    thread::Builder::new().spawn(move || {
        server.run(allows_others, |client, request, key| handler.handle(client, request, key))
    })?;

    // This thread comes last, since it keeps the mount from being dropped after a failure.
    let mount = mount.clone();
    thread::Builder::new().spawn(move || events.send(DaemonEvent::Unmounted(mount.wait()))).map(drop)
}

/// Blocks the signals that end the daemon, and returns the descriptor from which they are read.
fn block_signals() -> io::Result<SignalFd> {
    let mut ending = Signal::SIGTERM | Signal::SIGINT;
    if !process::ignores_signal(libc::SIGHUP) {
        ending.add(Signal::SIGHUP);
    }
    // With SIGXFSZ blocked, a write beyond `ulimit -f` fails with EFBIG and does not kill the daemon.
    (ending | Signal::SIGXFSZ).thread_block()?;
    os::signalfd(&ending)
}

/// The layer of `--ciphertext`, which shows the lower folder as it is stored.
struct AsStored;

impl wrapfs::Layer for AsStored {
    type Folder = ();
    type File = ();
}

/// Shows `lower`, whose path was `dir`, read-only at `point` until the mount is dropped.
fn mount_ciphertext(lower: &Dir, dir: &Path, point: &Path) -> Result<Mount> {
    let mut options = mounts::labelled(MountOptions::default(), mounts::CIPHERTEXT_SUBTYPE, dir);
    options.read_only = true;
    options.allow_other = fuse::may_allow_others();
    // The fanotify watch ignores this process's own changes, and here those are the ones that count.
    options.shared = true;
    let serve_options = ServeOptions { watchdog: Some(watchdog::start), ..ServeOptions::default() };
    let serve =
        |lower| internal::serve(Some(AsStored), lower, MountTarget::Dir(point), &options, serve_options);
    Ok(lower.as_fd().try_clone_to_owned().and_then(serve).or_cannot_mount(point)?.0)
}
