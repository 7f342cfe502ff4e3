//! `cryptfs mount`: every check that needs no secret, then the key, then the daemon.

pub mod keyless;
mod launch;
mod options;
mod stale;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args};
use cryptfs_volume::{Format, Location, Naming, ReadKey};

pub(super) use self::launch::key_may_swap;
use self::launch::{admit, base_config, launch};
use self::options::{check_container, check_options, check_volume, final_options, warn_of_format};
use self::stale::{ClearedViews, StaleViews};
use super::{init, unmount};
use crate::access::Session;
use crate::actions::image::NewContainer;
use crate::actions::init::NewVolume;
use crate::checks::{self, Tolerance};
use crate::context::Context;
use crate::control::{RequestError, UnlockPurpose, errors};
use crate::daemon::{DaemonArgs, DaemonConfig};
use crate::diagnostic::{Cause, Diagnostic, Result, print_warning};
use crate::mount_options::{OptionList, Scope};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::os::mounts::{self, MountEntry};
use crate::os::process::{Process, own_pid};
use crate::os::{self, paths};
use crate::output::escape;
use crate::volume_lock::{LockId, VolumeLock};
use crate::{values, volume_list};

const TIMEOUTS: &str = "Locking by the clock";

/// Which volume to mount, and how. The defaults are those of `cryptfs mount`.
#[derive(Default, Args)]
#[command(group = ArgGroup::new("creation").multiple(true).requires("init")
    .args(["cipher", "name_limit", "kdf_cost", "allow_short_passphrase", "container"]))]
#[command(group = ArgGroup::new("timeout").multiple(true).args(["idle", "expire"]))]
pub struct MountRequest {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// The empty folder that will show the clear text, made if missing [default: the last one, else DIR itself]
    pub view: Option<PathBuf>,
    /// Create the volume first, if DIR is absent or empty
    #[arg(long, conflicts_with = "recovery_key")]
    pub init: bool,
    /// Who may use the view
    #[arg(long, default_value = "user")]
    pub scope: Scope,
    #[command(flatten)]
    pub options: OptionList,
    /// Show the encrypted files read-only at PATH too, for backups
    #[arg(long, value_name = "PATH")]
    pub ciphertext: Option<PathBuf>,
    /// Stay in the foreground and log to standard error
    #[arg(long)]
    pub foreground: bool,
    /// Mount even inside a synced folder, or over a folder that programs work in
    #[arg(long)]
    pub force: bool,
    /// Mount a container that another machine has left open, after a crash there or from a backup
    #[arg(long)]
    pub take_over: bool,
    /// Lock after this long without use and without an open file, such as 15m
    #[arg(long, help_heading = TIMEOUTS, value_name = "TIME", value_parser = values::duration)]
    pub idle: Option<Duration>,
    /// Lock this long after the key was last shown, such as 8h
    #[arg(long, help_heading = TIMEOUTS, value_name = "TIME", value_parser = values::duration)]
    pub expire: Option<Duration>,
    /// Run this shell command after a timeout, and unlock with the passphrase that it prints
    #[arg(long, help_heading = TIMEOUTS, value_name = "COMMAND", requires = "timeout")]
    pub on_timeout: Option<OsString>,
    #[command(flatten)]
    pub new: NewVolume,
    #[command(flatten)]
    pub container: NewContainer,
}

/// Mounts a volume on its view, or else where it was last time. Returns once the view works or, in the foreground, once
/// it has gone.
pub fn mount(context: &Context, request: &MountRequest) -> Result<()> {
    start(context, request, &view_for(context, request)?, UnlockPurpose::Caller, &mut None)
}

/// The resolved path on which `request` would be mounted.
pub(super) fn view_for(context: &Context, request: &MountRequest) -> Result<PathBuf> {
    request.view.as_deref().map_or_else(|| default_view(context, request), paths::resolve)
}

/// Starts a daemon on the resolved path `view`. If it fails after the key was derived, `unlocked` keeps that for a
/// second try.
pub(super) fn start(
    context: &Context,
    request: &MountRequest,
    view: &Path,
    purpose: UnlockPurpose,
    unlocked: &mut Option<ReadKey>,
) -> Result<()> {
    let is_private = matches!(purpose, UnlockPurpose::Run(_));
    let location = request.volume.location()?;
    let dir = location.dir();
    check_options(&request.options, is_private)?;
    let stale = StaleViews::find(&location, view)?;
    let beneath_stale = stale.open_location(&location)?;
    let context = &Context { trust: context.trust.keeping_out_of(view), ..context.clone() };
    let unlocker = existing_volume(context, request, &beneath_stale)?;
    let (format, naming) = unlocker
        .as_ref()
        .map_or((Format::Native, Some(Naming::Native)), |it| (it.volume.format(), it.volume.naming()));
    check_container(&beneath_stale, view, request, unlocker.is_none(), is_private)?;
    if let Some(header) = location.outside_header() {
        checks::header(header, dir, view)?;
    }
    let tolerance = if request.force { Tolerance::Forced } else { Tolerance::Strict };
    let ciphertext = request.ciphertext.as_deref().map(paths::resolve).transpose()?;
    // A stale daemon may still show the ciphertext there.
    if let Some(point) = ciphertext.as_ref().filter(|point| !stale.shows_ciphertext_at(point)) {
        unmount::clear_ciphertext(|mount| mount.point == *point)?;
        checks::ciphertext(dir, view, point)?;
    }
    // A private view needs no such check: neither a program in the folder nor a sync tool will see it.
    let check_view = || (!is_private).then(|| checks::view(&location, view, tolerance)).transpose();
    if stale.at(view).is_none() {
        check_view()?;
    }
    let is_transient = || Process::of(own_pid()).and_then(|own| Session::outlasting(&own)).is_none();
    if request.scope == Scope::Session && purpose == UnlockPurpose::Caller && is_transient() {
        return Err(errors::refused(view, RequestError::TransientSession));
    }
    if stale.is_empty()
        && let Ok(lower) = paths::open_folder(dir)
        && let Some(id) = LockId::of_header(&location, format, &request.volume.secrets)
    {
        VolumeLock::new(&lower, id).check_unserved(dir)?;
    }
    check_volume(&location, format, naming, &request.options)?;

    let read_key = match (&mut *unlocked, unlocker) {
        (Some(key), _) => key,
        (none, Some(unlocker)) => none.insert(unlocker.unlock()?),
        (none, None) => none.insert(init::create(
            context,
            &location,
            &request.new,
            request.container,
            &request.volume.secrets,
        )?),
    };
    let cleared = stale.clear(dir)?;
    read_key.reach_through(&location);
    let (format, name) = (read_key.key().format(), read_key.location().name());
    // Check again, since a prompt can stand open for hours.
    check_view()?.iter().flatten().for_each(print_warning);
    check_volume(&location, format, Some(read_key.key().naming()), &request.options)?;
    let options = final_options(&request.options, read_key.doubt(), dir)?;
    let (lower, key, volume_facts) = admit(context, read_key, &options)?;
    warn_of_format(read_key.key(), dir, &options);
    if !is_private {
        context.trust.note_view(&location, view);
    }
    let name = name.map(|name| name.as_str().into());
    let (volume_facts, ciphertext, logins) =
        (Some(volume_facts), ciphertext.map(Into::into), cleared.logins.clone());
    let config = DaemonConfig {
        volume_facts,
        name,
        ciphertext,
        logins,
        ..base_config(request, &location, format, purpose)
    };
    let args = DaemonArgs {
        dir: dir.to_owned(),
        view: view.to_owned(),
        options,
        foreground: request.foreground,
        console: context.console,
    };
    // Other programs do not see a private view, so dropping `cleared` here covers the folder with a dead view again.
    let cleared = (!is_private).then_some(cleared);
    // In the foreground this process becomes the daemon, which must hold only one copy of the key.
    *unlocked = None;
    launch(&args, config, lower, Some(key))?;
    cleared.into_iter().for_each(ClearedViews::keep);
    Ok(())
}

/// Reads the header, and asks for no secret yet. Gives `None` if the volume is to be created.
fn existing_volume<'a>(
    context: &'a Context,
    request: &'a MountRequest,
    location: &Location,
) -> Result<Option<Unlocker<'a>>> {
    match Unlocker::at(context, &request.volume, location) {
        // No file is at risk here, since creating refuses a folder that is not empty.
        Err(Diagnostic { cause: Some(Cause::NoVolume(_)), .. }) if request.init => Ok(None),
        Err(Diagnostic { cause: Some(Cause::HeaderMissing(_)), .. })
            if request.init && location.outside_header().is_some() =>
        {
            Ok(None)
        }
        unlocker => unlocker.and_then(|it| it.volume.check_usable().map(|()| Some(it))),
    }
}

/// The separate view that this user last gave the volume, or else its own folder. The path is resolved.
///
/// A forgotten argument must not cover a volume that has had a separate view, since a backup of its folder would then
/// copy clear text.
fn default_view(context: &Context, request: &MountRequest) -> Result<PathBuf> {
    let location = &request.volume.location()?;
    let is_new = request.init && open::peek(location).is_err();
    // The trust store may not know it: a login records no view, and a home folder that is the view hides the store.
    let last = || {
        context
            .trust
            .last_view(location)
            .or_else(|| volume_list::separate_view(location))
            .or_else(|| dead_view(location.dir()))
    };
    let Some(view) = (!is_new).then(last).flatten() else { return Ok(location.dir().to_owned()) };
    context.console.note(&format!("the view is {}, as it was last time", escape(&view)));
    paths::resolve(&view)
}

/// The newest separate view of the volume that this user has mounted, and whose daemon has died.
fn dead_view(dir: &Path) -> Option<PathBuf> {
    let is_it = |view: &MountEntry| {
        view.is_view_of(dir) && view.point != *dir && os::fuse::is_disconnected(&view.point)
    };
    mounts::own_views().ok()?.into_iter().rfind(is_it).map(|view| view.point)
}
