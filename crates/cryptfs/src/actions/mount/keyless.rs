//! Mounts a view locked before anyone has shown the key, so that a login never works in the folder under it.

use std::path::Path;

use cryptfs_volume::{Format, Location, LockedVolume, ReadKey};

use super::MountRequest;
use super::launch::{admit, base_config, launch};
use super::options::{
    check_container, check_format, check_options, check_volume, final_options, warn_of_format,
};
use super::stale::StaleViews;
use crate::checks::{self, Tolerance};
use crate::context::Context;
use crate::control::handle::DaemonHandle;
use crate::control::{Request, UnlockPurpose};
use crate::daemon::{DaemonArgs, DaemonConfig};
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result, print_warning};
use crate::mount_options::{MountOption, OptionList};
use crate::open;
use crate::os::mount_point::MountPointDir;
use crate::os::{self, mounts, paths};
use crate::output::{Console, escape};

/// Makes sure that the login `pid` finds a view at the resolved path `view`, and reads no secret. The daemon counts the
/// login if the view is locked, or if other logins use it.
pub fn mount_for_login(console: Console, request: &MountRequest, view: &Path, pid: i32) -> Result<()> {
    let location = request.volume.location()?;
    let is_usable = |it: &DaemonHandle| {
        Path::new(&it.volume.dir) == location.dir() && it.owner == os::own_user() && !it.volume.obsolete
    };
    let daemon = match DaemonHandle::of_view(view).ok().filter(is_usable) {
        Some(daemon) => daemon,
        None => {
            start(console, request, &location, view).inspect_err(|_| protect_if_empty(&location, view))?;
            DaemonHandle::of_view(view)?
        }
    };
    // If a person has unlocked the view by hand, the logout of a passing cron job must not lock it.
    if daemon.volume.needs_key() || !daemon.volume.logins.is_empty() {
        daemon.request(&Request::Login(pid))
    } else {
        Ok(())
    }
}

fn start(console: Console, request: &MountRequest, location: &Location, view: &Path) -> Result<()> {
    check_options(&request.options, false)?;
    let stale = StaleViews::find(location, view)?;
    let cleared = stale.clear(location.dir())?;
    let locked = match open::peek(location) {
        Ok(locked) => Some(locked),
        Err(error) if matches!(error.cause, Some(Cause::NoVolume(_))) => return Err(error),
        // Mount the view all the same: a volume whose header cannot be read must not receive clear files either.
        Err(_) => None,
    };
    let format = locked.as_ref().map_or(Format::Native, LockedVolume::format);
    checks::view(location, view, Tolerance::Login)?.iter().for_each(print_warning);
    check_volume(location, format, locked.as_ref().and_then(LockedVolume::naming), &request.options)?;
    check_container(location, view, request, false, false)?;
    let lower = paths::open_folder(location.dir()).or_cannot("open", location.dir())?;
    let options = final_options(&request.options, None, location.dir())?;
    let args = DaemonArgs {
        dir: location.dir().to_owned(),
        view: view.to_owned(),
        options,
        foreground: false,
        console,
    };
    let config = DaemonConfig {
        logins: cleared.logins.clone(),
        ..base_config(request, location, format, UnlockPurpose::Caller)
    };
    launch(&args, config, lower, None)?;
    cleared.keep();
    Ok(())
}

/// Write-protects a separate, empty `view` that could not be mounted, as when the storage is away, so that saves fail.
fn protect_if_empty(location: &Location, view: &Path) {
    let is_free = view != location.dir()
        && mounts::all().is_ok_and(|all| all.iter().all(|mount| mount.point != view))
        && !open::peek(location).is_ok_and(|it| it.format() == Format::Gocryptfs)
        && checks::separate_view(location.dir(), view).and_then(|()| checks::is_empty(view)).unwrap_or(false);
    if is_free && let Ok(mut made) = paths::create_dirs(view) {
        made.keep();
        let _ = MountPointDir::open(view).map(MountPointDir::write_protect);
    }
}

/// Gives a keyless daemon its first key, after the checks that a mount makes.
pub fn unlock(
    context: &Context,
    daemon: &DaemonHandle,
    purpose: UnlockPurpose,
    unlocked: &ReadKey,
) -> Result<()> {
    let (key, dir) = (unlocked.key(), unlocked.location().dir());
    // Only these two options decide what is checked and mended.
    let is_set = |option: &MountOption| daemon.volume.safeguards.contains(&option.name());
    let given = [MountOption::Ro, MountOption::Strict].into_iter().filter(is_set).collect();
    let options = &OptionList { given };
    if let Some(doubt) = unlocked.doubt().filter(|_| !options.settings().read_only) {
        return Err(Diagnostic::new(
            format!("cannot write to the volume in {}: {doubt}", escape(dir)),
            format!("`cryptfs mount` gives a read-only view; {}", doubt.hint),
        ));
    }
    check_format(key.format(), dir, options)?;
    warn_of_format(key, dir, options);
    // The daemon takes the volume lock for itself, once this process has let go of it.
    match admit(context, unlocked, options).map(|(_, _, volume_facts)| volume_facts) {
        // Another login has given this daemon the key meanwhile.
        Err(error) if matches!(&error.cause, Some(Cause::AlreadyMounted(view)) if *view == daemon.view) => {
            daemon.unlock(purpose, key)
        }
        volume_facts => daemon.unlock_first(purpose, key, volume_facts?),
    }
}
