//! `cryptfs unlock`. The passphrase stays in this process, and the daemon is shown the key.

use std::path::{Path, PathBuf};

use cryptfs_volume::{Location, LockedVolume, ReadKey, RootScan};

use super::mount::keyless;
use crate::context::Context;
use crate::control::handle::DaemonHandle;
use crate::control::{RequestError, UnlockPurpose, ViewInfo, errors};
use crate::diagnostic::Result;
use crate::open::{Unlocker, VolumeSpec};
use crate::os;
use crate::secret::{NamedSecrets, SecretInput, SecretReader};
use crate::trust::Fingerprint;

/// Unlocks a view, or adds the caller to those who have unlocked it. `header` stands in for the one that was mounted.
pub fn unlock(
    context: &Context,
    view: &Path,
    secrets: NamedSecrets,
    header: Option<PathBuf>,
    accept_key: Vec<Fingerprint>,
) -> Result<()> {
    let daemon = DaemonHandle::of_view(view)?;
    let mounted = VolumeSpec::from(daemon.volume.location());
    let spec = VolumeSpec { secrets, header: header.or(mounted.header), accept_key, ..mounted };
    show_key(context, &daemon, &spec, UnlockPurpose::Caller, &mut None)
}

/// The same for a daemon that has been found. The secret is asked for unless `unlocked` has the key already.
pub(super) fn show_key(
    context: &Context,
    daemon: &DaemonHandle,
    spec: &VolumeSpec,
    purpose: UnlockPurpose,
    unlocked: &mut Option<ReadKey>,
) -> Result<()> {
    // The daemon would refuse too, but only after the secret had been typed.
    let refusal = match daemon.volume {
        ViewInfo { obsolete: true, .. } => Some(RequestError::Obsolete),
        ViewInfo { keyless: true, .. } if daemon.owner != os::own_user() => Some(RequestError::Keyless),
        _ => None,
    };
    if let Some(refusal) = refusal {
        return Err(errors::refused(&daemon.view, refusal));
    }
    let location = daemon.open_location(spec.header.as_deref())?;
    let key = match unlocked {
        Some(key) => key,
        // A keyless daemon takes any key, so this one is checked as `mount` would check it.
        None if daemon.volume.keyless => unlocked.insert(Unlocker::at(context, spec, &location)?.unlock()?),
        None => unlocked.insert(key_of(&context.input, &location, &spec.secrets)?),
    };
    if daemon.volume.keyless {
        key.reach_through(&location);
        keyless::unlock(context, daemon, purpose, key)
    } else {
        daemon.unlock(purpose, key.key())
    }
}

/// Asks for the secret of a mounted volume. The daemon takes only the key that it was mounted with, so a
/// forged or old header gains nothing here.
pub(super) fn key_of(input: &SecretInput, location: &Location, secrets: &NamedSecrets) -> Result<ReadKey> {
    let volume = LockedVolume::open(&RootScan::new(location)?, secrets.method())?;
    Ok(volume.unlock(&SecretReader::new(input, secrets).about(location.dir()))?.0)
}
