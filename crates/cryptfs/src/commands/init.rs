//! `cryptfs init`.

use cryptfs_volume::storage::{Storage, Unfit};
use cryptfs_volume::{CreateOptions, Created, KdfCost, Location, RecoveryKey, VolumeKey};

use crate::args::{Cost, Init, NewVolume, SecretArgs};
use crate::checks;
use crate::error::{Error, Result, usage};
use crate::output::{self, escape};
use crate::secret::Asking;
use crate::system::mounts;
use crate::trust;
use crate::warning::Warning;

/// Creates a volume.
pub fn run(args: &Init) -> Result<()> {
    if args.volume.secrets.recovery_key {
        let hint = "to give an existing volume a new header, run `cryptfs key recover`";
        return Err(usage("a new volume gets a new recovery key", hint));
    }
    if !args.volume.accept_key.is_empty() {
        return Err(usage("a new volume has no key to accept", "leave out --accept-key"));
    }
    let location = args.volume.location()?;
    // A view that covers its folder hides the header, and can look empty.
    if mounts::is_covered(&location.dir)? {
        return Err(match location.name {
            Some(_) => Error::Covered(location.dir),
            None => cryptfs_volume::Error::VolumeExists { found: location.dir }.into(),
        });
    }
    create(&location, &args.new, &args.volume.secrets).map(drop)
}

/// Creates the volume, and shows its recovery key before anything else can fail.
pub fn create(location: &Location, new: &NewVolume, secrets: &SecretArgs) -> Result<VolumeKey> {
    let ask = || Asking::new(secrets).new_factors(location, new.allow_short_passphrase);
    let options = options(location, new, cryptfs_volume::probe_place(location)?)?;
    let created = cryptfs_volume::create(location, &options, ask)?;
    show_recovery_key(
        &format!("Created a volume in {}. Its recovery key is:", title(location)),
        &created.recovery_key,
    );
    warn_of_cost(created.reduced_memory_mib);
    trust::remember(location, &created.key);
    trust::forget_view(location);
    Ok(created.key)
}

/// Asks for a new volume's secret, and makes its key and header in memory. The caller shows the recovery key,
/// publishes the header and has `trust` remember it.
pub fn prepare(
    location: &Location,
    new: &NewVolume,
    options: &CreateOptions,
    secrets: &SecretArgs,
) -> Result<Created> {
    let ask = || Asking::new(secrets).new_factors(location, new.allow_short_passphrase);
    let created = cryptfs_volume::prepare(options, ask)?;
    warn_of_cost(created.reduced_memory_mib);
    Ok(created)
}

/// What the flags for a new volume ask for, and its storage allows.
pub fn options(
    location: &Location,
    new: &NewVolume,
    probed: std::result::Result<Storage, Unfit>,
) -> Result<CreateOptions> {
    let name_limit = checks::storage::name_limit(&location.dir, probed, new.name_limit)?;
    Ok(CreateOptions { cipher: new.cipher, name_limit, kdf_cost: kdf_cost(new.kdf_cost) })
}

/// What `--kdf-cost` asks for.
pub fn kdf_cost(flag: Option<Cost>) -> KdfCost {
    match flag {
        Some(Cost::Low) => KdfCost::Low,
        None => KdfCost::Calibrated,
    }
}

/// Warns if a new slot has had to do with less memory.
pub fn warn_of_cost(reduced_memory_mib: Option<u32>) {
    if let Some(mib) = reduced_memory_mib {
        Warning::LittleMemory { mib }.show();
    }
}

/// The volume within a sentence: its folder, and the name of a further key.
pub fn title(location: &Location) -> String {
    let named = location.name.as_ref().map(|name| format!(" with --name {}", name.as_str()));
    escape(&location.dir) + &named.unwrap_or_default()
}

/// Prints the sentence `lead`, the key, and what to do with it. With `--quiet`, the key alone.
pub fn show_recovery_key(lead: &str, key: &RecoveryKey) {
    const USE: &str = "\n\nIt opens the volume if the passphrase or the header is lost:\n\
                       `cryptfs mount --recovery-key`, or `cryptfs key recover`. Anyone who has it can\n\
                       read every file. Write it down now, and keep it away from the volume.\n";
    let key = key.to_text();
    let parts: &[&str] = if output::is_quiet() { &[&key, "\n"] } else { &[lead, "\n\n    ", &key, USE] };
    let text = zeroize::Zeroizing::new(parts.concat());
    if output::print(&text).is_ok() {
        return;
    }
    // Anything but a terminal may be a journal or a mail, which would store the key unasked.
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        Warning::RecoveryKeyNotPrinted(&key).show();
    } else {
        output::warn(
            "standard output failed, so the recovery key was not shown",
            "run `cryptfs key show-recovery DIR`, and write the key down",
        );
    }
}
