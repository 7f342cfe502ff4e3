//! `cryptfs unmount`.

use std::path::Path;
use std::time::Duration;

use crate::control::client::{Connection, Daemon, Watch};
use crate::error::{Context, Error, Result};
use crate::system::mounts::{self, MountEntry};
use crate::system::programs::Place;
use crate::system::{self, fuse, paths};
use crate::warning::Warning;

/// How long a daemon gets to finish by itself before it is asked to.
const GRACE: Duration = Duration::from_secs(2);

/// Unmounts `view`, and returns when its daemon has synced and gone.
pub fn run(view: &Path) -> Result<()> {
    let point = paths::resolve(view)?;
    let view = mounts::named_view(point)?;
    if let Some(owner) = view.owner.filter(|&owner| owner != system::own_user() && !system::is_root()) {
        return Err(Error::OthersView { view: view.point, user: system::user_name(owner) });
    }
    std::env::set_current_dir("/").context("enter", Path::new("/"))?;

    match Daemon::of(&view) {
        Daemon::Dead => clear(&view),
        Daemon::Unreachable => {
            remove(&view)?;
            Warning::SyncUnconfirmed(&view.point).show();
            Ok(())
        }
        Daemon::Listening(daemon) => {
            let pid = daemon.pid();
            let watch = daemon.watch().map_err(|_| Error::DaemonSilent { view: view.point.clone(), pid })?;
            remove(&view)?;
            await_end(&view, watch, pid)
        }
    }
}

/// Takes away a view whose daemon has died.
pub fn clear(view: &MountEntry) -> Result<()> {
    Daemon::await_death(view, || fuse::detach(view))?;
    Warning::DeadViewCleared(&view.point).show();
    clear_ciphertext(|mount| mount.source == view.source)
}

/// Takes a view away from under its programs, and waits for its daemon to store what they wrote.
pub fn evict(view: &MountEntry, daemon: Connection) -> Result<()> {
    // If it does not answer, it has ended by itself.
    let Ok(watch) = daemon.watch() else { return Ok(()) };
    watch.hasten();
    watch.outcome().map_err(|reason| Error::LastSyncFailed { dir: view.source.clone(), reason })?;
    match mounts::view_at(&view.point)?
        .filter(|left| left.device == view.device && fuse::is_disconnected(&left.point))
    {
        Some(left) => fuse::detach(&left),
        None => Ok(()),
    }
}

/// Takes away the chosen mounts of `--ciphertext`, if their daemons have died.
pub fn clear_ciphertext(is_chosen: impl Fn(&MountEntry) -> bool) -> Result<()> {
    let is_dead =
        |it: &&MountEntry| it.shows_ciphertext() && is_chosen(it) && fuse::is_disconnected(&it.point);
    mounts::all()?.iter().filter(is_dead).try_for_each(fuse::detach)
}

fn remove(view: &MountEntry) -> Result<()> {
    // A program that only passes through, as a file manager does, holds the view for an instant.
    for _ in 0..4 {
        if fuse::unmount(&view.point)? {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    let inside = |other: &MountEntry| other.point != view.point && other.point.starts_with(&view.point);
    Err(match mounts::all()?.into_iter().find(inside) {
        Some(inner) => Error::MountInside { view: view.point.clone(), inner: inner.point },
        None => Error::Busy { view: view.point.clone(), programs: Place::Device(view.device).programs() },
    })
}

/// The kernel releases a daemon only when the last copy of its mount has gone.
fn await_end(view: &MountEntry, watch: Watch, pid: Option<i32>) -> Result<()> {
    let is_copy = |other: &MountEntry| other.device == view.device && other.source == view.source;
    if let Some(copy) = mounts::views()?.into_iter().find(is_copy) {
        Warning::StillMountedAt(&copy.point).show();
        return Ok(());
    }
    // Either the last sync is long, or a mount namespace that was made meanwhile has a copy, and
    // would keep the key in memory for as long as it lasts.
    if !watch.finishes_within(GRACE) {
        let sees_copy = |&pid: &i32| mounts::seen_by(pid).iter().any(is_copy);
        if system::numbered_entries("/proc").iter().any(sees_copy) {
            let programs = Place::Device(view.device).programs();
            if !programs.is_empty() {
                return Err(Error::BusyInOtherNamespace { view: view.point.clone(), programs, pid });
            }
        }
        watch.hasten();
    }
    watch.outcome().map_err(|reason| Error::LastSyncFailed { dir: view.source.clone(), reason })
}
