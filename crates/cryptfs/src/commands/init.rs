//! `cryptfs init`.

use cryptfs_volume::{CreateOptions, KdfCost, Location, RecoveryKey, VolumeKey};

use crate::args::{Cost, Init, NewVolume, VolumeArgs};
use crate::error::{Error, Result};
use crate::output::{self, escape};
use crate::secret::Source;
use crate::system::{mounts, paths};
use crate::warning::Warning;

/// Creates a volume.
pub fn run(args: &Init) -> Result<()> {
    let location = locate(&args.volume)?;
    // A view that covers its folder hides the header, and can look empty.
    if mounts::view_at(&location.dir)?.is_some_and(|view| view.is_view_of(&location.dir)) {
        return Err(match location.name {
            Some(_) => Error::Covered(location.dir),
            None => cryptfs_volume::Error::VolumeExists { found: location.dir }.into(),
        });
    }
    create(&location, &args.new, Source::new(args.volume.passphrase_file.as_deref())).map(drop)
}

/// The volume that the arguments name, by its resolved path.
pub fn locate(args: &VolumeArgs) -> Result<Location> {
    Ok(Location { dir: paths::resolve(&args.dir)?, header: args.header.clone(), name: args.name.clone() })
}

/// Creates the volume, and shows its recovery key before anything else can fail.
pub fn create(location: &Location, new: &NewVolume, source: Source) -> Result<VolumeKey> {
    let options = CreateOptions {
        cipher: new.cipher,
        name_limit: new.name_limit.unwrap_or_default(),
        kdf_cost: match new.kdf_cost {
            Some(Cost::Low) => KdfCost::Low,
            None => KdfCost::Calibrated,
        },
    };
    let ask = || source.new_passphrase(&location.subject(), new.allow_short_passphrase);
    let created = cryptfs_volume::create::<Error>(location, &options, ask)?;
    show_recovery_key(location, &created.recovery_key);
    if let Some(mib) = created.reduced_memory_mib {
        Warning::LittleMemory { mib }.show();
    }
    Ok(created.key)
}

fn show_recovery_key(location: &Location, key: &RecoveryKey) {
    let named = location.name.as_ref().map(|name| format!(" with --name {}", name.as_str()));
    let volume = escape(&location.dir) + &named.unwrap_or_default();
    let key = key.to_text();
    let text = zeroize::Zeroizing::new(
        [
            &format!("Created a volume in {volume}. Its recovery key is:\n\n    "),
            key.as_str(),
            "\n\nIt opens the volume if the passphrase or the header is lost:\n\
             `cryptfs mount --recovery-key`. Anyone who has it can read every file. It is\n\
             shown only this once: write it down, and keep it away from the volume.\n",
        ]
        .concat(),
    );
    if output::print(&text).is_err() {
        Warning::RecoveryKeyNotPrinted(&key).show();
    }
}
