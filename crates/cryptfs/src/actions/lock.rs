//! `cryptfs lock` and `cryptfs sync`: the requests that make a daemon store what it holds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;

use crate::control::client::{Connection, DaemonState};
use crate::control::handle::DaemonHandle;
use crate::control::{Request, errors};
use crate::diagnostic::{Diagnostic, Result, print_error};
use crate::os::{self, mounts, programs};
use crate::output::{self, Console, escape};

/// How long `--all` waits, so that one daemon cannot keep the machine from sleeping.
const LOCK_ALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct LockArgs {
    /// The folder that shows the clear text, or the volume's name or folder
    #[arg(required_unless_present = "all")]
    pub view: Option<PathBuf>,
    /// Lock all of this user's views; as root, everyone's
    #[arg(long, conflicts_with = "view")]
    pub all: bool,
    /// With --all, leave out the home folders of users whose programs are running
    #[arg(long, requires = "all", conflicts_with = "view")]
    pub spare_homes: bool,
    /// Lock even while files are open for writing
    #[arg(long)]
    pub force: bool,
}

/// Takes the key out of one view or all. Returns once it has gone and the lower file system is synced.
pub fn lock(console: Console, &LockArgs { ref view, force, spare_homes, .. }: &LockArgs) -> Result<()> {
    let Some(view) = view else { return lock_all(console, force, spare_homes) };
    let daemon = DaemonHandle::of_view(view)?;
    daemon
        .request(&Request::Lock { force })
        .map_err(|error| errors::name_programs(error, daemon.volume.device))
}

/// Returns once all that has been written to a view is on disk.
pub fn sync(view: &Path) -> Result<()> {
    DaemonHandle::of_view(view)?.request(&Request::Sync)
}

/// Locks all of this user's views, or as root everyone's. It asks every daemon before it waits for any.
fn lock_all(console: Console, force: bool, spares_homes: bool) -> Result<()> {
    let request = &Request::Lock { force };
    let spared = if spares_homes { homes_in_use(console) } else { Vec::new() };
    let mut views = mounts::views()?;
    views.retain(|view| !spared.contains(&view.device));
    let ask = |daemon: Connection| (daemon.device, daemon.uid, daemon.pid(), daemon.submit(request, &[]));
    let mut asked =
        Vec::from_iter(Connection::to_all(os::is_root()).filter(|it| !spared.contains(&it.device)).map(ask));
    let deadline = Instant::now() + LOCK_ALL_TIMEOUT;
    let mut failures = 0;
    for view in views.iter().filter(|view| view.owner.is_some_and(os::may_act_as)) {
        if asked.iter().any(|&(device, ..)| device == view.device) {
            continue;
        }
        match DaemonState::of(view) {
            // This daemon was still starting, or was slow to accept the first connection.
            DaemonState::Listening(daemon) => asked.push(ask(daemon)),
            DaemonState::Unreachable => {
                print_error(errors::daemon_elsewhere(&view.point));
                failures += 1;
            }
            DaemonState::Dead => {}
        }
    }
    for (device, owner, pid, pending) in asked {
        let seen = views.iter().find(|view| (view.device, view.owner) == (device, Some(owner)));
        let unseen = || PathBuf::from(format!("a private view of {}", os::user_name(owner)));
        let view = seen.map_or_else(unseen, |view| view.point.clone());
        let error = match pending.and_then(|it| it.outcome(Some(deadline - Instant::now().min(deadline)))) {
            Ok(Ok(())) => continue,
            Ok(Err(refusal)) => errors::name_programs(errors::refused(&view, refusal), device),
            Err(error) if error.kind() == std::io::ErrorKind::TimedOut => errors::daemon_silent(&view, pid),
            // The daemon has ended, so its key has gone too.
            Err(_) => continue,
        };
        print_error(error);
        failures += 1;
    }
    if failures == 0 {
        return Ok(());
    }
    Err(Diagnostic::new(
        format!("could not lock {}", output::count(failures, "view")),
        "the errors above say why; those views still have their keys",
    ))
}

/// The devices of the views that hold the home folder of a user whose programs are running, or that store such a view.
/// A desktop does not survive their lock, and its screen locker could not ask for the password.
fn homes_in_use(console: Console) -> Vec<u64> {
    let users = BTreeSet::from_iter(programs::running().map(|process| process.uid));
    let mut needed = Vec::from_iter(users.into_iter().filter_map(os::home_of));
    let mut others = Vec::from_iter(Connection::to_all(os::is_root()).filter_map(DaemonHandle::at));
    let mut devices = Vec::new();
    while let Some(path) = needed.pop() {
        for daemon in others.extract_if(.., |daemon| path.starts_with(&daemon.view)) {
            if !daemon.volume.locked {
                console.note(&format!(
                    "{} stays unlocked, since a home folder in use needs it",
                    escape(&daemon.view)
                ));
            }
            needed.push(daemon.volume.dir.into());
            devices.push(daemon.volume.device);
        }
    }
    devices
}
