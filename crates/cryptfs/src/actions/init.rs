//! `cryptfs init`, and the steps of making a volume that `mount --init` and `encrypt` share with it.

use std::fs;
use std::io::{self, IsTerminal};

use clap::Args;
use cryptfs_volume::keys::{self, CreateOptions, KdfBudget, KdfCost};
use cryptfs_volume::storage::Capabilities;
use cryptfs_volume::{Cipher, Format, Location, NameLimit, ReadKey, RecoveryKey, RootScan, container};
use zeroize::Zeroizing;

use super::image::{self, NewContainer};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, warn};
use crate::open::{self, VolumeSpec};
use crate::os::mounts;
use crate::output::{self, Console, volume_title};
use crate::secret::{NamedSecrets, SecretReader};
use crate::{checks, values};

/// What the user has asked of a new volume. `None` leaves the choice to the machine and its storage.
#[derive(Clone, Copy, Default, Args)]
#[command(next_help_heading = "For a new volume")]
pub struct NewVolume {
    /// The cipher for file contents [default: the faster one on this processor]
    #[arg(long, value_parser = values::cipher())]
    pub cipher: Option<Cipher>,
    /// The longest stored name [default: 204, or less if the storage needs it]
    #[arg(long, value_name = "BYTES", value_parser = values::name_limit)]
    pub name_limit: Option<NameLimit>,
    /// Make the passphrase cheap to try, and so to guess: for tests
    #[arg(long, value_name = "COST", value_parser = values::kdf_cost())]
    pub kdf_cost: Option<KdfCost>,
    /// Accept a passphrase of under 16 characters
    #[arg(long)]
    pub allow_short_passphrase: bool,
}

/// Creates a volume.
pub fn init(context: &Context, spec: &VolumeSpec, new: &NewVolume, container: NewContainer) -> Result<()> {
    if spec.secrets.recovery_key {
        let hint = "to give an existing volume a new header, run `cryptfs key recover`";
        return Err(Diagnostic::usage("a new volume gets a new recovery key", hint));
    }
    if !spec.accept_key.is_empty() {
        return Err(Diagnostic::usage("a new volume has no key to accept", "leave out --accept-key"));
    }
    let location = spec.location()?;
    // A view that covers its folder hides the header, and can look empty.
    if mounts::is_covered(location.dir())? {
        return Err(match location.name() {
            Some(_) => open::covered(location.dir()),
            None => cryptfs_volume::volume_exists(location.dir()),
        });
    }
    create(context, &location, new, container, &spec.secrets).map(drop)
}

/// Creates the volume, and shows its recovery key before anything else can fail.
pub(super) fn create(
    context: &Context,
    location: &Location,
    new: &NewVolume,
    NewContainer { container }: NewContainer,
    secrets: &NamedSecrets,
) -> Result<ReadKey> {
    let ask = || SecretReader::new(&context.input, secrets).new_factors(location, new.allow_short_passphrase);
    let options = options(context.console, location, new, keys::probe_new_volume(location)?)?;
    container.map(|_| image::check_can_create()).transpose()?;
    let created = keys::create(location, &options, ask)?;
    // The folder may once have held a container, whose marker is all that is left.
    container::unmark(location)?;
    if let Some(size) = container {
        let key = created.read_key(location).for_writing(&RootScan::new(location)?)?;
        // The volume has no file, and nobody has seen its key.
        let undo =
            |_: &_| location.header_files(Format::Native).iter().for_each(|it| _ = fs::remove_file(it));
        image::create(&key, size).inspect_err(undo)?;
    }
    let kind = if container.is_some() { "container" } else { "volume" };
    show_recovery_key(
        context.console,
        &format!("Created a {kind} in {}. Its recovery key is:", volume_title(location)),
        &created.recovery_key(),
    );
    warn_of_cost(created.budget);
    context.trust.remember(location, created.key());
    context.trust.forget_view(location);
    Ok(created.read_key(location))
}

/// Combines what was asked for with what the `probed` storage allows.
pub(super) fn options(
    console: Console,
    location: &Location,
    new: &NewVolume,
    probed: Capabilities,
) -> Result<CreateOptions> {
    let name_limit = checks::storage::name_limit(console, location.dir(), probed, new.name_limit)?;
    Ok(CreateOptions { cipher: new.cipher, name_limit, kdf_cost: new.kdf_cost.unwrap_or_default() })
}

/// Warns if a new slot has had to do with less memory.
pub(super) fn warn_of_cost(budget: KdfBudget) {
    if let Some(mib) = budget.reduced_memory_mib() {
        warn(
            format!("memory is short, so a guess at the passphrase takes only {mib} MiB"),
            "use a long passphrase, or make the volume again with 256 MiB free",
        );
    }
}

/// The key for standard output: in groups for a person, and else as one word. A script that picks out letters and
/// digits would save only the first group.
pub fn recovery_key_text(console: Console, key: &RecoveryKey) -> Zeroizing<String> {
    if io::stdout().is_terminal() && !console.quiet { key.to_groups() } else { key.to_text() }
}

/// Prints the sentence `lead`, the key, and what to do with it. With `--quiet`, the key alone.
pub(super) fn show_recovery_key(console: Console, lead: &str, key: &RecoveryKey) {
    const USE: &str = "\n\nIt opens the volume if the passphrase or the header is lost:\n\
                       `cryptfs mount --recovery-key`, or `cryptfs key recover`. Anyone who has it can\n\
                       read every file. Write it down now, and keep it away from the volume.\n";
    let shown = recovery_key_text(console, key);
    // In groups, the key fills a line of 80 columns with this margin.
    let margin = if shown.contains('-') { "\n\n  " } else { "\n\n    " };
    let parts: &[&str] = if console.quiet { &[&shown, "\n"] } else { &[lead, margin, &shown, USE] };
    let text = Zeroizing::new(parts.concat());
    if output::print(&text).is_ok() {
        return;
    }
    // If standard error is no terminal it may be a journal or cron's mail, which would store the key.
    if io::stderr().is_terminal() {
        warn(
            format!("standard output failed; the recovery key is {}", key.to_groups().as_str()),
            "write it down, and keep it away from the volume",
        );
    } else {
        warn(
            "standard output failed, so the recovery key was not shown",
            "run `cryptfs key show-recovery DIR`, and write the key down",
        );
    }
}
