//! The callbacks through which unlocking gets its secrets, and the order in which it asks for them and tries them.

use std::path::Path;

use cryptfs_format::header::{
    Attempt, Header, HolderKind, MAX_SLOTS, OfferedSecret, Shortfall, SlotIndex, UnlockError,
};
use cryptfs_format::kdf::Factors;
use cryptfs_format::{KeyFile, MasterKey, NotAuthentic, Passphrase, RecoveryKey, VolumeKey};

use super::IdentityFile;
use crate::diagnostic::{CHECK_TOKEN, Cause, Diagnostic, Result, WRONG_KEY, escape, one_line, quoted};
use crate::gocryptfs::RawPassphrase;
use crate::header::unusable;
use crate::{HeaderFault, memory};

/// Which secret is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnlockMethod {
    /// One that opens the header or config: a passphrase, a key file or an identity.
    Slots,
    /// The recovery key, or the master key of a gocryptfs volume. The header may be lost then.
    RecoveryKey,
}

/// The secrets that are named beforehand. With any of them, no slot of a passphrase alone is tried.
#[derive(Default)]
pub struct KeyFiles {
    /// Key files.
    pub files: Vec<KeyFile>,
    /// Identity files.
    pub identities: Vec<IdentityFile>,
}

/// Asks for a volume's secrets. `subject` is what a prompt should name: the folder, or the header of a further key.
pub trait Secrets {
    /// A native volume's passphrase.
    fn passphrase(&self, subject: &Path) -> Result<Passphrase>;
    /// The key files and identities to try on a native volume, before any passphrase.
    fn key_files(&self) -> Result<KeyFiles>;
    /// A passphrase to go with a key file or, with `shortfall`, for one more share. There may be none.
    fn further_passphrase(&self, subject: &Path, shortfall: Option<&Shortfall>)
    -> Result<Option<Passphrase>>;
    /// A native volume's recovery key.
    fn recovery_key(&self, subject: &Path) -> Result<RecoveryKey>;
    /// A gocryptfs volume's passphrase.
    fn raw_passphrase(&self, subject: &Path) -> Result<RawPassphrase>;
    /// A gocryptfs volume's master key.
    fn master_key(&self, subject: &Path) -> Result<MasterKey>;
}

/// The slot that the secrets have opened, with its key.
type OpenedSlot = Result<(SlotIndex, VolumeKey)>;

/// Tries secrets on headers. It keeps the passphrases that it has asked for, so that the spare can be tried without asking again.
pub(crate) struct Credentials<'a, S> {
    secrets: &'a S,
    subject: &'a Path,
    keys: KeyFiles,
    passphrases: Vec<Passphrase>,
}

/// Why the trying ended early.
enum Stop {
    Opened(SlotIndex, VolumeKey),
    Forged,
    NotGiven(Diagnostic),
}

impl<'a, S: Secrets> Credentials<'a, S> {
    pub(crate) fn new(secrets: &'a S, subject: &'a Path) -> Result<Self> {
        Ok(Self { secrets, subject, keys: secrets.key_files()?, passphrases: Vec::new() })
    }

    /// The outer error means that a secret could not be read. `path` is the header's, for errors.
    pub(crate) fn open(&mut self, header: &Header, path: &Path) -> Result<OpenedSlot> {
        if self.is_passphrase_only() && !header.takes(HolderKind::Passphrase) {
            return Ok(Err(Diagnostic::new(
                format!("no slot of {} opens with a passphrase alone", escape(path)),
                "pass --key-file, --identity or --recovery-key; `cryptfs key list` shows the slots",
            )
            .with_code(WRONG_KEY)));
        }
        let mut attempt = Attempt::new(header, memory::available());
        let failure = match self.offer_all(header, &mut attempt) {
            Err(Stop::Opened(slot, key)) => return Ok(Ok((slot, key))),
            Err(Stop::NotGiven(error)) => return Err(error),
            Err(Stop::Forged) => UnlockError::NotAuthentic,
            Ok(()) => attempt.failure,
        };
        Ok(Err(match (failure, &attempt.plugin_error, nearest(attempt.shortfalls())) {
            (UnlockError::NotAuthentic, ..) => unusable(path, HeaderFault::NotAuthentic),
            (UnlockError::OutOfMemory(cause), ..) => cause.into(),
            (_, Some(message), _) => Diagnostic::new(
                format!("a plugin failed to unlock {}: {}", escape(path), one_line(message)),
                CHECK_TOKEN,
            ),
            (_, _, Some(shortfall)) => too_few(path, &shortfall),
            _ if self.is_passphrase_only() => wrong_passphrase(path),
            _ if self.may_open_pair_slot(header) => Diagnostic::new(
                format!("wrong key file or passphrase for {}", escape(path)),
                "`cryptfs key list` shows the slots; some take a passphrase with the key file",
            )
            .with_code(WRONG_KEY),
            _ => Diagnostic::new(
                format!("wrong key file or identity for {}", escape(path)),
                "`cryptfs key list` shows the slots; a key file must be the same to the last byte",
            )
            .with_cause(Cause::WrongKeyFile)
            .with_code(WRONG_KEY),
        }))
    }

    fn is_passphrase_only(&self) -> bool {
        self.keys.files.is_empty() && self.keys.identities.is_empty()
    }

    fn may_open_pair_slot(&self, header: &Header) -> bool {
        !self.keys.files.is_empty() && header.takes(HolderKind::PassphraseAndKeyFile)
    }

    /// Tries key files, then identities, then as many passphrases as bring a slot nearer to opening.
    fn offer_all(&mut self, header: &Header, attempt: &mut Attempt<'_>) -> Result<(), Stop> {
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
    fn passphrase(&mut self, number: usize, shortfall: Option<&Shortfall>) -> Result<Option<Passphrase>> {
        if number == 0 && self.passphrases.is_empty() && self.is_passphrase_only() {
            self.passphrases.push(self.secrets.passphrase(self.subject)?);
        } else if number == self.passphrases.len() {
            self.passphrases.extend(self.secrets.further_passphrase(self.subject, shortfall)?);
        }
        Ok(self.passphrases.get(number).cloned())
    }
}

fn offer(attempt: &mut Attempt<'_>, offer: OfferedSecret<'_>) -> Result<(), Stop> {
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

pub(super) fn wrong_passphrase(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("wrong passphrase for {}", escape(path)),
        "try again (spaces count, also at the line's end); if it is lost, \
         `cryptfs passwd --recovery-key` sets a new one",
    )
    .with_code(WRONG_KEY)
    .with_cause(Cause::WrongPassphrase)
}

fn too_few(path: &Path, Shortfall { label, opened, threshold, .. }: &Shortfall) -> Diagnostic {
    Diagnostic::new(
        format!(
            "the slot {} of {} takes {threshold} members together, and got {opened}",
            quoted(label),
            escape(path)
        ),
        "give --identity, --key-file or --passphrase-file once for each member",
    )
    .with_code(WRONG_KEY)
}
