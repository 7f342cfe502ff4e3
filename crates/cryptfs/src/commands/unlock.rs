//! `cryptfs unlock`. The passphrase stays in this process, and the daemon is shown the key.

use std::path::Path;

use cryptfs_volume::{Locked, Unlocked};

use crate::args::{SecretArgs, Unlock};
use crate::control::Purpose;
use crate::control::reach::{Found, Reached};
use crate::error::Result;
use crate::secret::Asking;

/// Unlocks a view, or adds the caller to those who have.
pub fn run(args: &Unlock) -> Result<()> {
    show_key(&Found::of_view(&args.view)?, args.header.as_deref(), &args.secrets)
}

/// The same, for a daemon that has been found.
pub fn show_key(found: &Found, header: Option<&Path>, secrets: &SecretArgs) -> Result<()> {
    found.unlock(Purpose::Caller, &key_of(&found.reach(header)?, secrets)?.key)
}

/// Asks for the secret of a mounted volume. The daemon takes only the key that it was mounted with, so a
/// forged or old header gains nothing here.
pub fn key_of(reached: &Reached, secrets: &SecretArgs) -> Result<Unlocked> {
    let asking = Asking::new(secrets).about(&reached.shown);
    let unlock = || Locked::open(&reached.location, secrets.recovery_key)?.unlock(&asking);
    unlock().map_err(|error| reached.reword(error))
}
