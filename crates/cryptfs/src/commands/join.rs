//! A login or a `run` joins the daemon that serves its volume, and starts one only if there is none.

use std::time::{Duration, Instant};

use cryptfs_volume::{Location, Unlocked};

use super::{mount, unlock};
use crate::args::Mount;
use crate::control::reach::Found;
use crate::control::{Purpose, Request};
use crate::error::{Error, Result};
use crate::system::paths;
use crate::warning::Warning;

/// How long another daemon may take to start listening, or to end.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns once the volume is unlocked for `purpose`. The secret is read once at most.
pub fn join_or_mount(args: &Mount, purpose: Purpose) -> Result<()> {
    let location = args.volume.location()?;
    let (mut unlocked, mut first_failure) = (None, None);
    loop {
        let result = match Found::serving(&location)? {
            Some(found) => join(&found, args, &location, purpose, &mut unlocked),
            None => mount::start(args, purpose, &mut unlocked),
        };
        let has_raced = matches!(
            result,
            Err(Error::AlreadyMounted { .. } | Error::MountedInOtherNamespace { .. } | Error::DaemonGone(_))
        );
        if !has_raced || first_failure.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return result;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn join(
    found: &Found,
    args: &Mount,
    location: &Location,
    purpose: Purpose,
    unlocked: &mut Option<Unlocked>,
) -> Result<()> {
    if let Purpose::Login(pid) = purpose {
        if found.volume.private {
            return Err(Error::HeldByRun(location.dir.clone()));
        }
        found.order(&Request::Login(pid))?;
        let listed = args.view.as_deref().map_or_else(|| Ok(location.dir.clone()), paths::resolve)?;
        if listed != found.view {
            Warning::MountedElsewhere { listed: &listed, view: &found.view }.show();
        }
        // Asked anew: the last logout may have come in between.
        let is_open = Found::serving(location)?.is_some_and(|found| !found.volume.needs_key());
        if is_open && !found.volume.session_scope {
            return Ok(());
        }
    } else if let Some(option) =
        args.options.safeguards().into_iter().find(|it| !found.volume.safeguards.contains(it))
    {
        return Err(Error::JoinedWithout { dir: location.dir.clone(), option });
    }
    unlock::show_key(found, &args.volume, purpose, unlocked)
}
