//! `cryptfs encrypt`, of clear files or of a gocryptfs volume.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use cryptfs_tools::convert::{self as moving, Kind, Phase};
use cryptfs_volume::storage::Storage;
use cryptfs_volume::{
    CreateOptions, Created, Error as VolumeError, Format, Key, Landmarks, Location, Locked, Naming,
    Passphrase, RecoveryKey, Secrets, gocryptfs,
};

use super::{Ends, Site};
use crate::args::{Encrypt, SecretArgs};
use crate::commands::init;
use crate::commands::offline::writable;
use crate::error::{Context, Error, Result, failure};
use crate::open;
use crate::output::{self, escape};
use crate::secret::{Asking, Source};
use crate::system::paths;
use crate::trust;
use crate::words::strays::{how_to_adopt, some_paths};

/// Turns a folder into a native volume.
pub fn run(args: &Encrypt) -> Result<()> {
    let (common, new_file) = (&args.common, args.new_passphrase_file.as_ref());
    let site = Site::enter(
        &common.volume,
        &[Kind::Encrypt, Kind::Migrate],
        common.force,
        common.allow_metadata_loss,
    )?;
    if site.has_phase(Phase::Moved) {
        return Ok(moving::conclude(site.marker, &site.location)?);
    }
    site.check_no_mounts()?;
    if let Some(head) = site.marker.head() {
        let target = moving::target_location(&site.location, head.kind);
        if head.phase == Phase::Moving || target.header_path().exists() {
            site.check_unused()?;
            let given = new_file
                .map(|file| SecretArgs { passphrase_file: vec![file.clone()], ..SecretArgs::default() });
            let key = site.unlock_midway(head, given.as_ref().unwrap_or(&common.volume.secrets))?;
            let ends = site.ends_midway(head, key)?;
            return site.run(&ends, || Ok(()));
        }
    }
    let (kind, from, created) = match Locked::open_midway(&site.location, common.volume.secrets.recovery_key)
    {
        Ok(locked) if locked.format() == Format::Gocryptfs => {
            let (from, created) = prepare_migration(&site, args, &locked)?;
            (Kind::Migrate, Some(from), created)
        }
        Ok(_) => return already_a_volume(&site),
        Err(VolumeError::NoVolume { keys, .. }) if keys.is_empty() => {
            (Kind::Encrypt, None, prepare(&site, args)?)
        }
        Err(VolumeError::HeaderMissing { keys, .. })
            if keys.is_empty() && (site.force || site.location.header.is_some()) =>
        {
            (Kind::Encrypt, None, prepare(&site, args)?)
        }
        Err(VolumeError::NoVolume { mut keys, .. }) => {
            let found = Location { name: keys.remove(0), ..site.location }.header_path();
            return Err(VolumeError::VolumeExists { found }.into());
        }
        Err(error) => return Err(error.into()),
    };
    let (target, was_begun) = (moving::target_location(&site.location, kind), site.has_phase(Phase::Begun));
    site.run(&Ends { kind, from, to: Some(created.key.clone()) }, || {
        let void = if was_begun { "The one that the interrupted run showed is void.\n" } else { "" };
        let lead = format!("{void}{} becomes a volume. Its recovery key is:", init::title(&target));
        init::show_recovery_key(&lead, &created.recovery_key);
        trust::forget(&target);
        created.publish(&target)?;
        trust::remember(&target, &created.key);
        if let Some(header) = target.header.as_ref().filter(|_| kind == Kind::Migrate) {
            let _ = output::print(&format!("\nFrom now on, pass --header {}.\n", escape(header)));
        }
        Ok(())
    })
}

fn prepare(site: &Site<'_>, args: &Encrypt) -> Result<Created> {
    if args.new_passphrase_file.is_some() || site.args.secrets.recovery_key {
        return Err(failure(
            format!(
                "{} is no gocryptfs volume, so it has no old passphrase or key",
                escape(&site.location.dir)
            ),
            "give the passphrase for the new volume at the prompt, or with --passphrase-file",
        ));
    }
    site.check_secrets_outside(None)?;
    site.check_unused()?;
    init::prepare(&site.location, &args.new, &options(site, args)?, &site.args.secrets)
}

fn options(site: &Site<'_>, args: &Encrypt) -> Result<CreateOptions> {
    init::options(&site.location, &args.new, site.marker.trying(Storage::probe)?)
}

/// The old key, and a new one under the same passphrase unless another is given.
fn prepare_migration(site: &Site<'_>, args: &Encrypt, locked: &Locked) -> Result<(Key, Created)> {
    let (location, new_file) = (&site.location, args.new_passphrase_file.as_ref());
    writable::check_unmounted(location, Format::Gocryptfs, site.args)?;
    site.check_secrets_outside(new_file)?;
    locked.check_usable()?;
    let options = options(site, args)?;
    let keeping = Keeping { asking: Asking::new(&site.args.secrets), passphrase: Cell::new(None) };
    let unlocked = locked.unlock(&keeping)?;
    writable::check_undoubted(&location.dir, unlocked.doubt.as_ref())?;
    let ask = || match (new_file, keeping.passphrase.take()) {
        (None, Some(same)) => Ok(same.into()),
        (None, None) if !io::stdin().is_terminal() => Err(failure(
            "the new volume needs a passphrase, and the old secret cannot serve as one",
            "give one with --new-passphrase-file",
        )),
        (file, _) => {
            let source = Source::new(file.map(AsRef::as_ref));
            source.new_passphrase(&location.dir, args.new.allow_short_passphrase).map(Into::into)
        }
    };
    let created = cryptfs_volume::prepare(&options, ask)?;
    init::warn_of_cost(created.reduced_memory_mib);
    Ok((unlocked.key, created))
}

/// So the command can be repeated until it succeeds, even if it was cut off just as it ended.
fn already_a_volume(site: &Site<'_>) -> Result<()> {
    let dir = &site.location.dir;
    let lower = paths::open_folder(dir).context("open", dir)?;
    let landmarks = Landmarks::keyless(&site.location, Naming::Native);
    let clear = landmarks.search(lower.as_fd()).context("read", dir)?.unencrypted;
    if !clear.is_empty() {
        return Err(failure(
            format!(
                "{} is a volume already, with clear files beside it: {}",
                escape(dir),
                some_paths(&clear)
            ),
            how_to_adopt(&site.location),
        ));
    }
    open::open(site.args)?;
    output::done(&format!("{} is encrypted already.\n", escape(dir)));
    Ok(())
}

/// Asks as usual, and keeps a gocryptfs passphrase if a native volume can have it.
struct Keeping {
    asking: Asking,
    passphrase: Cell<Option<Passphrase>>,
}

impl Secrets for Keeping {
    type Error = Error;

    fn passphrase(&self, dir: &Path) -> Result<Passphrase> {
        self.asking.passphrase(dir)
    }

    fn recovery_key(&self, dir: &Path) -> Result<RecoveryKey> {
        self.asking.recovery_key(dir)
    }

    fn raw_passphrase(&self, dir: &Path) -> Result<gocryptfs::Passphrase> {
        self.asking.raw_passphrase(dir).inspect(|raw| self.passphrase.set(raw.to_native().ok()))
    }

    fn master_key(&self, dir: &Path) -> Result<gocryptfs::MasterKey> {
        self.asking.master_key(dir)
    }
}
