//! `cryptfs mount`: every check that needs no secret, then the key, then the daemon.

mod admit;
mod default_view;
mod key_source;
pub mod keyless;
mod launch;
mod options;
mod stale;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cryptfs_volume::ReadKey;

use self::admit::AdmittedVolume;
use self::key_source::KeySource;
pub(super) use self::launch::key_may_swap;
use self::launch::{launch, terms};
use self::options::{WriteMode, check_options, check_volume, final_options, warn_of_format};
use self::stale::{ClearedViews, StaleViews};
use super::init::NewVolume;
use super::unmount;
use crate::access::Session;
use crate::checks::{self, Insistence};
use crate::claim::{Claim, Mark};
use crate::context::Context;
use crate::control::{Purpose, Refusal, errors};
use crate::daemon::{Plan, Terms};
use crate::diagnostic::Result;
use crate::mount_options::{OptionList, Scope};
use crate::open::VolumeSpec;
use crate::os::paths;
use crate::os::process::{Process, own_pid};

/// Which volume to mount, and how. The defaults are those of `cryptfs mount`.
#[derive(Default)]
pub struct MountRequest {
    pub volume: VolumeSpec,
    /// If set, the volume is created first where there is none.
    pub init: Option<NewVolume>,
    pub scope: Scope,
    pub options: OptionList,
    /// Where the stored files are to show too, read-only.
    pub ciphertext: Option<PathBuf>,
    pub foreground: bool,
    /// Whether to mount even inside a synced folder, or over a folder that programs work in.
    pub force: bool,
    /// The view locks after this long without use.
    pub idle: Option<Duration>,
    /// The view locks this long after the key was last shown.
    pub expire: Option<Duration>,
    /// The shell command that prints the passphrase after either.
    pub on_timeout: Option<OsString>,
}

/// Mounts a volume on `view`, or else where it was last time. Returns once the view works or, in the foreground, once
/// it has gone.
pub fn mount(context: &Context, request: &MountRequest, view: Option<&Path>) -> Result<()> {
    let view = match view {
        Some(view) => paths::resolve(view)?,
        None => default_view::choose(context, request)?,
    };
    start(context, request, &view, Purpose::Caller, &mut None)
}

/// Starts a daemon on the resolved path `view`. If it fails after the key was derived, `unlocked` keeps that for a
/// second try.
pub(super) fn start(
    context: &Context,
    request: &MountRequest,
    view: &Path,
    purpose: Purpose,
    unlocked: &mut Option<ReadKey>,
) -> Result<()> {
    let is_private = matches!(purpose, Purpose::Run(_));
    let location = request.volume.location()?;
    let dir = location.dir();
    check_options(&request.options, is_private)?;
    let stale = StaleViews::find(&location, view)?;
    let beneath_stale = stale.reach(&location)?;
    let context = &context.before_mount_on(view);
    let source = KeySource::choose(context, request, &beneath_stale)?;
    if let Some(header) = location.outside_header() {
        checks::header(header, dir, view)?;
    }
    let insistence = if request.force { Insistence::Forced } else { Insistence::Plain };
    let ciphertext = request.ciphertext.as_deref().map(paths::resolve).transpose()?;
    // A stale daemon may still show the ciphertext there.
    if let Some(point) = ciphertext.as_ref().filter(|point| !stale.shows_ciphertext_at(point)) {
        unmount::clear_ciphertext(|mount| mount.point == *point)?;
        checks::ciphertext(dir, view, point)?;
    }
    // A private view needs no such check: neither a program in the folder nor a sync tool will see it.
    let check_view = || (!is_private).then(|| checks::view(&location, view, insistence)).transpose();
    if stale.at(view).is_none() {
        check_view()?;
    }
    let is_fleeting = || Process::of(own_pid()).and_then(|own| Session::outlasting(&own)).is_none();
    if request.scope == Scope::Session && purpose == Purpose::Caller && is_fleeting() {
        return Err(errors::refused(view, Refusal::FleetingSession));
    }
    if stale.is_empty()
        && let Ok(lower) = paths::open_folder(dir)
        && let Some(mark) = Mark::of_header(&location, source.format(), &request.volume.secrets)
    {
        Claim::new(&lower, mark).check_unserved(dir)?;
    }
    check_volume(&location, source.format(), source.naming(), &request.options)?;

    let read_key = match unlocked {
        Some(key) => key,
        None => unlocked.insert(source.unlock(context, &location, &request.volume)?),
    };
    let cleared = stale.clear(dir)?;
    read_key.reach_through(&location);
    let (format, name) = (read_key.key().format(), read_key.location().name());
    // Check again, since a prompt can stand open for hours.
    check_view()?.inspect(|left| left.show(view));
    check_volume(&location, format, Some(read_key.key().naming()), &request.options)?;
    let options = final_options(&request.options, read_key.doubt(), dir)?;
    let AdmittedVolume { lower, key, bearings } = admit::admit(context, read_key, WriteMode::of(&options))?;
    warn_of_format(read_key.key(), dir, WriteMode::of(&options));
    if !is_private {
        // A recovery key without `--name` can have turned out to be a further key's.
        context.trust.note_view(&location, view, bearings.lineage.filter(|_| name == location.name()));
    }
    let name = name.map(|name| name.as_str().into());
    let (bearings, ciphertext, logins) = (Some(bearings), ciphertext.map(Into::into), cleared.logins.clone());
    let terms = Terms { bearings, name, ciphertext, logins, ..terms(request, &location, format, purpose) };
    let plan = Plan {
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
    launch(&plan, terms, lower, Some(key))?;
    cleared.into_iter().for_each(ClearedViews::keep);
    Ok(())
}
