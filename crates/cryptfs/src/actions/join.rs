//! A login or a `run` joins the daemon that serves its volume, and starts one only if there is none.

use std::path::Path;
use std::time::{Duration, Instant};

use cryptfs_volume::ReadKey;

use super::mount::{self, MountRequest};
use super::unlock;
use crate::context::Context;
use crate::control::handle::DaemonHandle;
use crate::control::{Request, UnlockPurpose};
use crate::diagnostic::{Cause, Diagnostic, Result, warn};
use crate::output::escape;

/// How long another daemon may take to start listening, or to end.
const RACE_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns once the volume is unlocked for `purpose`. A new daemon mounts on the resolved path `view`. The secret is
/// read once at most.
pub fn join_or_mount(
    context: &Context,
    request: &MountRequest,
    view: &Path,
    purpose: UnlockPurpose,
) -> Result<()> {
    let location = request.volume.location()?;
    let (mut unlocked, mut first_failure) = (None, None);
    loop {
        let result = match DaemonHandle::serving(&location)? {
            Some(daemon) => join(context, &daemon, request, view, purpose, &mut unlocked),
            None => mount::start(context, request, view, purpose, &mut unlocked),
        };
        let has_raced = matches!(
            result.as_ref().err().and_then(|error| error.cause.as_ref()),
            Some(Cause::AlreadyMounted(_) | Cause::MountedInOtherNamespace | Cause::DaemonGone)
        );
        if !has_raced || first_failure.get_or_insert_with(Instant::now).elapsed() > RACE_TIMEOUT {
            return result;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn join(
    context: &Context,
    daemon: &DaemonHandle,
    request: &MountRequest,
    view: &Path,
    purpose: UnlockPurpose,
    unlocked: &mut Option<ReadKey>,
) -> Result<()> {
    let location = request.volume.location()?;
    let dir = escape(location.dir());
    if let UnlockPurpose::Login(pid) = purpose {
        if daemon.volume.private {
            return Err(Diagnostic::new(
                format!("`cryptfs run` has the volume in {dir} to itself"),
                "wait until that command has ended",
            ));
        }
        daemon.request(&Request::Login(pid))?;
        if view != daemon.view {
            warn(
                format!(
                    "the volume is mounted on {}, so nothing can be saved in {}",
                    escape(&daemon.view),
                    escape(view)
                ),
                "use that view; or unmount it, and log in again",
            );
        }
        // Ask the daemon again, since the last logout may have locked it before this login was counted.
        let is_open = DaemonHandle::serving(&location)?.is_some_and(|daemon| !daemon.volume.needs_key());
        if is_open && !daemon.volume.session_scope {
            return Ok(());
        }
    } else if let Some(option) =
        request.options.safeguards().into_iter().find(|it| !daemon.volume.safeguards.contains(it))
    {
        return Err(Diagnostic::new(
            format!(
                "the volume in {dir} is mounted without {option} already, and its options hold for this command too"
            ),
            "leave the option out, or wait until the volume is unmounted",
        ));
    }
    unlock::show_key(context, daemon, &request.volume, purpose, unlocked)
}
