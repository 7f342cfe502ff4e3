//! `cryptfs mount`: every check that needs no secret, then the key, then the daemon.

mod admit;
mod default_view;
pub mod keyless;
mod stale;

use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_volume::gocryptfs::Doubt;
use cryptfs_volume::{Error as VolumeError, Format, Key, Location, Naming, Unlocked};
use rustix::fs::StatVfsMountFlags;

use self::admit::{Admitted, Mode};
use self::stale::{Cleared, Stale};
use super::{init, join, unmount};
use crate::access::Session;
use crate::args::options::{Options, Word};
use crate::args::{Mount, Scope};
use crate::checks::{self, Insistence};
use crate::claim::{Claim, Mark};
use crate::control::client::Daemon;
use crate::control::reach::Reached;
use crate::control::{Purpose, Refusal};
use crate::daemon::launch::{self, Starting};
use crate::daemon::{Plan, Terms};
use crate::error::{Context, Error, Result};
use crate::open;
use crate::system::mounts::MountEntry;
use crate::system::process::{Process, own_pid};
use crate::system::{self, fuse, mounts, namespace, paths};
use crate::trust;
use crate::warning::Warning;

/// How the key will be had.
enum Opening<'a> {
    Create,
    Unlock(Box<open::Opening<'a>>),
}

/// Mounts a volume. Returns once the view works or, in the foreground, once it has gone.
pub fn run(args: &Mount) -> Result<()> {
    match args.login {
        Some(pid) if args.keyless => keyless::mount_for_login(args, pid),
        Some(pid) => join::join_or_mount(args, Purpose::Login(pid)),
        None => start(args, Purpose::Caller, &mut None),
    }
}

/// Starts a daemon. After a failure `unlocked` has the key if it got that far, and serves a second try.
pub(super) fn start(args: &Mount, purpose: Purpose, unlocked: &mut Option<Unlocked>) -> Result<()> {
    let is_private = matches!(purpose, Purpose::Run(_));
    let location = args.volume.location()?;
    let dir = &location.dir;
    let view = if is_private { dir.clone() } else { default_view::choose(args, &location)? };
    check_options(&args.options, is_private)?;
    let stale = Stale::find(&location, &view)?;
    let reached = stale.reach(&location)?;
    let opening = Opening::choose(args, &reached).map_err(|error| reached.reword(error))?;
    if let Some(header) = &location.header {
        checks::header(header, dir, &view)?;
    }
    let insistence = if args.force { Insistence::Forced } else { Insistence::Plain };
    let ciphertext = args.ciphertext.as_deref().map(paths::resolve).transpose()?;
    // A stale daemon may still show the ciphertext there.
    if let Some(point) = ciphertext.as_ref().filter(|point| !stale.shows_ciphertext_at(point)) {
        unmount::clear_ciphertext(|mount| mount.point == *point)?;
        checks::ciphertext(dir, &view, point)?;
    }
    // Nobody else gets to see a private view, neither a program in the folder nor a sync tool.
    let check_view = || (!is_private).then(|| checks::view(&location, &view, insistence)).transpose();
    if stale.at(&view).is_none() {
        check_view()?;
    }
    let is_fleeting = || Process::of(own_pid()).and_then(|own| Session::outlasting(&own)).is_none();
    if args.scope == Scope::Session && purpose == Purpose::Caller && is_fleeting() {
        return Err(Error::Refused { view, refusal: Refusal::FleetingSession });
    }
    if stale.is_empty()
        && let Ok(lower) = paths::open_folder(dir)
        && let Some(mark) = Mark::of_header(&location, opening.format(), &args.volume.secrets)
    {
        Claim::new(&lower, mark).check_unserved(dir)?;
    }
    check_volume(&location, opening.format(), opening.naming(), &args.options)?;

    trust::keep_out_of(&view);
    let Unlocked { key, doubt } = match unlocked {
        Some(unlocked) => unlocked,
        None => unlocked.insert(opening.unlock(&location, args).map_err(|error| reached.reword(error))?),
    };
    let cleared = stale.clear(dir)?;
    // A prompt can stand open for hours.
    check_view()?.inspect(|left| left.show(&view));
    check_volume(&location, key.format(), Some(key.naming()), &args.options)?;
    let options = final_options(&args.options, *doubt, dir)?;
    let Admitted { lower, name, bearings } =
        admit::admit(&Reached::in_sight(&location), key, &args.volume, mode(&options))?;
    warn_of_format(key, dir, mode(&options));
    if !is_private {
        trust::note_view(&location, &view);
    }
    let name = name.map(|name| name.as_str().into());
    let (bearings, ciphertext, logins) = (Some(bearings), ciphertext.map(Into::into), cleared.logins.clone());
    let terms = Terms { bearings, name, ciphertext, logins, ..terms(args, &location, key.format(), purpose) };
    let plan = Plan { dir: dir.clone(), view: view.clone(), options, foreground: args.foreground };
    // A private view takes the place of none for other programs, so they get a dead cover back.
    let cleared = (!is_private).then_some(cleared);
    launch(&plan, terms, lower, unlocked.take().map(|unlocked| unlocked.key))?;
    cleared.into_iter().for_each(Cleared::keep);
    Ok(())
}

/// As far as the arguments give them.
fn terms(args: &Mount, location: &Location, format: Format, purpose: Purpose) -> Terms {
    Terms {
        scope: args.scope,
        purpose,
        caller: own_pid(),
        idle: args.timeouts.idle,
        expire: args.timeouts.expire,
        on_timeout: args.timeouts.on_timeout.clone(),
        ciphertext: None,
        logins: Vec::new(),
        header: location.header.as_deref().and_then(|it| std::path::absolute(it).ok()).map(Into::into),
        bearings: None,
        is_gocryptfs: format == Format::Gocryptfs,
        name: location.name.as_ref().map(|name| name.as_str().into()),
        header_mark: Mark::of_header(location, format, &args.volume.secrets),
        private_device: None,
    }
}

fn mode(options: &Options) -> Mode {
    Mode { read_only: options.settings().read_only, strict: options.is_strict() }
}

/// Without a `key` the view starts locked.
fn launch(plan: &Plan, mut terms: Terms, lower: OwnedFd, key: Option<Key>) -> Result<()> {
    match &terms.ciphertext {
        Some(point) if !fuse::may_allow_others() => Warning::CiphertextShutToRoot(point.as_ref()).show(),
        None if plan.view == plan.dir && terms.purpose == Purpose::Caller && key.is_some() => {
            Warning::CoverHidesCiphertext(&plan.dir).show();
        }
        _ => {}
    }
    if !cryptfs_volume::keys_are_locked() {
        Warning::KeyMaySwap.show();
    }
    let key = match key {
        Some(key) if plan.foreground => return launch::become_daemon(plan, lower, &terms, key),
        key => key,
    };
    let daemon = Starting::spawn(plan, lower)?;
    let mut descriptors = Vec::new();
    if let Purpose::Run(_) = terms.purpose {
        namespace::enter_new().map_err(Error::NoNamespace)?;
        // The daemon stays outside the user namespace, where it can still tell other users from each other.
        descriptors.push(
            wrapfs::internal::mount_directly(&plan.dir, &plan.settings()).context("mount on", &plan.dir)?,
        );
        descriptors.extend(namespace::own().map_err(Error::NoNamespace)?);
        terms.private_device = Some(mounts::named_view(plan.dir.clone())?.device);
    }
    let started = daemon.finish(&terms, key.as_ref(), &descriptors).map(|is_write_protected| {
        if !is_write_protected && plan.view != plan.dir && !terms.is_gocryptfs {
            Warning::BareFolderWritable(&plan.view).show();
        }
    });
    match terms.private_device {
        Some(_) => {
            started.and_then(|()| wrapfs::internal::call_roll(&plan.dir).context("mount on", &plan.dir))
        }
        None => started.inspect_err(|_| _ = clear_remains(plan)),
    }
}

/// Takes away what a daemon has mounted that was killed while it started, or could start no `fusermount3`.
fn clear_remains(plan: &Plan) -> Result<()> {
    let is_ours = |view: &MountEntry| view.is_view_of(&plan.dir) && matches!(Daemon::of(view), Daemon::Dead);
    mounts::view_at(&plan.view)?.filter(is_ours).as_ref().map(fuse::detach).transpose()?;
    unmount::clear_ciphertext(|mount| mount.source == plan.dir)
}

fn check_options(options: &Options, is_private: bool) -> Result<()> {
    let settings = options.settings();
    // `fusermount3` would drop these and mount all the same.
    if !system::is_root() && (settings.suid || settings.dev) {
        return Err(Error::OptionNeedsRoot(if settings.suid { "suid" } else { "dev" }));
    }
    if is_private { fuse::check_device() } else { fuse::check_available(settings.allow_other) }
}

/// Refuses a way of mounting that the volume's format or its names rule out.
fn check_volume(
    location: &Location,
    format: Format,
    naming: Option<Naming>,
    options: &Options,
) -> Result<()> {
    admit::check_format(format, &location.dir, mode(options))?;
    match naming.filter(|_| !mode(options).read_only) {
        Some(naming) => checks::config_hidden(&location.header_path_in(format), &location.dir, naming),
        None => Ok(()),
    }
}

/// Makes the view read-only where writing is impossible or unsafe.
fn final_options(asked: &Options, doubt: Option<Doubt>, dir: &Path) -> Result<Options> {
    let mut options = asked.clone();
    let storage = rustix::fs::statvfs(dir).map_err(Into::into).context("examine", dir)?;
    let on_storage =
        storage.f_flag.contains(StatVfsMountFlags::RDONLY).then_some(Warning::ReadOnlyStorage(dir));
    let reason = on_storage.or(doubt.map(|doubt| Warning::ReadOnlyInDoubt { dir, doubt }));
    if let Some(reason) = reason.filter(|_| !mode(asked).read_only) {
        reason.show();
        options.words.push(Word::Ro);
    }
    Ok(options)
}

fn warn_of_format(key: &Key, dir: &Path, mode: Mode) {
    if key.format() == Format::Gocryptfs && !mode.read_only {
        Warning::NoCrashPromise { dir, naming: key.naming() }.show();
    }
}

impl<'a> Opening<'a> {
    fn choose(args: &'a Mount, reached: &Reached) -> Result<Self> {
        match open::Opening::through(&args.volume, reached) {
            Ok(volume) => {
                volume.locked.check_usable()?;
                Ok(Self::Unlock(volume.into()))
            }
            // Creating refuses a folder that is not empty.
            Err(Error::Volume(VolumeError::NoVolume { .. })) if args.init => Ok(Self::Create),
            Err(Error::Volume(VolumeError::HeaderMissing { .. }))
                if args.init && args.volume.header.is_some() =>
            {
                Ok(Self::Create)
            }
            Err(error) => Err(error),
        }
    }

    fn format(&self) -> Format {
        match self {
            Self::Create => Format::Native,
            Self::Unlock(volume) => volume.locked.format(),
        }
    }

    fn naming(&self) -> Option<Naming> {
        match self {
            Self::Create => Some(Naming::Native),
            Self::Unlock(volume) => volume.locked.naming(),
        }
    }

    fn unlock(self, location: &Location, args: &Mount) -> Result<Unlocked> {
        match self {
            Self::Create => {
                let key = init::create(location, &args.new, &args.volume.secrets)?;
                Ok(Unlocked { key: Key::Native(key), doubt: None })
            }
            Self::Unlock(volume) => volume.unlock().map(Unlocked::from),
        }
    }
}
