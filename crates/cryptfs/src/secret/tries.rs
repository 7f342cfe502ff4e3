//! What follows a secret that does not open the volume: another try for a person, and a person for a remembered secret.

use super::source::with_tries;
use super::{KeyringUse, NamedSecrets, SecretReader};
use crate::diagnostic::{Cause, Diagnostic, Result, WRONG_KEY, warn};

/// Whether another passphrase could mend `error`.
fn is_wrong_secret(error: &Diagnostic) -> bool {
    match error.cause {
        Some(Cause::UnusablePassphrase | Cause::EmptyPassphrase) => true,
        Some(Cause::WrongKeyFile) => false,
        _ => error.code == WRONG_KEY,
    }
}

impl SecretReader {
    /// Calls `unlock` with a reader of these secrets, and again if other secrets may open the volume.
    pub fn try_each<T>(&self, unlock: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let named = self.named();
        let (outcome, reader) =
            self.try_keyring(&unlock).unwrap_or_else(|| self.try_as_typed(named, &unlock));
        match outcome {
            Err(error) if named.is_remembered && named.names_any() && reader.has_bad_source(&error) => {
                let hint = "give the passphrase this time; to remember another way, \
                            run `cryptfs open DIR VIEW` with its flags";
                if !self.has_input() {
                    return Err(error);
                }
                warn(&error.message, hint);
                self.try_as_typed(&NamedSecrets::default(), &unlock).0
            }
            Ok(key) => reader.save_passphrase().map(|()| key),
            failure => failure,
        }
    }

    /// Gives `None`, after a warning, if the passphrase has to come from elsewhere.
    fn try_keyring<T>(&self, unlock: impl Fn(&Self) -> Result<T>) -> Option<(Result<T>, Self)> {
        const REPLACE: &str =
            "run `cryptfs open` on the volume with --remember, which saves the passphrase again";
        let Some(KeyringUse::Read(item)) = &self.named().keyring else { return None };
        match item.read().map(|found| found.map(|it| self.restart(self.named()).giving_first(it))) {
            Ok(Some(reader)) => match unlock(&reader) {
                Err(error) if is_wrong_secret(&error) => {
                    warn("the passphrase in the keyring does not open the volume", REPLACE)
                }
                outcome => return Some((outcome, reader)),
            },
            Ok(None) => warn("the keyring does not have the passphrase", REPLACE),
            Err(error) => warn(error.message, "give the passphrase this time"),
        }
        None
    }

    /// Also gives the reader of the last try.
    fn try_as_typed<T>(
        &self,
        named: &NamedSecrets,
        unlock: impl Fn(&Self) -> Result<T>,
    ) -> (Result<T>, Self) {
        let last = std::cell::RefCell::new(self.restart(named));
        let outcome = with_tries(
            || {
                last.replace(self.restart(named));
                unlock(&last.borrow())
            },
            |error| last.borrow().was_typed() && is_wrong_secret(error),
        );
        (outcome, last.into_inner())
    }

    /// Whether `error` is the fault of a file or command, and not of a person or the volume.
    fn has_bad_source(&self, error: &Diagnostic) -> bool {
        matches!(error.cause, Some(Cause::WrongKeyFile))
            || (!self.was_typed() && (error.code == WRONG_KEY || self.has_failed()))
    }
}
