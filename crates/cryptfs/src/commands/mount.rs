//! `cryptfs mount`: every check that needs no secret, then the key, then the daemon.

use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_volume::{
    Error as VolumeError, Format, Key, KeyName, Landmarks, Location, Naming, Unlocked, Volume, neighbour_with,
};
use rustix::fs::StatVfsMountFlags;

use super::{init, join, unmount};
use crate::access::Session;
use crate::args::options::{Options, Word};
use crate::args::{Mount, Scope};
use crate::checks;
use crate::claim::{Claim, Mark};
use crate::control::client::Daemon;
use crate::control::reach::Found;
use crate::control::{Purpose, Refusal};
use crate::daemon::launch::{self, Starting};
use crate::daemon::{Plan, Terms};
use crate::error::{Context, Error, Result};
use crate::open::{self, Opened};
use crate::system::mounts::MountEntry;
use crate::system::process::{Process, own_pid};
use crate::system::{self, fuse, mounts, namespace, paths};
use crate::warning::Warning;
use crate::{crash, trust};

/// How the key will be had.
enum Opening<'a> {
    Create,
    Unlock(Box<open::Opening<'a>>),
}

/// Mounts a volume. Returns once the view works or, in the foreground, once it has gone.
pub fn run(args: &Mount) -> Result<()> {
    match args.login {
        Some(pid) => join::join_or_mount(args, Purpose::Login(pid)),
        None => start(args, Purpose::Caller, &mut None),
    }
}

/// Starts a daemon. After a failure `unlocked` has the key if it got that far, and serves a second try.
pub(super) fn start(args: &Mount, purpose: Purpose, unlocked: &mut Option<Unlocked>) -> Result<()> {
    let is_private = matches!(purpose, Purpose::Run(_));
    let location = args.volume.location()?;
    let dir = &location.dir;
    let view = args.view.as_deref().map_or_else(|| Ok(dir.clone()), paths::resolve)?;
    let ciphertext = args.ciphertext.as_deref().map(paths::resolve).transpose()?;
    check_options(&args.options, is_private)?;
    check_unmounted(&location, &view)?;
    let opening = Opening::choose(args, &location)?;
    if let Some(header) = &location.header {
        checks::header(header, dir, &view)?;
    }
    if let Some(point) = &ciphertext {
        unmount::clear_ciphertext(|mount| mount.point == *point)?;
        checks::ciphertext(dir, &view, point)?;
    }
    // Nobody else gets to see a private view, neither a program in the folder nor a sync tool.
    if !is_private {
        checks::view(dir, &view, args.force)?;
    }
    let is_fleeting = || Process::of(own_pid()).and_then(|own| Session::outlasting(&own)).is_none();
    if args.scope == Scope::Session && purpose == Purpose::Caller && is_fleeting() {
        return Err(Error::Refused { view, refusal: Refusal::FleetingSession });
    }
    let header = location.header_path_in(opening.format());
    // A recovery key can be another key's than the header's.
    let header_mark = || Mark::of_header(&header).filter(|_| !args.volume.secrets.recovery_key);
    if let Ok(lower) = paths::open_folder(dir)
        && let Some(mark) = header_mark()
    {
        Claim::new(&lower, mark).check_unserved(dir)?;
    }
    check_format(opening.format(), dir, &args.options)?;
    let check_config = |naming| match naming {
        Some(naming) if !args.options.settings().read_only => checks::config_hidden(&header, dir, naming),
        _ => Ok(()),
    };
    check_config(opening.naming())?;

    trust::keep_out_of(&view);
    let opened = match unlocked {
        Some(opened) => opened,
        None => unlocked.insert(opening.unlock(&location, args)?),
    };
    let key = &opened.key;
    // A prompt can stand open for hours.
    check_format(key.format(), dir, &args.options)?;
    check_config(Some(key.naming()))?;
    let lower = paths::open_folder(dir).context("open", dir)?;
    Claim::new(&lower, Mark::of_key(key)).take(dir)?;
    open::confirm(&location, key, &args.volume)?;
    let Landmarks { header_entries, retired_roots, .. } = checks::clear_files::warn_of_strays(&location, key);
    let options = final_options(&args.options, opened, &lower, dir)?;

    let named = match key {
        Key::Native(key) if args.volume.secrets.recovery_key => neighbour_with(&location, key),
        _ => None,
    };
    let named = named.unwrap_or_else(|| location.clone());
    if let Key::Native(key) = key {
        trust::settle(&named, key);
        checks::storage::warn_of_short_names(dir, &lower, key);
        // Strict mode trusts no log, and leaves what a crash has left to `check --repair`.
        if !options.settings().read_only && !options.is_strict() {
            crash::mend(&lower, key, dir);
        }
    }
    let terms = Terms {
        scope: args.scope,
        purpose,
        caller: own_pid(),
        idle: args.timeouts.idle,
        expire: args.timeouts.expire,
        on_timeout: args.timeouts.on_timeout.clone(),
        ciphertext: ciphertext.map(Into::into),
        header: location.header.as_deref().and_then(|it| std::path::absolute(it).ok()).map(Into::into),
        is_marked: Volume::open(&named).is_ok_and(|volume| volume.lineage().is_marked()),
        name: named.name.map(|name| name.as_str().into()),
        header_mark: header_mark(),
        header_entries,
        retired_roots,
        private_device: None,
    };
    let plan = Plan { dir: location.dir, view, options, foreground: args.foreground };
    launch(&plan, terms, lower, unlocked.take().expect("it was just unlocked").key)
}

fn launch(plan: &Plan, mut terms: Terms, lower: OwnedFd, key: Key) -> Result<()> {
    match &terms.ciphertext {
        Some(point) if !fuse::may_allow_others() => Warning::CiphertextShutToRoot(point.as_ref()).show(),
        None if plan.view == plan.dir && terms.purpose == Purpose::Caller => {
            Warning::CoverHidesCiphertext(&plan.dir).show();
        }
        _ => {}
    }
    if !cryptfs_volume::keys_are_locked() {
        Warning::KeyMaySwap.show();
    }
    if plan.foreground {
        return launch::become_daemon(plan, lower, &terms, key);
    }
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
    let started = daemon.finish(&terms, &key, &descriptors);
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

/// Refuses what only the gocryptfs format rules out.
fn check_format(format: Format, dir: &Path, options: &Options) -> Result<()> {
    if format == Format::Native {
        return Ok(());
    }
    if options.is_strict() {
        return Err(Error::StrictNeedsNative(dir.to_owned()));
    }
    match mounts::gocryptfs_writer_of(dir)?.filter(|_| !options.settings().read_only) {
        Some(view) => Err(Error::MountedByGocryptfs { dir: dir.to_owned(), view }),
        None => Ok(()),
    }
}

/// Makes the view read-only where writing is impossible or unsafe, and says what writing risks.
fn final_options(asked: &Options, unlocked: &Unlocked, lower: &OwnedFd, dir: &Path) -> Result<Options> {
    let mut options = asked.clone();
    let storage = rustix::fs::fstatvfs(lower).map_err(Into::into).context("examine", dir)?;
    if options.settings().read_only {
        return Ok(options);
    }
    let on_storage =
        storage.f_flag.contains(StatVfsMountFlags::RDONLY).then_some(Warning::ReadOnlyStorage(dir));
    if let Some(reason) = on_storage.or(unlocked.doubt.map(|doubt| Warning::ReadOnlyInDoubt { dir, doubt })) {
        reason.show();
        options.words.push(Word::Ro);
    } else if unlocked.key.format() == Format::Gocryptfs {
        Warning::NoCrashPromise { dir, naming: unlocked.key.naming() }.show();
    }
    Ok(options)
}

/// Clears dead views from both paths, and refuses live ones that are in the way.
fn check_unmounted(Location { dir, name, .. }: &Location, view: &Path) -> Result<()> {
    let is_other_key = |point| {
        Found::of_view(point).is_ok_and(|it| it.volume.name.as_deref() != name.as_ref().map(KeyName::as_str))
    };
    for point in [dir.as_path(), view] {
        while let Some(found) = mounts::view_at(point)? {
            if matches!(Daemon::of(&found), Daemon::Dead) {
                unmount::clear(&found)?;
            } else if found.is_view_of(dir) && !is_other_key(point) {
                return Err(Error::AlreadyMounted { dir: dir.to_owned(), view: found.point });
            } else if found.is_view_of(dir) && point == dir {
                return Err(Error::Covered(dir.to_owned()));
            } else if point == view {
                return Err(Error::ViewTaken { view: found.point, dir: found.source });
            } else {
                // The volume is stored within another one.
                break;
            }
        }
    }
    Ok(())
}

impl<'a> Opening<'a> {
    fn choose(args: &'a Mount, location: &Location) -> Result<Self> {
        match open::Opening::at(&args.volume, location) {
            Ok(volume) => {
                volume.locked.check_usable()?;
                Ok(Self::Unlock(volume.into()))
            }
            // Creating refuses a folder that is not empty.
            Err(VolumeError::NoVolume { .. }) if args.init => Ok(Self::Create),
            Err(VolumeError::HeaderMissing { .. }) if args.init && location.header.is_some() => {
                Ok(Self::Create)
            }
            Err(error) => Err(error.into()),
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
