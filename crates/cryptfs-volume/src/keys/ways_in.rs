//! The order in which secrets are tried, and when a passphrase is asked for.

use std::path::Path;

use cryptfs_format::header::{Attempt, Header, Offer, SlotIndex, UnlockError};
use cryptfs_format::{NotAuthentic, Passphrase, VolumeKey};

use super::{Factors, HolderKind, Identity, KeyFile, MAX_SLOTS, Refusal, Shortfall};
use crate::{Error, HeaderFault, Secrets, memory};

/// The secrets that are named beforehand. With any of them, no slot of a passphrase alone is tried.
#[derive(Default)]
pub struct Keys {
    /// Key files.
    pub files: Vec<KeyFile>,
    /// Identity files.
    pub identities: Vec<Identity>,
}

/// What a header made of the secrets.
pub type Outcome = Result<(SlotIndex, VolumeKey), Error>;

/// Keeps what it is told, so that the spare can be tried without asking again.
pub struct Credentials<'a, S> {
    secrets: &'a S,
    subject: &'a Path,
    keys: Keys,
    passphrases: Vec<Passphrase>,
}

/// Why the trying ended early.
enum Stop<E> {
    Opened(SlotIndex, VolumeKey),
    Forged,
    NotGiven(E),
}

impl<'a, S: Secrets> Credentials<'a, S> {
    pub fn new(secrets: &'a S, subject: &'a Path) -> Result<Self, S::Error> {
        Ok(Self { secrets, subject, keys: secrets.keys()?, passphrases: Vec::new() })
    }

    /// The outer error is a secret's that could not be had. `path` is the header's.
    pub fn open(&mut self, header: &Header, path: &Path) -> Result<Outcome, S::Error> {
        if self.is_bare() && !header.takes(HolderKind::Passphrase) {
            return Ok(Err(Refusal::NoPassphraseSlot.at(path)));
        }
        let mut attempt = Attempt::new(header, memory::available());
        let failure = match self.offer_all(header, &mut attempt) {
            Err(Stop::Opened(slot, key)) => return Ok(Ok((slot, key))),
            Err(Stop::NotGiven(error)) => return Err(error),
            Err(Stop::Forged) => UnlockError::NotAuthentic,
            Ok(()) => attempt.failure(),
        };
        Ok(Err(match (failure, attempt.complaint(), nearest(attempt.shortfalls())) {
            (UnlockError::NotAuthentic, ..) => {
                Error::HeaderDamaged { path: path.into(), fault: HeaderFault::NotAuthentic }
            }
            (UnlockError::OutOfMemory(cause), ..) => cause.into(),
            (_, Some(words), _) => Refusal::PluginFailed(words.into()).at(path),
            (_, _, Some(shortfall)) => Refusal::TooFew(shortfall).at(path),
            _ if self.is_bare() => Error::WrongPassphrase { path: path.into() },
            _ => Refusal::WrongKeys { has_pair: self.may_pair(header) }.at(path),
        }))
    }

    fn is_bare(&self) -> bool {
        self.keys.files.is_empty() && self.keys.identities.is_empty()
    }

    fn may_pair(&self, header: &Header) -> bool {
        !self.keys.files.is_empty() && header.takes(HolderKind::Both)
    }

    fn offer_all(&mut self, header: &Header, attempt: &mut Attempt<'_>) -> Result<(), Stop<S::Error>> {
        for file in &self.keys.files {
            offer(attempt, Offer::Factors(&Factors::KeyFile(file.clone())))?;
        }
        for identity in self.keys.identities.iter().flat_map(|file| &file.0) {
            offer(attempt, Offer::Identity(&**identity))?;
        }
        let opened = |attempt: &Attempt<'_>| attempt.shortfalls().map(|it| it.opened).sum::<usize>();
        for number in 0..MAX_SLOTS {
            let shortfall = nearest(attempt.shortfalls().filter(|it| it.takes_passphrase));
            let is_due = shortfall.is_some() || (number == 0 && (self.is_bare() || self.may_pair(header)));
            if !is_due {
                break;
            }
            let Some(passphrase) = self.passphrase(number, shortfall.as_ref()).map_err(Stop::NotGiven)?
            else {
                break;
            };
            let before = opened(attempt);
            for file in &self.keys.files {
                offer(attempt, Offer::Factors(&Factors::Both(passphrase.clone(), file.clone())))?;
            }
            let alone = Factors::Passphrase(passphrase);
            offer(
                attempt,
                if self.is_bare() { Offer::Factors(&alone) } else { Offer::ShareFactors(&alone) },
            )?;
            // A wrong passphrase ends the command, here as everywhere.
            if opened(attempt) == before {
                break;
            }
        }
        Ok(())
    }

    fn passphrase(
        &mut self,
        number: usize,
        shortfall: Option<&Shortfall>,
    ) -> Result<Option<Passphrase>, S::Error> {
        if number == 0 && self.passphrases.is_empty() && self.is_bare() {
            self.passphrases.push(self.secrets.passphrase(self.subject)?);
        } else if number == self.passphrases.len() {
            self.passphrases.extend(self.secrets.further_passphrase(self.subject, shortfall)?);
        }
        Ok(self.passphrases.get(number).cloned())
    }
}

fn offer<E>(attempt: &mut Attempt<'_>, offer: Offer<'_>) -> Result<(), Stop<E>> {
    match attempt.offer(offer) {
        Ok(None) => Ok(()),
        Ok(Some((slot, key))) => Err(Stop::Opened(slot, key)),
        Err(NotAuthentic) => Err(Stop::Forged),
    }
}

fn nearest(shortfalls: impl Iterator<Item = Shortfall>) -> Option<Shortfall> {
    shortfalls.min_by_key(|it| it.threshold.saturating_sub(it.opened))
}
