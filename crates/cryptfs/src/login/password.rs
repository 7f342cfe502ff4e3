//! Giving the listed volumes the user's new password.

use cryptfs_volume::keys::change_passphrase;
use cryptfs_volume::{Location, Passphrase};
use nix::unistd::User;

use super::channel::PamChannel;
use crate::control::handle;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::output::{self, escape};
use crate::secret::MIN_CHARACTERS;
use crate::trust::{ObservedKey, TrustStore};

/// The hint for a volume whose passphrase is no longer the login password.
pub const CATCH_UP: &str =
    "to have logins open it, run `cryptfs passwd` on it, with the login password as the new passphrase";

/// Changes the passphrase of each listed volume, or says that it stays. The old password comes first.
pub fn change(user: &User, passwords: [Option<&[u8]>; 2], channel: &PamChannel) -> Result<()> {
    let (context, entries) = super::read_list(user).inspect_err(|_| {
        output::tell("warning", "your volumes keep their old passphrase, because their list cannot be read");
    })?;
    let [old, new] = passwords.map(|password| Passphrase::new(str::from_utf8(password?).ok()?).ok());
    let mut any_follows = false;
    for entry in entries {
        match entry
            .location()
            .and_then(|location| change_one(&context.trust, &location, old.as_ref(), new.as_ref()))
        {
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

fn change_one(
    trust: &TrustStore,
    location: &Location,
    old: Option<&Passphrase>,
    new: Option<&Passphrase>,
) -> Result<()> {
    let keeps = |reason: &str, hint: &str| {
        Diagnostic::new(
            format!("the volume in {} keeps its old passphrase: {reason}", escape(location.dir())),
            hint,
        )
    };
    let Some(new) = new else {
        let reason = "the new password is empty, too long, not UTF-8 or has a control character";
        return Err(keeps(reason, CATCH_UP));
    };
    // A write that failed may have got as far as the header.
    let may_keep = |error: Diagnostic| {
        Diagnostic::new(
            format!("the volume in {} may keep its old passphrase: {error}", escape(location.dir())),
            format!("put that right; then, {CATCH_UP}"),
        )
    };
    let location = &handle::beneath_view(location).map_err(may_keep)?;
    // Without the old password, this still finds out whether the volume has the new one already.
    match change_passphrase(location, old.unwrap_or(new), new) {
        Ok((key, change)) => {
            trust.note_slots(&ObservedKey::read(location, key.native()?), &change.added, &change.removed);
            Ok(())
        }
        Err(Diagnostic { cause: Some(Cause::WrongPassphrase), .. }) => {
            let why = if old.is_some() { "does not open it" } else { "was not asked for" };
            Err(keeps(&format!("the old password {why}"), CATCH_UP))
        }
        Err(Diagnostic { cause: Some(Cause::NotNative), .. }) => {
            Err(keeps("it is a gocryptfs volume", CATCH_UP))
        }
        Err(other) => Err(may_keep(other)),
    }
}
