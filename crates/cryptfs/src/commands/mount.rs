//! `cryptfs mount`: every check that needs no secret, then the key, then the daemon.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_volume::{Error as VolumeError, Format, Key, Location, Locked, Naming, Unlocked};
use rustix::fs::StatVfsMountFlags;

use super::{init, unmount};
use crate::args::Mount;
use crate::checks;
use crate::claim::{Claim, Mark};
use crate::control::client::Daemon;
use crate::daemon::{Destination, Plan, Service, background};
use crate::error::{Context, Error, Result};
use crate::options::{Options, Word};
use crate::secret::Source;
use crate::system::paths::{self, TrialFolders};
use crate::system::{self, fuse, mounts};
use crate::warning::{ClearFiles, Warning};

/// How the key will be had.
enum Opening {
    Create,
    Unlock(Box<Locked>),
}

/// Mounts a volume. Returns once the view works or, in the foreground, once it has gone.
pub fn run(args: &Mount) -> Result<()> {
    let location = init::locate(&args.volume)?;
    let dir = &location.dir;
    let view = args.view.as_deref().map_or_else(|| Ok(dir.clone()), paths::resolve)?;
    check_options(&args.options)?;
    check_unmounted(dir, &view)?;
    let opening = Opening::choose(args, &location)?;
    if let Some(header) = &location.header {
        checks::header(header, dir, &view)?;
    }
    checks::view(dir, &view, args.force)?;
    let header = location.header_path_in(opening.format());
    if let Ok(lower) = paths::open_folder(dir)
        && let Some(mark) = Mark::of_header(&header)
    {
        Claim::new(&lower, mark).check_unserved(dir)?;
    }
    check_format(opening.format(), dir, &args.options)?;
    let check_config = |naming| match naming {
        Some(naming) if !args.options.settings().read_only => checks::config_hidden(&header, dir, naming),
        _ => Ok(()),
    };
    check_config(opening.naming())?;

    let unlocked = opening.unlock(&location, args)?;
    let key = &unlocked.key;
    // A prompt can stand open for hours.
    check_format(key.format(), dir, &args.options)?;
    check_config(Some(key.naming()))?;
    let lower = paths::open_folder(dir).context("open", dir)?;
    Claim::new(&lower, Mark::of_key(key)).take(dir)?;
    let header_entries = header_entries(&location, key.format());
    if let Some(warning) = ClearFiles::find(&lower, key.naming(), &header_entries).warning(dir) {
        warning.show();
    }
    let options = final_options(&args.options, &unlocked, &lower, dir)?;

    let (header, key) = (Mark::of_header(&header), unlocked.key);
    let plan = Plan { dir: location.dir, view, scope: args.scope, options, header, header_entries };
    let mut made = TrialFolders::make(&plan.view)?;
    if args.foreground {
        std::env::set_current_dir("/").context("enter", Path::new("/"))?;
        let service = Service::start(&plan, lower, key, Destination::StandardError)?;
        made.keep();
        service.run()
    } else {
        background::start(&plan, lower, &key)?;
        made.keep();
        Ok(())
    }
}

/// The entries at the top of the lower folder that the header and its spare are reached through.
fn header_entries(location: &Location, format: Format) -> Vec<OsString> {
    let spare = (format == Format::Native).then(|| location.spare_path());
    let given = [location.header_path_in(format)].into_iter().chain(spare);
    // A link and its target are both needed.
    let ways = given.flat_map(|path| [std::path::absolute(&path).ok(), paths::resolve(&path).ok()]).flatten();
    let mut entries = Vec::from_iter(
        ways.filter_map(|path| paths::entry_towards(&path, &location.dir).map(OsString::from)),
    );
    entries.dedup();
    entries
}

fn check_options(options: &Options) -> Result<()> {
    let settings = options.settings();
    // `fusermount3` would drop these and mount all the same.
    if !system::is_root() && (settings.suid || settings.dev) {
        return Err(Error::OptionNeedsRoot(if settings.suid { "suid" } else { "dev" }));
    }
    fuse::check_available(settings.allow_other)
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
fn check_unmounted(dir: &Path, view: &Path) -> Result<()> {
    for point in [dir, view] {
        while let Some(found) = mounts::view_at(point)? {
            if matches!(Daemon::of(&found), Daemon::Dead) {
                unmount::clear(&found)?;
            } else if found.is_view_of(dir) {
                return Err(Error::AlreadyMounted { dir: dir.to_owned(), view: found.point });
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

impl Opening {
    fn choose(args: &Mount, location: &Location) -> Result<Self> {
        match Locked::open(location, args.recovery_key) {
            Ok(volume) => {
                volume.check_usable()?;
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
            Self::Unlock(volume) => volume.format(),
        }
    }

    fn naming(&self) -> Option<Naming> {
        match self {
            Self::Create => Some(Naming::Native),
            Self::Unlock(volume) => volume.naming(),
        }
    }

    fn unlock(self, location: &Location, args: &Mount) -> Result<Unlocked> {
        let source = Source::new(args.volume.passphrase_file.as_deref());
        match self {
            Self::Create => {
                Ok(Unlocked { key: Key::Native(init::create(location, &args.new, source)?), doubt: None })
            }
            Self::Unlock(volume) => {
                let unlocked = volume.unlock(&source)?;
                if let Some(spare) = volume.spare_in_use() {
                    Warning::SpareHeader(spare).show();
                }
                Ok(unlocked)
            }
        }
    }
}
