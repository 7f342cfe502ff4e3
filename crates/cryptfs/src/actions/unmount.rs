//! `cryptfs unmount`, and the removal of dead or replaced views for `mount`.

use std::path::Path;
use std::time::Duration;

use crate::control::client::{Connection, DaemonState, PendingReply};
use crate::control::handle::{DaemonHandle, named_view};
use crate::control::{Request, errors};
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result, warn};
use crate::os::mounts::{self, MountEntry};
use crate::os::pidfd::PidFd;
use crate::os::programs::{self, Program, SearchArea};
use crate::os::{self, fuse};
use crate::output::escape;

/// How long a daemon gets to finish by itself before it is asked to.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Unmounts `view`, and returns when its daemon has synced and gone. With `force`, neither programs nor a daemon that
/// does not answer stand in the way.
pub fn unmount(view: &Path, force: bool) -> Result<()> {
    let view = named_view(view)?;
    if let Some(owner) = view.owner.filter(|&owner| !os::may_act_as(owner)) {
        return Err(errors::others_view(&view.point, owner));
    }
    std::env::set_current_dir("/").or_cannot("enter", Path::new("/"))?;

    match DaemonState::of(&view) {
        DaemonState::Dead => clear(&view),
        DaemonState::Unreachable => {
            match remove(&view)? {
                None => {}
                Some(_) if force => fuse::detach(&view)?,
                Some(programs) => return Err(in_use(&view, &programs)),
            }
            warn(
                format!("unmounted {}, but found no daemon to confirm the last sync", escape(&view.point)),
                "run `sync` before removing the storage",
            );
            Ok(())
        }
        DaemonState::Listening(daemon) => {
            let pid = daemon.pid();
            let process = pid.and_then(PidFd::of_process);
            let watch = match (daemon.watch(), process) {
                (Ok(watch), _) => watch,
                (Err(_), _) if DaemonState::is_dead(&view) => return clear(&view),
                (Err(_), Some(process)) if force => return kill(&view, &process),
                (Err(_), _) => return Err(errors::daemon_silent(&view.point, pid)),
            };
            match remove(&view)? {
                None => await_end(&view, watch, pid),
                Some(programs) if force => {
                    let stored = interrupt(&view, watch);
                    warn(
                        format!("{} was in use by {}", escape(&view.point), programs::describe(&programs)),
                        "mount it again before they save: a save in that folder now fails, or is not encrypted",
                    );
                    stored
                }
                Some(programs) => Err(in_use(&view, &programs)),
            }
        }
    }
}

/// Ends a daemon that does not answer, and takes its view away. Nothing confirms that all was stored, so this fails.
fn kill(view: &MountEntry, daemon: &PidFd) -> Result<()> {
    daemon.kill();
    DaemonState::await_death(view, || fuse::detach(view))?;
    clear_ciphertext(|mount| mount.source == view.source)?;
    Err(Diagnostic::new(
        format!("unmounted {}, but had to kill its daemon, which did not answer", escape(&view.point)),
        "what was not synced may be lost: check the storage, and then the files that were being written",
    ))
}

/// Takes away a view whose daemon has died.
pub(super) fn clear(view: &MountEntry) -> Result<()> {
    DaemonState::await_death(view, || fuse::detach(view))?;
    warn(
        format!("cleared the view {}, whose daemon had ended", escape(&view.point)),
        "if it crashed, what was not synced may be lost, \
         and the next writable mount mends the files that were being written",
    );
    clear_ciphertext(|mount| mount.source == view.source)
}

/// Takes a view away from under its programs, and waits for its daemon to store what they wrote.
pub(super) fn evict(view: &MountEntry, daemon: Connection) -> Result<()> {
    // A daemon that does not answer has ended by itself.
    daemon.watch().map_or(Ok(()), |watch| interrupt(view, watch))
}

fn interrupt(view: &MountEntry, watch: PendingReply) -> Result<()> {
    watch.interrupt();
    watch.last_sync().map_err(|reason| errors::last_sync_failed(&view.source, &reason))?;
    match mounts::view_at(&view.point)?
        .filter(|left| left.device == view.device && fuse::is_disconnected(&left.point))
    {
        Some(left) => Ok(fuse::detach(&left)?),
        None => Ok(()),
    }
}

/// Takes away the chosen mounts of `--ciphertext`, if their daemons have died.
pub(super) fn clear_ciphertext(is_chosen: impl Fn(&MountEntry) -> bool) -> Result<()> {
    let is_dead = |it: &&MountEntry| is_chosen(it) && fuse::is_disconnected(&it.point);
    mounts::ciphertext_mounts()?.iter().filter(is_dead).try_for_each(fuse::detach)
}

/// Unmounts, or gives the programs that keep the view busy, as far as this user can see them.
fn remove(view: &MountEntry) -> Result<Option<Vec<Program>>> {
    // A program that only passes through, as a file manager does, holds the view for an instant.
    for _ in 0..4 {
        if try_remove(view)? {
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    let inside = |other: &MountEntry| other.point != view.point && other.point.starts_with(&view.point);
    if let Some(inner) = mounts::all()?.into_iter().find(inside) {
        return Err(Diagnostic::new(
            format!("{} is in use: {} is mounted inside it", escape(&view.point), escape(inner.point)),
            "unmount that first",
        ));
    }
    Ok(Some(SearchArea::Device(mounts::device_of_files(view.device)).programs()))
}

/// Returns false if the view is in use. A container's daemon takes both of its mounts away itself.
fn try_remove(view: &MountEntry) -> Result<bool> {
    let Some(inner) = mounts::inner_of(view) else { return fuse::unmount(&view.point) };
    let Ok(daemon) = DaemonHandle::of_view(&view.point) else {
        return Ok(fuse::unmount(&view.point)? && fuse::unmount(&view.point)?);
    };
    // The kernel would not count those that use it through another mount.
    if !SearchArea::Device(inner.device).programs().is_empty() {
        return Ok(false);
    }
    match daemon.request(&Request::Unmount) {
        Err(Diagnostic { cause: Some(Cause::InUse), .. }) => Ok(false),
        unmounted => unmounted.map(|()| true),
    }
}

fn in_use(view: &MountEntry, programs: &[Program]) -> Diagnostic {
    let hint = if programs.is_empty() {
        "run the command as root to have the program named, or pass --force"
    } else {
        "close them or move them out of the view (a shell: `cd /`), then try again; or pass --force"
    };
    Diagnostic::new(format!("{} is in use by {}", escape(&view.point), programs::describe(programs)), hint)
}

/// Waits for the daemon to end. The kernel closes its FUSE connection only when the last copy of the mount has gone.
fn await_end(view: &MountEntry, watch: PendingReply, pid: Option<i32>) -> Result<()> {
    let is_copy = |other: &MountEntry| other.device == view.device && other.source == view.source;
    if let Some(copy) = mounts::views()?.into_iter().find(is_copy) {
        warn(
            format!("the same view is still mounted on {}", escape(copy.point)),
            "the daemon keeps the key until that is unmounted too",
        );
        return Ok(());
    }
    // Either the last sync is long, or a mount namespace that was made meanwhile has a copy, and
    // would keep the key in memory for as long as it lasts.
    if !os::is_ready_within(&watch, Some(EXIT_GRACE)) {
        if mounts::process_seeing(is_copy).is_some() {
            let programs = SearchArea::Device(view.device).programs();
            if !programs.is_empty() {
                let (view, programs) = (escape(&view.point), programs::describe(&programs));
                let pid = errors::pid_in_hint(pid);
                return Err(Diagnostic::new(
                    format!("{view} is gone here, but in use in another mount namespace by {programs}"),
                    format!("the daemon still holds the key: close them, then run `kill -INT {pid}`"),
                ));
            }
        }
        watch.interrupt();
    }
    watch.last_sync().map_err(|reason| errors::last_sync_failed(&view.source, &reason))
}
