//! A view that is mounted before anyone has shown the key, so that a login never works in the bare folder.

use std::path::Path;

use cryptfs_volume::{Error as VolumeError, Format, Location, Locked, Unlocked};

use super::admit::{self, Mode};
use super::stale::Stale;
use super::{check_options, check_volume, final_options, launch, terms};
use crate::args::options::Word;
use crate::args::{Mount, VolumeArgs};
use crate::checks::{self, Insistence};
use crate::control::reach::{Found, Reached};
use crate::control::{Purpose, Request};
use crate::daemon::{Plan, Terms};
use crate::error::{Context, Error, Result, failure};
use crate::open::Opening;
use crate::output::escape;
use crate::system::bare::BareFolder;
use crate::system::paths::{self, TrialFolders};
use crate::system::{self, mounts};
use crate::words::gocryptfs;

/// Sees to it that the login `pid` finds a view, and counts it in one that is locked or that other logins use.
pub fn mount_for_login(args: &Mount, pid: i32) -> Result<()> {
    let location = args.volume.location()?;
    let view = args.view.as_deref().map_or_else(|| Ok(location.dir.clone()), paths::resolve)?;
    let is_usable = |it: &Found| {
        Path::new(&it.volume.dir) == location.dir && it.owner == system::own_user() && !it.volume.spent
    };
    let found = match Found::of_view(&view).ok().filter(is_usable) {
        Some(found) => found,
        None => {
            start(args, &location, &view).inspect_err(|_| protect_if_empty(&location, &view))?;
            Found::of_view(&view)?
        }
    };
    // A passing cron job must not lock a view that only a person has unlocked.
    if found.volume.needs_key() || !found.volume.logins.is_empty() {
        found.order(&Request::Login(pid))
    } else {
        Ok(())
    }
}

fn start(args: &Mount, location: &Location, view: &Path) -> Result<()> {
    check_options(&args.options, false)?;
    let stale = Stale::find(location, view)?;
    let cleared = stale.clear(&location.dir)?;
    let locked = match Locked::open(location, false) {
        Ok(locked) => Some(locked),
        Err(error @ VolumeError::NoVolume { .. }) => return Err(error.into()),
        // A volume that cannot be opened now is no place for clear files either.
        Err(_) => None,
    };
    let format = locked.as_ref().map_or(Format::Native, Locked::format);
    checks::view(location, view, Insistence::Login)?.show(view);
    check_volume(location, format, locked.as_ref().and_then(Locked::naming), &args.options)?;
    let lower = paths::open_folder(&location.dir).context("open", &location.dir)?;
    let options = final_options(&args.options, None, &location.dir)?;
    let plan = Plan { dir: location.dir.clone(), view: view.to_owned(), options, foreground: false };
    let terms = Terms { logins: cleared.logins.clone(), ..terms(args, location, format, Purpose::Caller) };
    launch(&plan, terms, lower, None)?;
    cleared.keep();
    Ok(())
}

/// Where no view can be had, as when the storage is away, a folder of its own can still refuse saves.
fn protect_if_empty(location: &Location, view: &Path) {
    let is_free = *view != location.dir
        && mounts::all().is_ok_and(|all| all.iter().all(|mount| mount.point != view))
        && !Locked::open(location, false).is_ok_and(|it| it.format() == Format::Gocryptfs)
        && checks::separate_view(&location.dir, view).and_then(|()| checks::is_empty(view)).unwrap_or(false);
    if is_free && let Ok(mut made) = TrialFolders::make(view) {
        made.keep();
        let _ = BareFolder::open(view).map(BareFolder::write_protect);
    }
}

/// Asks for the secret of a volume whose daemon is keyless. That takes any key, so this is as wary as `mount` is.
pub fn first_key(reached: &Reached, args: &VolumeArgs) -> Result<Unlocked> {
    let opened = Opening::through(args, reached).and_then(|opening| opening.unlock());
    opened.map(Unlocked::from).map_err(|error| reached.reword(error))
}

/// Shows that daemon the key that [`first_key`] has given.
pub fn unlock(
    found: &Found,
    reached: &Reached,
    args: &VolumeArgs,
    purpose: Purpose,
    unlocked: &Unlocked,
) -> Result<()> {
    let (key, dir) = (&unlocked.key, &reached.shown);
    let mode = Mode { read_only: found.volume.has(Word::Ro), strict: found.volume.has(Word::Strict) };
    if let Some(doubt) = unlocked.doubt.filter(|_| !mode.read_only) {
        return Err(failure(
            format!("cannot write to the volume in {}: {}", escape(dir), gocryptfs::describe_doubt(doubt)),
            format!("`cryptfs mount` gives a read-only view; {}", gocryptfs::advise_doubt(doubt)),
        ));
    }
    admit::check_format(key.format(), dir, mode)?;
    super::warn_of_format(key, dir, mode);
    // The daemon takes the claim for itself, once this process has let go of it.
    match admit::admit(reached, key, args, mode).map(|admitted| admitted.bearings) {
        // Another login has been first.
        Err(Error::AlreadyMounted { view, .. }) if view == found.view => found.unlock(purpose, key),
        bearings => found.unlock_first(purpose, key, bearings?),
    }
}
