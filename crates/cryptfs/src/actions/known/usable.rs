//! Brings a volume from whatever state it is in to a view that works.

use std::path::Path;

use cryptfs_volume::Location;

use crate::actions::mount::{self, MountRequest};
use crate::actions::status::ViewStatus;
use crate::actions::{unlock, unmount};
use crate::context::Context;
use crate::control::UnlockPurpose;
use crate::control::handle::DaemonHandle;
use crate::diagnostic::{Diagnostic, Result};
use crate::mount_options::Scope;
use crate::os::mounts;
use crate::output::escape;

/// What has to hold beyond the volume being open somewhere.
#[derive(Clone, Copy)]
pub(super) struct Demands {
    /// It is on the very view that the request names.
    pub this_view: bool,
    /// The request's secret has been tried, even if the volume was open.
    pub proven_secret: bool,
}

/// Mounts, unlocks, replaces a view that no longer works, or does nothing. Gives the end of a sentence that says which.
pub(super) fn make_usable(context: &Context, request: &MountRequest, demands: Demands) -> Result<String> {
    let (location, view) = (request.volume.location()?, mount::view_for(context, request)?);
    close_if_stopped(&location, &view)?;
    let is_usable = |it: &DaemonHandle| !it.volume.private && (!demands.this_view || it.view == view);
    let Some(daemon) = DaemonHandle::serving(&location)?.filter(is_usable) else {
        mount::mount(context, request)?;
        return Ok(format!("is open at {}", escape(view)));
    };
    let view = escape(&daemon.view);
    let mut lacking =
        request.options.safeguards().into_iter().filter(|it| !daemon.volume.safeguards.contains(it));
    let is_too_wide =
        request.scope == Scope::Session && !daemon.volume.session_scope && daemon.volume.logins.is_empty();
    if let Some(option) = lacking.next().or(is_too_wide.then(|| "--scope session".into())) {
        return Err(Diagnostic::new(
            format!("the volume is mounted on {view} already, without {option}"),
            "run `cryptfs close` on it first",
        ));
    }
    let is_shut_out = || daemon.volume.session_scope && daemon.view.read_dir().is_err();
    if !daemon.volume.needs_key() && !demands.proven_secret && !is_shut_out() {
        if request.idle.or(request.expire).is_some() && !has_timeout(&daemon.view) {
            context
                .console
                .note("it was mounted without a timeout, and gets that once it is closed and opened again");
        }
        return Ok(format!("is open already, at {view}"));
    }
    unlock::show_key(context, &daemon, &request.volume, UnlockPurpose::Caller, &mut None)?;
    Ok(format!("is open at {view}"))
}

fn has_timeout(view: &Path) -> bool {
    let status = mounts::view_at(view).ok().flatten().and_then(|it| ViewStatus::brief(it).status);
    status.is_some_and(|it| it.idle_seconds.or(it.seconds_left).is_some())
}

/// Unmounts a view that has stopped because its folder was replaced, as by a disk that was plugged in again.
fn close_if_stopped(location: &Location, view: &Path) -> Result<()> {
    let is_own = |it: &mounts::MountEntry| it.is_view_of(location.dir()) && mounts::is_own(it);
    let status = mounts::view_at(view)?.filter(is_own).and_then(|it| ViewStatus::brief(it).status);
    // While the folder is away, the view can still go on once it is back.
    if status.is_some_and(|it| it.has_lost_lower()) && crate::open::peek(location).is_ok() {
        // `unmount` leaves the working folder, against which the flags' paths are read.
        let folder = std::env::current_dir();
        unmount::unmount(view, false)?;
        let _ = folder.and_then(std::env::set_current_dir);
    }
    Ok(())
}
