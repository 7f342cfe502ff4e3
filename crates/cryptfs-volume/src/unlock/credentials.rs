//! The order in which secrets are tried, and when a passphrase is asked for.

use std::path::Path;

use cryptfs_format::header::{
    Attempt, Header, HolderKind, MAX_SLOTS, OfferedSecret, Shortfall, SlotIndex, UnlockError,
};
use cryptfs_format::kdf::Factors;
use cryptfs_format::{NotAuthentic, Passphrase, VolumeKey};

use super::{KeyFiles, Secrets};
use crate::{Error, HeaderFault, SlotError, memory};

/// The slot that the secrets have opened, with its key.
type OpenedSlot = Result<(SlotIndex, VolumeKey), Error>;

/// Tries secrets on headers. It keeps the passphrases that it has asked for, so that the spare can be tried without asking again.
pub(crate) struct Credentials<'a, S> {
    secrets: &'a S,
    subject: &'a Path,
    keys: KeyFiles,
    passphrases: Vec<Passphrase>,
}

/// Why the trying ended early.
enum Stop<E> {
    Opened(SlotIndex, VolumeKey),
    Forged,
    NotGiven(E),
}

impl<'a, S: Secrets> Credentials<'a, S> {
    pub(crate) fn new(secrets: &'a S, subject: &'a Path) -> Result<Self, S::Error> {
        Ok(Self { secrets, subject, keys: secrets.key_files()?, passphrases: Vec::new() })
    }

    /// The outer error means that a secret could not be read. `path` is the header's, for errors.
    pub(crate) fn open(&mut self, header: &Header, path: &Path) -> Result<OpenedSlot, S::Error> {
        if self.is_passphrase_only() && !header.takes(HolderKind::Passphrase) {
            return Ok(Err(SlotError::NoPassphraseSlot.at(path)));
        }
        let mut attempt = Attempt::new(header, memory::available());
        let failure = match self.offer_all(header, &mut attempt) {
            Err(Stop::Opened(slot, key)) => return Ok(Ok((slot, key))),
            Err(Stop::NotGiven(error)) => return Err(error),
            Err(Stop::Forged) => UnlockError::NotAuthentic,
            Ok(()) => attempt.failure(),
        };
        Ok(Err(match (failure, attempt.plugin_error(), nearest(attempt.shortfalls())) {
            (UnlockError::NotAuthentic, ..) => {
                Error::HeaderDamaged { path: path.into(), fault: HeaderFault::NotAuthentic }
            }
            (UnlockError::OutOfMemory(cause), ..) => cause.into(),
            (_, Some(message), _) => SlotError::PluginFailed(message.into()).at(path),
            (_, _, Some(shortfall)) => SlotError::TooFew(shortfall).at(path),
            _ if self.is_passphrase_only() => Error::WrongPassphrase { path: path.into() },
            _ => SlotError::WrongKeys { has_pair: self.may_open_pair_slot(header) }.at(path),
        }))
    }

    fn is_passphrase_only(&self) -> bool {
        self.keys.files.is_empty() && self.keys.identities.is_empty()
    }

    fn may_open_pair_slot(&self, header: &Header) -> bool {
        !self.keys.files.is_empty() && header.takes(HolderKind::PassphraseAndKeyFile)
    }

    /// Tries key files, then identities, then as many passphrases as bring a slot nearer to opening.
    fn offer_all(&mut self, header: &Header, attempt: &mut Attempt<'_>) -> Result<(), Stop<S::Error>> {
        for file in &self.keys.files {
            offer(attempt, OfferedSecret::Factors(&Factors::KeyFile(file.clone())))?;
        }
        for identity in self.keys.identities.iter().flat_map(|file| &file.0) {
            offer(attempt, OfferedSecret::Identity(&**identity))?;
        }
        let opened = |attempt: &Attempt<'_>| attempt.shortfalls().map(|it| it.opened).sum::<usize>();
        for number in 0..MAX_SLOTS {
            let shortfall = nearest(attempt.shortfalls().filter(|it| it.takes_passphrase));
            let is_due = shortfall.is_some()
                || (number == 0 && (self.is_passphrase_only() || self.may_open_pair_slot(header)));
            if !is_due {
                break;
            }
            let Some(passphrase) = self.passphrase(number, shortfall.as_ref()).map_err(Stop::NotGiven)?
            else {
                break;
            };
            let before = opened(attempt);
            for file in &self.keys.files {
                let both = Factors::PassphraseAndKeyFile(passphrase.clone(), file.clone());
                offer(attempt, OfferedSecret::Factors(&both))?;
            }
            let alone = Factors::Passphrase(passphrase);
            match self.is_passphrase_only() {
                true => offer(attempt, OfferedSecret::Factors(&alone))?,
                false => offer(attempt, OfferedSecret::ShareFactors(&alone))?,
            }
            // A wrong passphrase is not asked for again.
            if opened(attempt) == before {
                break;
            }
        }
        Ok(())
    }

    /// The passphrase with this number, which is asked for only once.
    fn passphrase(
        &mut self,
        number: usize,
        shortfall: Option<&Shortfall>,
    ) -> Result<Option<Passphrase>, S::Error> {
        if number == 0 && self.passphrases.is_empty() && self.is_passphrase_only() {
            self.passphrases.push(self.secrets.passphrase(self.subject)?);
        } else if number == self.passphrases.len() {
            self.passphrases.extend(self.secrets.further_passphrase(self.subject, shortfall)?);
        }
        Ok(self.passphrases.get(number).cloned())
    }
}

fn offer<E>(attempt: &mut Attempt<'_>, offer: OfferedSecret<'_>) -> Result<(), Stop<E>> {
    match attempt.offer(offer) {
        Ok(None) => Ok(()),
        Ok(Some((slot, key))) => Err(Stop::Opened(slot, key)),
        Err(NotAuthentic) => Err(Stop::Forged),
    }
}

/// The split slot that lacks the fewest shares.
fn nearest(shortfalls: impl Iterator<Item = Shortfall>) -> Option<Shortfall> {
    shortfalls.min_by_key(|it| it.threshold.saturating_sub(it.opened))
}
