//! `cryptfs unlock`. The passphrase stays in this process, and the daemon is shown the key.

use std::path::{Path, PathBuf};

use cryptfs_volume::{Location, Locked, Unlocked};

use super::mount::keyless;
use crate::context::Context;
use crate::control::reach::{Found, Reached};
use crate::control::{Purpose, Refusal, Volume, errors};
use crate::diagnostic::Result;
use crate::open::VolumeSpec;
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
    let found = Found::of_view(view)?;
    let Location { dir, header: mounted, name } = found.volume.location();
    let spec = VolumeSpec { dir, secrets, header: header.or(mounted), name, accept_key };
    show_key(context, &found, &spec, Purpose::Caller, &mut None)
}

/// The same for a daemon that has been found. The secret is asked for unless `unlocked` has the key already.
pub(super) fn show_key(
    context: &Context,
    found: &Found,
    spec: &VolumeSpec,
    purpose: Purpose,
    unlocked: &mut Option<Unlocked>,
) -> Result<()> {
    // The daemon would refuse too, but only after the secret had been typed.
    let refusal = match found.volume {
        Volume { spent: true, .. } => Some(Refusal::Spent),
        Volume { keyless: true, .. } if found.owner != os::own_user() => Some(Refusal::Keyless),
        _ => None,
    };
    if let Some(refusal) = refusal {
        return Err(errors::refused(&found.view, refusal));
    }
    let reached = found.reach(spec.header.as_deref())?;
    let unlocked = match unlocked {
        Some(unlocked) => unlocked,
        None if found.volume.keyless => unlocked.insert(keyless::first_key(context, &reached, spec)?),
        None => unlocked.insert(key_of(&context.input, &reached, &spec.secrets)?),
    };
    if found.volume.keyless {
        keyless::unlock(context, found, &reached, spec, purpose, unlocked)
    } else {
        found.unlock(purpose, &unlocked.key)
    }
}

/// Asks for the secret of a mounted volume. The daemon takes only the key that it was mounted with, so a
/// forged or old header gains nothing here.
pub(super) fn key_of(input: &SecretInput, reached: &Reached, secrets: &NamedSecrets) -> Result<Unlocked> {
    let reader = SecretReader::new(input, secrets).about(&reached.shown);
    let unlock = || Locked::open(&reached.location, secrets.recovery_key)?.unlock(&reader);
    unlock().map_err(|error| reached.reword(error))
}
