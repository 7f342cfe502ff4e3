//! Giving the listed volumes the user's new password.

use cryptfs_volume::{Error as VolumeError, Location, Passphrase};

use super::account::Account;
use super::channel::{Channel, Passwords};
use super::list;
use crate::advice::Report;
use crate::control::reach::Reached;
use crate::error::{Error, Result, failure};
use crate::output::{self, escape};
use crate::secret::MIN_CHARACTERS;
use crate::trust::{self, Sighting};

/// How a volume comes to have the login password again.
pub const CATCH_UP: &str =
    "to have logins open it, run `cryptfs key change` on it, with the login password as the new passphrase";

/// Changes the passphrase of each listed volume, or says that it stays.
pub fn change(account: &Account, passwords: &Passwords, channel: &Channel) -> Result<()> {
    let entries = list::read_for_login(account).inspect_err(|_| {
        output::tell("warning", "your volumes keep their old passphrase, because their list cannot be read");
    })?;
    let (old, new) = (passwords.old().and_then(passphrase), passwords.current().and_then(passphrase));
    let mut any_follows = false;
    for entry in entries {
        match entry.location().and_then(|location| change_one(&location, old.as_ref(), new.as_ref())) {
            Ok(()) => any_follows = true,
            Err(error) => channel.report(error),
        }
    }
    if any_follows && new.is_some_and(|new| new.char_count() < MIN_CHARACTERS) {
        let line = format!(
            "the new password has fewer than {MIN_CHARACTERS} characters, \
             and whoever gets your encrypted folders can guess at it without limit"
        );
        output::tell("warning", &line);
    }
    Ok(())
}

fn passphrase(password: &[u8]) -> Option<Passphrase> {
    Passphrase::new(str::from_utf8(password).ok()?).ok()
}

fn change_one(location: &Location, old: Option<&Passphrase>, new: Option<&Passphrase>) -> Result<()> {
    let keeps = |reason: &str, hint: &str| {
        failure(format!("the volume in {} keeps its old passphrase: {reason}", escape(&location.dir)), hint)
    };
    let Some(new) = new else {
        let reason = "the new password is empty, too long, not UTF-8 or has a control character";
        return Err(keeps(reason, CATCH_UP));
    };
    // Without the old one, this still finds out whether the volume has the new one already.
    let outcome = Reached::of(location).and_then(|reached| {
        let changed = cryptfs_volume::change_passphrase(&reached.location, old.unwrap_or(new), new);
        let changed = changed.map(|(key, edited)| {
            trust::note(Sighting { place: location, reached: &reached.location, key: &key }, &edited);
        });
        changed.map_err(|error| match error {
            VolumeError::WrongPassphrase { .. } | VolumeError::NotNative { .. } => error.into(),
            other => reached.reword(other.into()),
        })
    });
    outcome.map_err(|error| match error {
        Error::Volume(VolumeError::WrongPassphrase { .. }) if old.is_none() => {
            keeps("the old password was not asked for", CATCH_UP)
        }
        Error::Volume(VolumeError::WrongPassphrase { .. }) => {
            keeps("the old password does not open it", CATCH_UP)
        }
        Error::Volume(VolumeError::NotNative { .. }) => {
            keeps("it is a gocryptfs volume", "give it the new password with `gocryptfs -passwd`")
        }
        // A write that failed may have got as far as the header.
        other => failure(
            format!(
                "the volume in {} may keep its old passphrase: {}",
                escape(&location.dir),
                Report::from(other).line
            ),
            format!("put that right; then, {CATCH_UP}"),
        ),
    })
}
