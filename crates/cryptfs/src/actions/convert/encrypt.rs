//! `cryptfs encrypt`, of clear files or of a gocryptfs volume.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use cryptfs_tools::convert::{self, MoveKind, Phase};
use cryptfs_tools::read::unfinished;
use cryptfs_volume::keys::{CreateOptions, NewHeader};
use cryptfs_volume::storage::Capabilities;
use cryptfs_volume::{Format, LockedVolume, Naming, ReadKey, RootScan, VolumeLayout, volume_exists};

use super::{Conversion, ConversionKeys, ConvertArgs, with_ways_out};
use crate::actions::files::writable;
use crate::actions::init::{self, NewVolume};
use crate::checks::clear_files::how_to_adopt;
use crate::context::Context;
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result};
use crate::open::Unlocker;
use crate::output::{self, escape, some_paths, volume_title};
use crate::secret::{NamedSecrets, SecretReader, SecretSource};

#[derive(Args)]
pub struct EncryptArgs {
    #[command(flatten)]
    pub common: ConvertArgs,
    /// For a gocryptfs volume, read the new passphrase from FILE [default: keep the old one]
    #[arg(long, value_name = "FILE")]
    pub new_passphrase_file: Option<PathBuf>,
    #[command(flatten)]
    pub new: NewVolume,
    /// Take back an unfinished encrypt, and leave the folder as it was
    #[arg(long)]
    pub undo: bool,
    /// With --undo, do not ask
    #[arg(long, requires = "undo")]
    pub yes: bool,
}

/// Turns a folder into a native volume. A gocryptfs volume keeps its passphrase, unless a new one is given.
pub fn encrypt(context: &Context, args: &EncryptArgs) -> Result<()> {
    with_ways_out(&args.common, run(context, args))
}

fn run(
    context: &Context,
    EncryptArgs { common, new_passphrase_file, new, undo, yes }: &EncryptArgs,
) -> Result<()> {
    let (spec, new_file) = (&common.volume, new_passphrase_file.as_deref());
    let conversion = Conversion::enter(context, common, &[MoveKind::Encrypt, MoveKind::Migrate])?;
    let given = new_file
        .map(|file| NamedSecrets { passphrase_file: vec![file.to_owned()], ..NamedSecrets::default() });
    let new_secrets = given.as_ref().unwrap_or(&spec.secrets);
    if *undo {
        return conversion.undo(MoveKind::Encrypt, new_secrets, *yes);
    }
    if conversion.has_phase(Phase::Moved) {
        return convert::conclude(conversion.marker, &conversion.location);
    }
    conversion.check_no_mounts()?;
    if let Some(head) = conversion.marker.head() {
        let target = unfinished::target_location(&conversion.location, head.kind);
        if head.phase == Phase::Moving || target.resolve(&target.header_path()).status().is_ok() {
            conversion.check_unused()?;
            let key = conversion.unlock_during_move(head, new_secrets)?;
            let keys = conversion.resumed_keys(head, key)?;
            return conversion.run(&keys, |_| Ok(()));
        }
    }
    let locked = LockedVolume::open_during_move(&RootScan::new(&conversion.location)?, spec.secrets.method());
    let (kind, from, created) = match locked {
        Ok(locked) if locked.format() == Format::Gocryptfs => {
            let (from, created) = prepare_migration(&conversion, new, new_file, &locked)?;
            (MoveKind::Migrate, Some(from), created)
        }
        Ok(_) => return already_a_volume(&conversion),
        Err(Diagnostic { cause: Some(Cause::NoVolume(keys)), .. }) if keys.is_empty() => {
            (MoveKind::Encrypt, None, prepare(&conversion, new, new_file)?)
        }
        Err(Diagnostic { cause: Some(Cause::HeaderMissing(keys)), .. })
            if keys.is_empty() && (common.force || conversion.location.outside_header().is_some()) =>
        {
            (MoveKind::Encrypt, None, prepare(&conversion, new, new_file)?)
        }
        Err(Diagnostic { cause: Some(Cause::NoVolume(mut keys)), .. }) => {
            let found = conversion.location.with_name(keys.remove(0)).header_path();
            return Err(volume_exists(&found));
        }
        Err(error) => return Err(error),
    };
    let (target, void) =
        (unfinished::target_location(&conversion.location, kind), conversion.void_key_note());
    conversion.run(&ConversionKeys { kind, from, to: Some(created.read_key(&target)) }, |_| {
        let lead = format!("{void}{} becomes a volume. Its recovery key is:", volume_title(&target));
        init::show_recovery_key(context.console, &lead, &created.recovery_key());
        context.trust.forget_location(&target);
        created.publish(&target)?;
        context.trust.remember(&target, created.key());
        if let Some(header) = target.outside_header().filter(|_| kind == MoveKind::Migrate) {
            let _ = output::print(&format!("\nFrom now on, pass --header {}.\n", escape(header)));
        }
        Ok(())
    })
}

/// Asks for the new volume's secret, and makes its key and header in memory.
fn prepare(conversion: &Conversion<'_>, new: &NewVolume, new_file: Option<&Path>) -> Result<NewHeader> {
    let Conversion { context, args: ConvertArgs { volume: spec, .. }, location, .. } = conversion;
    if new_file.is_some() || spec.secrets.recovery_key {
        return Err(Diagnostic::new(
            format!("{} is no gocryptfs volume, so it has no old passphrase or key", escape(location.dir())),
            "give the passphrase for the new volume at the prompt, or with --passphrase-file",
        ));
    }
    if !conversion.args.force {
        RootScan::new(location)?.check_no_other_vault()?;
    }
    conversion.check_secrets_outside(None)?;
    conversion.check_unused()?;
    let reader = SecretReader::new(&context.input, &spec.secrets);
    let ask = || reader.new_factors(location, new.allow_short_passphrase);
    let created = NewHeader::generate(&create_options(conversion, new)?, ask)?;
    init::warn_of_cost(created.budget);
    Ok(created)
}

fn create_options(conversion: &Conversion<'_>, new: &NewVolume) -> Result<CreateOptions> {
    let location = &conversion.location;
    let probed = conversion.marker.probing(|root| Capabilities::probe(root, location.dir()));
    init::options(conversion.context.console, location, new, probed.map_err(Diagnostic::at(location.dir()))??)
}

/// The old key, and a new one under the same passphrase unless another is given.
fn prepare_migration(
    conversion: &Conversion<'_>,
    new: &NewVolume,
    new_file: Option<&Path>,
    locked: &LockedVolume,
) -> Result<(ReadKey, NewHeader)> {
    let (location, input) = (&conversion.location, &conversion.context.input);
    writable::check_unmounted(location, Format::Gocryptfs, &conversion.args.volume)?;
    conversion.check_secrets_outside(new_file)?;
    locked.check_usable()?;
    let options = create_options(conversion, new)?;
    let kept = Arc::default();
    let reader = SecretReader::new(input, &conversion.args.volume.secrets).keeping(&kept);
    let key = reader.try_each(|reader| locked.unlock(reader))?.0;
    key.check_no_doubt()?;
    let ask = || match (new_file, kept.lock().take()) {
        (None, Some(same)) => Ok(same.into()),
        (None, None) if !io::stdin().is_terminal() => Err(Diagnostic::new(
            "the new volume needs a passphrase, and the old secret cannot serve as one",
            "give one with --new-passphrase-file",
        )),
        (file, _) => {
            let source = SecretSource::new(input, file);
            source.new_passphrase(location.dir(), new.allow_short_passphrase).map(Into::into)
        }
    };
    let created = NewHeader::generate(&options, ask)?;
    init::warn_of_cost(created.budget);
    Ok((key, created))
}

/// Succeeds if nothing is left to encrypt. So the command can be repeated even if it was cut off just as it ended.
fn already_a_volume(conversion: &Conversion<'_>) -> Result<()> {
    let dir = conversion.location.dir();
    let layout = VolumeLayout::new(&conversion.location, Naming::Native, &[]);
    let clear = layout.search(&conversion.location.root()?).or_cannot("read", dir)?.unencrypted;
    if !clear.is_empty() {
        return Err(Diagnostic::new(
            format!(
                "{} is a volume already, with clear files beside it: {}",
                escape(dir),
                some_paths(&clear)
            ),
            how_to_adopt(&conversion.location),
        ));
    }
    Unlocker::new(conversion.context, &conversion.args.volume)?.unlock()?;
    conversion.context.console.done(&format!("{} is encrypted already.\n", escape(dir)));
    Ok(())
}
