//! The process that serves one view, from the mount to the last sync. It sleeps until something
//! happens, and never uses a path that could lead into its own view.

pub mod background;
pub mod guard;
mod log;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use cryptfs_layers::{Gocryptfs, Native};
use cryptfs_volume::{Key, Naming};
use nix::sys::signal::{SigSet, Signal};
use rustix::io::Errno;

use crate::args::Scope;
use crate::claim::{Claim, Mark};
use crate::control::Status;
use crate::control::server::{Handler, Server};
use crate::error::{self, Context, Error, Result};
use crate::options::Options;
use crate::system::{self, mounts};
use crate::warning::ClearFiles;
pub use log::Destination;
use log::Log;

/// What to mount. It holds no secret, and is the background daemon's command line.
#[derive(clap::Args)]
pub struct Plan {
    /// The resolved path of the lower folder, for messages only.
    pub dir: PathBuf,
    /// The resolved path of the view.
    pub view: PathBuf,
    #[arg(long)]
    pub scope: Scope,
    #[command(flatten)]
    pub options: Options,
    /// The mark of the header's file, if there is one.
    #[arg(long, value_parser = |text: &str| text.parse().map(Mark))]
    pub header: Option<Mark>,
    /// The entries at the top of the lower folder that are the header or hold it.
    #[arg(long = "header-entry")]
    pub header_entries: Vec<OsString>,
}

enum Event {
    StopAsked,
    /// The view was unmounted, and this is how the last sync went.
    Unmounted(io::Result<()>),
}

/// A mounted view with its control socket.
pub struct Service {
    dir: PathBuf,
    mount: Arc<wrapfs::Mount>,
    server: Arc<Server>,
    events: Receiver<Event>,
    destination: Destination,
    _log: Log,
}

impl Service {
    /// Mounts the view. `lower` is the open lower folder, with its [`Claim`] taken.
    pub fn start(plan: &Plan, lower: OwnedFd, key: Key, destination: Destination) -> Result<Self> {
        // Before the first thread starts, so that all of them inherit the mask.
        let signals = ending_signals();
        // With SIGXFSZ held back, a file that outgrows `ulimit -f` fails with EFBIG and ends nothing.
        (signals | Signal::SIGXFSZ).thread_block().map_err(Error::system("block signals"))?;
        let log = Log::start(destination);

        let mut settings = plan.options.settings();
        settings.kind = mounts::KIND.into();
        settings.source = plan.dir.to_string_lossy().into_owned();
        let mount = lower.try_clone().and_then(|lower| mount_layer(plan, lower, &key, &settings));
        let mount = Arc::new(mount.context("mount on", &plan.view)?);
        let server = Arc::new(announce(plan, &lower, &key, &mount).inspect_err(|_| drop(mount.stop()))?);

        let (report, events) = mpsc::channel();
        let status = Status {
            lower: plan.dir.clone().into(),
            format: key.format().name().into(),
            cipher: key.cipher_name().into(),
            scope: plan.scope.name().into(),
            shared: mount.is_shared(),
            strict: plan.options.is_strict(),
            clear_files: ClearFiles::default(),
            lower_deleted: false,
        };
        let handler =
            Control { status, lower, naming: key.naming(), header_entries: plan.header_entries.clone() };
        let listening = server.clone();
        thread::spawn(move || listening.run(&handler));
        let (serving, unmounted) = (mount.clone(), report.clone());
        thread::spawn(move || unmounted.send(Event::Unmounted(serving.wait())));
        thread::spawn(move || signals.wait().map(|_| report.send(Event::StopAsked)));

        tracing::info!("mounted {} on {}", plan.dir.display(), plan.view.display());
        Ok(Self { dir: plan.dir.clone(), mount, server, events, destination, _log: log })
    }

    /// Serves until the view is unmounted or a signal comes.
    pub fn run(self) -> Result<()> {
        match self.events.recv() {
            Ok(Event::Unmounted(synced)) => self.finish(synced),
            Ok(Event::StopAsked) | Err(_) => self.stop(),
        }
    }

    /// Flushes and detaches the view.
    pub fn stop(self) -> Result<()> {
        let stopped = self.mount.stop();
        // The kernel reports a write error once, and the waiting thread may have been the one told.
        let synced = self.events.try_iter().try_for_each(|event| match event {
            Event::Unmounted(synced) => synced,
            Event::StopAsked => Ok(()),
        });
        self.finish(stopped.and(synced))
    }

    fn finish(self, synced: io::Result<()>) -> Result<()> {
        let reason = synced.err().as_ref().map(error::reason);
        self.server.finish(reason.clone());
        let Some(reason) = reason else {
            tracing::info!("unmounted {}", self.dir.display());
            return Ok(());
        };
        let error = Error::LastSyncFailed { dir: self.dir, reason };
        if self.destination == Destination::Syslog {
            tracing::error!("{error}");
        }
        Err(error)
    }
}

fn mount_layer(
    plan: &Plan,
    lower: OwnedFd,
    key: &Key,
    settings: &wrapfs::MountOptions,
) -> io::Result<wrapfs::Mount> {
    match key {
        Key::Native(key) => {
            wrapfs::mount(Native::new(key).strict(plan.options.is_strict()), lower, &plan.view, settings)
        }
        Key::Gocryptfs(key) => wrapfs::mount(Gocryptfs::new(key), lower, &plan.view, settings),
    }
}

/// Makes the new mount known to its guard, to rivals and to commands.
fn announce(plan: &Plan, lower: &OwnedFd, key: &Key, mount: &wrapfs::Mount) -> Result<Server> {
    let view = mounts::view_at(&plan.view)?.ok_or_else(|| Error::NotAView(plan.view.clone()))?;
    guard::start(wrapfs::internal::connection(mount), view.device)
        .map_err(Error::system("start the daemon's guard"))?;
    for mark in plan.header.into_iter().chain([Mark::of_key(key)]) {
        Claim::new(lower, mark).advertise(&view).context("lock", &plan.dir)?;
    }
    Server::bind(view.device).map_err(Error::system("open the control socket"))
}

fn ending_signals() -> SigSet {
    let mut signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    // A blocked signal arrives even if it is ignored, which would undo `nohup`.
    let ignored =
        system::process_status("self", "SigIgn").and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    if ignored.unwrap_or(0) & 1 << (libc::SIGHUP - 1) == 0 {
        signals.add(Signal::SIGHUP);
    }
    signals
}

struct Control {
    status: Status,
    lower: OwnedFd,
    naming: Naming,
    header_entries: Vec<OsString>,
}

impl Handler for Control {
    fn status(&self) -> Status {
        // A folder that was only moved still works. A network file system calls a deleted one stale.
        let links = rustix::fs::fstat(&self.lower).map(|status| status.st_nlink);
        let lower_deleted = matches!(links, Ok(0) | Err(Errno::STALE | Errno::NOENT));
        Status {
            clear_files: ClearFiles::find(&self.lower, self.naming, &self.header_entries),
            lower_deleted,
            ..self.status.clone()
        }
    }
}
