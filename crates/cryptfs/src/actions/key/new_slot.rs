//! Checks what was named for a new slot, and gathers the secrets and public keys that are to open it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cryptfs_volume::keys::{Access, Factors, Holder, KdfBudget, KdfCost, KeyFile, MAX_SLOTS};
use cryptfs_volume::{Location, Passphrase};

use super::recipient;
use crate::actions::init;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::open::Unlocker;
use crate::secret::{SecretInput, SecretSource, new_key_file};

/// The secrets and public keys that the user has named for a new slot. If there are none, it takes one passphrase.
pub struct NewSlot {
    /// Public keys, or files that hold one.
    pub recipients: Vec<OsString>,
    pub key_files: Vec<PathBuf>,
    /// The file of each passphrase, or `None` for one that comes from the input.
    pub passphrases: Vec<Option<PathBuf>>,
    /// How many of those must come together, if the slot is split.
    pub threshold: Option<u8>,
    pub kdf_cost: KdfCost,
    pub allow_short_passphrase: bool,
}

/// A new slot that has passed every check that needs no passphrase.
pub(super) struct SlotPlan<'a> {
    input: &'a SecretInput,
    new: &'a NewSlot,
    public_keys: Vec<Holder>,
    key_files: Vec<KeyFile>,
    passphrases: Vec<Option<&'a Path>>,
    /// Whether the passphrase is there only because nothing was named.
    pub(super) is_default: bool,
}

impl<'a> SlotPlan<'a> {
    /// Reads the public keys and key files.
    pub(super) fn of(new: &'a NewSlot, unlocker: &Unlocker<'a>) -> Result<Self> {
        let public_keys: Vec<_> =
            new.recipients.iter().map(|key| recipient::read(key)).collect::<Result<_>>()?;
        let mut passphrases = Vec::from_iter(new.passphrases.iter().map(Option::as_deref));
        check_counts(new.threshold, public_keys.len(), new.key_files.len(), passphrases.len())?;
        let is_default = public_keys.is_empty() && new.key_files.is_empty() && passphrases.is_empty();
        passphrases.extend(is_default.then_some(None));
        let key_files = new
            .key_files
            .iter()
            .map(|file| new_key_file(file, unlocker.location(), new.allow_short_passphrase));
        let key_files: Vec<_> = key_files.collect::<Result<_>>()?;
        check_distinct(&Vec::from_iter(public_keys.iter().map(Holder::public_key)))?;
        check_distinct(&key_files)?;
        Ok(Self { input: &unlocker.context.input, new, public_keys, key_files, passphrases, is_default })
    }

    /// How much of the cap on slots it takes.
    pub(super) fn weight(&self) -> usize {
        self.new
            .threshold
            .map_or(1, |_| self.public_keys.len() + self.key_files.len() + self.passphrases.len())
    }

    /// Whether a passphrase alone or a key file alone is to open it.
    pub(super) fn has_one_factor(&self) -> bool {
        self.new.threshold.is_none() && self.key_files.len() + self.passphrases.len() == 1
    }

    /// Whether it takes several members together.
    pub(super) fn is_split(&self) -> bool {
        self.new.threshold.is_some()
    }

    /// Whether it takes a private key, which nobody has yet shown to have.
    pub(super) fn has_public_key(&self) -> bool {
        !self.public_keys.is_empty()
    }

    /// Fails if the machine has too little memory to derive a key.
    pub(super) fn budget(&self) -> Result<KdfBudget> {
        Ok(KdfBudget::of(self.new.kdf_cost)?)
    }

    /// Asks for the passphrases, and gives one secret for each holder that is not a public key.
    pub(super) fn factors(&self, location: &Location) -> Result<Vec<Factors>> {
        let ask = |file| {
            new_passphrase(SecretSource::new(self.input, file), location, self.new.allow_short_passphrase)
        };
        if let (None, [file], [key_file]) = (self.new.threshold, &self.passphrases[..], &self.key_files[..]) {
            return Ok(vec![Factors::Both(ask(*file)?, key_file.clone())]);
        }
        let mut factors = Vec::from_iter(self.key_files.iter().cloned().map(Factors::KeyFile));
        for &file in &self.passphrases {
            factors.push(Factors::Passphrase(ask(file)?));
            check_distinct(&factors)?;
        }
        Ok(factors)
    }

    /// Asks for the passphrases, and runs the KDF for each secret.
    pub(super) fn access(&self, location: &Location) -> Result<Access> {
        let mut holders = self.public_keys.clone();
        if !self.key_files.is_empty() || !self.passphrases.is_empty() {
            let budget = self.budget()?;
            holders.extend(budget.holders(&self.factors(location)?)?);
            init::warn_of_cost(budget);
        }
        Ok(match self.new.threshold {
            Some(threshold) => Access::shared(threshold, holders).expect("the counts have been checked"),
            None => Access::of(holders.remove(0)),
        })
    }
}

fn new_passphrase(source: SecretSource<'_>, location: &Location, allow_short: bool) -> Result<Passphrase> {
    match source.new_passphrase(&location.subject(), allow_short) {
        Err(error) if error.cause == Some(Cause::EmptyPassphrase) && source.is_pipe() => {
            let hint = "give it on the line after the present secret, or with --new-passphrase-file";
            Err(Diagnostic::new("standard input has no new passphrase", hint))
        }
        answer => answer,
    }
}

fn check_counts(
    threshold: Option<u8>,
    public_keys: usize,
    key_files: usize,
    passphrases: usize,
) -> Result<()> {
    let all = public_keys + key_files + passphrases;
    let (line, hint) = match threshold {
        None if all > 1 && (public_keys, key_files, passphrases) != (0, 1, 1) => (
            "a slot takes one public key, one passphrase, one key file, or one each of the last two".into(),
            "add them one at a time, or pass --threshold for a slot that takes several members together",
        ),
        Some(threshold) if all < threshold.into() => (
            format!("--threshold {threshold} needs at least {threshold} members, and got {all}"),
            "name each with --recipient, --new-key-file, --new-passphrase-file or --new-passphrase",
        ),
        Some(_) if all > MAX_SLOTS => (format!("a slot has at most {MAX_SLOTS} members"), "name fewer"),
        _ => return Ok(()),
    };
    Err(Diagnostic::usage(line, hint))
}

fn check_distinct<T: PartialEq>(members: &[T]) -> Result<()> {
    if members.iter().enumerate().any(|(index, member)| members[..index].contains(member)) {
        let hint = "one person would count twice: give each member a secret of their own";
        return Err(Diagnostic::new("two members of the slot have the same key or passphrase", hint));
    }
    Ok(())
}
