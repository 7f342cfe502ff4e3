//! `cryptfs mount`: every check that needs no secret, then the key, then the daemon.

mod admit;
pub mod keyless;
mod stale;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cryptfs_volume::gocryptfs::Doubt;
use cryptfs_volume::{Error as VolumeError, Format, Key, Location, Locked, Naming, Unlocked};
use rustix::fs::StatVfsMountFlags;

use self::admit::{Admitted, Mode};
use self::stale::Stale;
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
use crate::open::{self, Opened};
use crate::output::{self, escape};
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
    let view = if is_private { dir.clone() } else { choose_view(args, &location)? };
    check_options(&args.options, is_private)?;
    let stale = Stale::find(&location, &view)?;
    let reached = stale.reach(&location)?;
    let opening = Opening::choose(args, &reached).map_err(|error| reached.reword(error))?;
    if let Some(header) = &location.header {
        checks::header(header, dir, &view)?;
    }
    let insistence = if args.force { Insistence::Forced } else { Insistence::Plain };
    let check_places = || {
        if let Some(point) = args.ciphertext.as_deref().map(paths::resolve).transpose()? {
            unmount::clear_ciphertext(|mount| mount.point == point)?;
            checks::ciphertext(dir, &view, &point)?;
        }
        // Nobody else gets to see a private view, neither a program in the folder nor a sync tool.
        if is_private { Ok(()) } else { checks::view(dir, &view, insistence) }
    };
    let is_fleeting = || Process::of(own_pid()).and_then(|own| Session::outlasting(&own)).is_none();
    if args.scope == Scope::Session && purpose == Purpose::Caller && is_fleeting() {
        return Err(Error::Refused { view, refusal: Refusal::FleetingSession });
    }
    if stale.is_empty()
        && let Ok(lower) = paths::open_folder(dir)
        && let Some(mark) = header_mark(args, &location, opening.format())
    {
        Claim::new(&lower, mark).check_unserved(dir)?;
    }
    check_volume(&location, opening.format(), opening.naming(), &args.options)?;

    trust::keep_out_of(&view);
    let must_prove_key = !stale.is_empty() && matches!(opening, Opening::Unlock(_));
    let mut opening = Some(opening);
    let mut unlock = || {
        if let Some(opening) = opening.take().filter(|_| unlocked.is_none()) {
            *unlocked = Some(opening.unlock(&location, args).map_err(|error| reached.reword(error))?);
        }
        Ok::<_, Error>(())
    };
    if must_prove_key {
        unlock()?;
    }
    let cleared = stale.clear(dir)?;
    check_places()?;
    unlock()?;
    let Unlocked { key, doubt } = unlocked.as_ref().expect("it was just unlocked");

    // A prompt can stand open for hours.
    check_volume(&location, key.format(), Some(key.naming()), &args.options)?;
    let options = final_options(&args.options, *doubt, dir)?;
    let Admitted { lower, name, bearings } =
        admit::admit(&Reached::in_sight(&location), key, &args.volume, mode(&options))?;
    warn_of_format(key, dir, mode(&options));
    if !is_private {
        trust::note_view(&location, bearings.lineage, &view);
    }
    let name = name.map(|name| name.as_str().into());
    let terms = Terms { bearings: Some(bearings), name, ..terms(args, &location, key.format(), purpose)? };
    let plan = Plan { dir: dir.clone(), view: view.clone(), options, foreground: args.foreground };
    launch(&plan, terms, lower, unlocked.take().map(|unlocked| unlocked.key))?;
    cleared.keep();
    Ok(())
}

/// Leaving VIEW out must not cover a volume by a slip: a backup of its folder would then copy clear text.
fn choose_view(args: &Mount, location: &Location) -> Result<PathBuf> {
    if let Some(view) = &args.view {
        return paths::resolve(view);
    }
    let is_new = || args.init && Locked::open(location, false).is_err();
    let Some(view) = trust::last_view(location).filter(|_| !is_new()) else {
        return Ok(location.dir.clone());
    };
    output::note(&format!("the view is {}, as it was last time", escape(&view)));
    paths::resolve(&view)
}

/// As far as they are known without the key.
fn terms(args: &Mount, location: &Location, format: Format, purpose: Purpose) -> Result<Terms> {
    Ok(Terms {
        scope: args.scope,
        purpose,
        caller: own_pid(),
        idle: args.timeouts.idle,
        expire: args.timeouts.expire,
        on_timeout: args.timeouts.on_timeout.clone(),
        ciphertext: args.ciphertext.as_deref().map(paths::resolve).transpose()?.map(Into::into),
        header: location.header.as_deref().and_then(|it| std::path::absolute(it).ok()).map(Into::into),
        bearings: None,
        is_gocryptfs: format == Format::Gocryptfs,
        name: location.name.as_ref().map(|name| name.as_str().into()),
        header_mark: header_mark(args, location, format),
        private_device: None,
    })
}

/// A recovery key can be another key's than the header's.
fn header_mark(args: &Mount, location: &Location, format: Format) -> Option<Mark> {
    Mark::of_header(&location.header_path_in(format)).filter(|_| !args.volume.secrets.recovery_key)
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
            Self::Unlock(volume) => volume.unlock().map(|Opened { key, doubt, .. }| Unlocked { key, doubt }),
        }
    }
}
