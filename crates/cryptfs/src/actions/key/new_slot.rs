//! Checks what was named for a new slot, and gathers the secrets and public keys that are to open it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgAction, Args};
use cryptfs_volume::Location;
use cryptfs_volume::keys::{
    Factors, HolderKind, KdfBudget, KdfCost, KeyFile, MAX_SLOTS, SlotAccess, SlotHolder, SlotInfo, SlotLabel,
};

use super::recipient;
use crate::actions::init;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::open::Unlocker;
use crate::output::slots::quoted;
use crate::secret::{SecretInput, SecretSource, new_key_file};
use crate::values;

/// The secrets and public keys that the user has named for a new slot. If there are none, it takes one passphrase.
#[derive(Args)]
#[command(next_help_heading = "For the new slot")]
pub struct SlotRequest {
    /// An age recipient or SSH public key, or a file that holds one
    #[arg(long, value_name = "KEY", value_hint = clap::ValueHint::AnyPath)]
    pub recipient: Vec<OsString>,
    /// Split the slot, so that it takes K of the recipients, key files and passphrases that are named
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u8).range(2..=MAX_SLOTS as i64))]
    pub threshold: Option<u8>,
    #[command(flatten)]
    pub secrets: NewSecrets,
}

/// The part of a [`SlotRequest`] that `key recover` takes too.
#[derive(Args)]
#[command(next_help_heading = "For the new slot")]
pub struct NewSecrets {
    /// Read a new passphrase from the pipe's next line, else a prompt [default, if nothing else is named]
    #[arg(long, action = ArgAction::Count)]
    pub new_passphrase: u8,
    /// Read a new passphrase from the first line of FILE
    #[arg(long, value_name = "FILE")]
    pub new_passphrase_file: Vec<PathBuf>,
    /// Use all of FILE as the new secret; with a new passphrase, the slot takes both
    #[arg(long, value_name = "FILE")]
    pub new_key_file: Vec<PathBuf>,
    /// Make the new secret cheap to try, and so to guess: for tests
    #[arg(long, value_name = "COST", value_parser = values::kdf_cost())]
    pub kdf_cost: Option<KdfCost>,
    /// Accept a passphrase of under 16 characters, or a key file of under 16 bytes
    #[arg(long)]
    pub allow_short_passphrase: bool,
}

/// A new slot that has passed every check that needs no passphrase.
pub(super) struct SlotPlan<'a> {
    input: &'a SecretInput,
    new: &'a SlotRequest,
    public_keys: Vec<SlotHolder>,
    /// The comment of the public key that opens the slot alone.
    pub(super) comment: Option<SlotLabel>,
    key_files: Vec<KeyFile>,
    /// The file of each passphrase, or `None` for one that comes from the input.
    passphrases: Vec<Option<&'a Path>>,
    /// Whether the passphrase is there only because nothing was named.
    is_default: bool,
}

impl<'a> SlotPlan<'a> {
    /// Reads the public keys and key files.
    pub(super) fn of(new: &'a SlotRequest, unlocker: &Unlocker<'a>) -> Result<Self> {
        let named: Vec<_> = new.recipient.iter().map(|key| recipient::read(key)).collect::<Result<_>>()?;
        let comment = named.first().filter(|_| new.threshold.is_none()).and_then(|key| key.comment.clone());
        let public_keys = Vec::from_iter(named.into_iter().map(|key| key.holder));
        let secrets = &new.secrets;
        let mut passphrases = Vec::from_iter(secrets.new_passphrase_file.iter().map(|file| Some(&**file)));
        passphrases.extend((0..secrets.new_passphrase).map(|_| None));
        check_counts(new.threshold, public_keys.len(), secrets.new_key_file.len(), passphrases.len())?;
        let is_default = public_keys.is_empty() && secrets.new_key_file.is_empty() && passphrases.is_empty();
        passphrases.extend(is_default.then_some(None));
        let read = |file: &PathBuf| new_key_file(file, unlocker.location(), secrets.allow_short_passphrase);
        let key_files: Vec<_> = secrets.new_key_file.iter().map(read).collect::<Result<_>>()?;
        check_distinct(&Vec::from_iter(public_keys.iter().map(SlotHolder::public_key)))?;
        check_distinct(&key_files)?;
        Ok(Self {
            input: &unlocker.context.input,
            new,
            public_keys,
            comment,
            key_files,
            passphrases,
            is_default,
        })
    }

    /// How much of the cap on slots it takes.
    pub(super) fn envelope_count(&self) -> usize {
        self.new
            .threshold
            .map_or(1, |_| self.public_keys.len() + self.key_files.len() + self.passphrases.len())
    }

    /// A slot must not become weaker because a flag was left out.
    pub(super) fn check_replaces(&self, old: &SlotInfo) -> Result<()> {
        let is_split = self.new.threshold.is_some();
        let has_one_factor = !is_split && self.key_files.len() + self.passphrases.len() == 1;
        let label = quoted(&old.label);
        let (line, hint) = match old.holders[..] {
            [(HolderKind::Passphrase, _)] => return Ok(()),
            [(HolderKind::PassphraseAndKeyFile, _)] if has_one_factor => (
                format!("the slot {label} takes a passphrase and a key file"),
                "name both, also if one stays: --new-key-file with --new-passphrase or --new-passphrase-file",
            ),
            _ if old.threshold.is_some() && !is_split => (
                format!("the slot {label} takes several members together, and is replaced as a whole"),
                "name all of them again, with --threshold; for a slot of another kind, use `key add` and `key remove`",
            ),
            _ if self.is_default => (
                format!("the slot {label} is not a passphrase's"),
                "say what is to open it, with --recipient, --new-key-file or --new-passphrase",
            ),
            _ => return Ok(()),
        };
        Err(Diagnostic::usage(line, hint))
    }

    /// Fails if the machine has too little memory to derive a key.
    pub(super) fn budget(&self) -> Result<KdfBudget> {
        KdfBudget::of(self.new.secrets.kdf_cost.unwrap_or_default())
    }

    /// Asks for the passphrases, and gives one secret for each holder that is not a public key.
    pub(super) fn factors(&self, location: &Location) -> Result<Vec<Factors>> {
        let ask = |file| {
            let source = SecretSource::new(self.input, file);
            let answer = source.new_passphrase(&location.subject(), self.new.secrets.allow_short_passphrase);
            answer.map_err(|error| missing_from_pipe(source, error))
        };
        if let (None, [file], [key_file]) = (self.new.threshold, &self.passphrases[..], &self.key_files[..]) {
            return Ok(vec![Factors::PassphraseAndKeyFile(ask(*file)?, key_file.clone())]);
        }
        let mut factors = Vec::from_iter(self.key_files.iter().cloned().map(Factors::KeyFile));
        for &file in &self.passphrases {
            factors.push(Factors::Passphrase(ask(file)?));
            check_distinct(&factors)?;
        }
        Ok(factors)
    }

    /// Asks for the passphrases, and runs the KDF for each secret. Also gives those secrets.
    pub(super) fn access(&self, location: &Location) -> Result<(SlotAccess, Vec<Factors>)> {
        let (mut holders, mut factors) = (self.public_keys.clone(), Vec::new());
        if !self.key_files.is_empty() || !self.passphrases.is_empty() {
            let budget = self.budget()?;
            factors = self.factors(location)?;
            holders.extend(budget.holders(&factors)?);
            init::warn_of_cost(budget);
        }
        let access = match self.new.threshold {
            Some(threshold) => SlotAccess::shared(threshold, holders).expect("the counts have been checked"),
            None => SlotAccess::of(holders.remove(0)),
        };
        Ok((access, factors))
    }
}

/// Says where a new passphrase goes, if `error` is that the pipe had none.
pub(super) fn missing_from_pipe(source: SecretSource<'_>, error: Diagnostic) -> Diagnostic {
    if !matches!(error.cause, Some(Cause::EmptyPassphrase)) || !source.is_pipe() {
        return error;
    }
    let hint = "give it on the line after the present secret, or with --new-passphrase-file";
    Diagnostic::new("standard input has no new passphrase", hint)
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
