//! `cryptfs unlock`. The passphrase stays in this process, and the daemon is shown the key.

use cryptfs_volume::{Location, Locked, Unlocked};

use super::mount::keyless;
use crate::args::{SecretArgs, Unlock, VolumeArgs};
use crate::control::reach::{Found, Reached};
use crate::control::{Purpose, Refusal, Volume};
use crate::error::{Error, Result};
use crate::secret::Asking;
use crate::system;

/// Unlocks a view, or adds the caller to those who have.
pub fn run(Unlock { view, secrets, header, accept_key }: Unlock) -> Result<()> {
    let found = Found::of_view(&view)?;
    let Location { dir, header: mounted, name } = found.volume.location();
    let args = VolumeArgs { dir, secrets, header: header.or(mounted), name, accept_key };
    show_key(&found, &args, Purpose::Caller, &mut None)
}

/// The same for a daemon that has been found. The secret is asked for unless `unlocked` has the key already.
pub fn show_key(
    found: &Found,
    args: &VolumeArgs,
    purpose: Purpose,
    unlocked: &mut Option<Unlocked>,
) -> Result<()> {
    // The daemon would refuse too, but only after the secret had been typed.
    let refusal = match found.volume {
        Volume { spent: true, .. } => Some(Refusal::Spent),
        Volume { keyless: true, .. } if found.owner != system::own_user() => Some(Refusal::Keyless),
        _ => None,
    };
    if let Some(refusal) = refusal {
        return Err(Error::Refused { view: found.view.clone(), refusal });
    }
    let reached = found.reach(args.header.as_deref())?;
    let unlocked = match unlocked {
        Some(unlocked) => unlocked,
        None if found.volume.keyless => unlocked.insert(keyless::first_key(&reached, args)?),
        None => unlocked.insert(key_of(&reached, &args.secrets)?),
    };
    if found.volume.keyless {
        keyless::unlock(found, &reached, args, purpose, unlocked)
    } else {
        found.unlock(purpose, &unlocked.key)
    }
}

/// Asks for the secret of a mounted volume. The daemon takes only the key that it was mounted with, so a
/// forged or old header gains nothing here.
pub fn key_of(reached: &Reached, secrets: &SecretArgs) -> Result<Unlocked> {
    let asking = Asking::new(secrets).about(&reached.shown);
    let unlock = || Locked::open(&reached.location, secrets.recovery_key)?.unlock(&asking);
    unlock().map_err(|error| reached.reword(error))
}
