//! `cryptfs lock`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::advice::Report;
use crate::args::Lock;
use crate::control::client::{Connection, Daemon};
use crate::control::reach::Found;
use crate::control::{Refusal, Request};
use crate::error::{Error, Result};
use crate::output::{self, escape};
use crate::system::programs::{self, Place};
use crate::system::{self, mounts};

/// How long `--all` waits, so that one daemon cannot keep the machine from sleeping.
const PATIENCE: Duration = Duration::from_secs(60);

/// Returns once the key has gone and the lower file system is synced.
pub fn run(args: &Lock) -> Result<()> {
    let request = args.logout.map_or(Request::Lock { force: args.force }, Request::Logout);
    let Some(view) = &args.view else { return lock_all(&request, args.spare_homes) };
    let found = Found::of_view(view)?;
    found.order(&request).map_err(|error| name_writers(error, found.volume.device))
}

/// All are asked before any is waited for.
fn lock_all(request: &Request, spares_homes: bool) -> Result<()> {
    let spared = if spares_homes { homes_in_use() } else { Vec::new() };
    let mut views = mounts::views()?;
    views.retain(|view| !spared.contains(&view.device));
    let ask = |daemon: Connection| (daemon.device(), daemon.uid(), daemon.pid(), daemon.order(request, &[]));
    let mut asked = Vec::from_iter(
        Connection::to_all(system::is_root()).filter(|it| !spared.contains(&it.device())).map(ask),
    );
    let deadline = Instant::now() + PATIENCE;
    let mut failures = 0;
    for view in views.iter().filter(|view| system::is_root() || view.owner == Some(system::own_user())) {
        if asked.iter().any(|&(device, ..)| device == view.device) {
            continue;
        }
        match Daemon::of(view) {
            // It was starting, or slow to accept.
            Daemon::Listening(daemon) => asked.push(ask(daemon)),
            Daemon::Unreachable => {
                Report::from(Error::DaemonElsewhere(view.point.clone())).show();
                failures += 1;
            }
            Daemon::Dead => {}
        }
    }
    for (device, owner, pid, pending) in asked {
        let seen = views.iter().find(|view| (view.device, view.owner) == (device, Some(owner)));
        let unseen = || PathBuf::from(format!("a private view of {}", system::user_name(owner)));
        let view = seen.map_or_else(unseen, |view| view.point.clone());
        let error = match pending.and_then(|it| it.outcome(Some(deadline - Instant::now().min(deadline)))) {
            Ok(Ok(())) => continue,
            Ok(Err(refusal)) => name_writers(Error::Refused { view, refusal }, device),
            Err(error) if error.kind() == std::io::ErrorKind::TimedOut => Error::DaemonSilent { view, pid },
            // It has ended, and its key with it.
            Err(_) => continue,
        };
        Report::from(error).show();
        failures += 1;
    }
    if failures == 0 { Ok(()) } else { Err(Error::NotAllLocked(failures)) }
}

/// The devices of the views that hold the home folder of a user whose programs are running, or that store such a view.
/// A desktop does not survive their lock, and its screen locker could not ask for the password.
fn homes_in_use() -> Vec<u64> {
    let users = BTreeSet::from_iter(programs::running().map(|process| process.uid));
    let mut needed = Vec::from_iter(users.into_iter().filter_map(system::home_of));
    let mut others = Vec::from_iter(Connection::to_all(system::is_root()).filter_map(Found::at));
    let mut devices = Vec::new();
    while let Some(path) = needed.pop() {
        for found in others.extract_if(.., |found| path.starts_with(&found.view)) {
            if !found.volume.locked {
                output::note(&format!(
                    "{} stays unlocked, since a home folder in use needs it",
                    escape(&found.view)
                ));
            }
            needed.push(found.volume.dir.into());
            devices.push(found.volume.device);
        }
    }
    devices
}

fn name_writers(error: Error, device: u64) -> Error {
    let Error::Refused { view, refusal: Refusal::Writers } = error else { return error };
    let programs = Place::Device(device).programs().into_iter().filter(|program| program.writes).collect();
    Error::OpenForWriting { view, programs }
}
