//! From the flags for a new slot to those who are to open it.

use std::path::Path;

use cryptfs_volume::keys::{Access, Factors, Holder, KeyFile, MAX_SLOTS};
use cryptfs_volume::{Location, Passphrase, PassphraseError, Pricing};

use super::public_key;
use crate::args::key::{NewSecrets, NewSlot};
use crate::commands::init;
use crate::error::{Error, Result, failure, usage};
use crate::secret::{Source, new_key_file};

/// All that is known of a new slot before a passphrase is asked for.
pub(super) struct Plan<'a> {
    args: &'a NewSecrets,
    threshold: Option<u8>,
    public_keys: Vec<Holder>,
    key_files: Vec<KeyFile>,
    /// Each one's file, if it has one.
    passphrases: Vec<Option<&'a Path>>,
    /// Whether the passphrase is there only because nothing was named.
    pub(super) is_default: bool,
}

impl<'a> Plan<'a> {
    /// Reads the public keys and key files, for the volume at `place`.
    pub(super) fn of(args: &'a NewSlot, place: &Location) -> Result<Self> {
        let public_keys = args.recipient.iter().map(|key| public_key::read(key)).collect::<Result<_>>()?;
        Self::new(&args.secrets, args.threshold, public_keys, place)
    }

    /// The same for a slot of a passphrase, a key file or both.
    pub(super) fn of_secrets(args: &'a NewSecrets, place: &Location) -> Result<Self> {
        Self::new(args, None, Vec::new(), place)
    }

    fn new(
        args: &'a NewSecrets,
        threshold: Option<u8>,
        public_keys: Vec<Holder>,
        place: &Location,
    ) -> Result<Self> {
        let mut passphrases =
            Vec::from_iter(args.new_passphrase_file.iter().map(|file| Some(file.as_path())));
        passphrases.extend((0..args.new_passphrase).map(|_| None));
        check_counts(threshold, public_keys.len(), args.new_key_file.len(), passphrases.len())?;
        let is_default = public_keys.is_empty() && args.new_key_file.is_empty() && passphrases.is_empty();
        passphrases.extend(is_default.then_some(None));
        let key_files =
            args.new_key_file.iter().map(|file| new_key_file(file, place, args.allow_short_passphrase));
        let key_files: Vec<_> = key_files.collect::<Result<_>>()?;
        check_distinct(&Vec::from_iter(public_keys.iter().map(Holder::public_key)))?;
        check_distinct(&key_files)?;
        Ok(Self { args, threshold, public_keys, key_files, passphrases, is_default })
    }

    /// How much of the cap on slots it takes.
    pub(super) fn weight(&self) -> usize {
        self.threshold.map_or(1, |_| self.public_keys.len() + self.key_files.len() + self.passphrases.len())
    }

    /// Whether a passphrase alone or a key file alone is to open it.
    pub(super) fn has_one_factor(&self) -> bool {
        self.threshold.is_none() && self.key_files.len() + self.passphrases.len() == 1
    }

    /// Whether it takes several members together.
    pub(super) fn is_split(&self) -> bool {
        self.threshold.is_some()
    }

    /// Whether nothing has shown that anyone can open it.
    pub(super) fn has_public_key(&self) -> bool {
        !self.public_keys.is_empty()
    }

    /// Fails if the machine has too little memory to derive a key.
    pub(super) fn pricing(&self) -> Result<Pricing> {
        Ok(Pricing::of(init::kdf_cost(self.args.kdf_cost))?)
    }

    /// Asks for the passphrases, and gives one secret for each holder that is not a public key.
    pub(super) fn factors(&self, place: &Location) -> Result<Vec<Factors>> {
        let ask = |file| new_passphrase(Source::new(file), place, self.args.allow_short_passphrase);
        if let (None, [file], [key_file]) = (self.threshold, &self.passphrases[..], &self.key_files[..]) {
            return Ok(vec![Factors::Both(ask(*file)?, key_file.clone())]);
        }
        let mut factors = Vec::from_iter(self.key_files.iter().cloned().map(Factors::KeyFile));
        for &file in &self.passphrases {
            factors.push(Factors::Passphrase(ask(file)?));
            check_distinct(&factors)?;
        }
        Ok(factors)
    }

    /// Asks for the passphrases, and derives what has to be.
    pub(super) fn access(&self, place: &Location) -> Result<Access> {
        let mut holders = self.public_keys.clone();
        if !self.key_files.is_empty() || !self.passphrases.is_empty() {
            let pricing = self.pricing()?;
            holders.extend(pricing.holders(&self.factors(place)?)?);
            init::warn_of_cost(pricing.reduced_memory_mib());
        }
        Ok(match self.threshold {
            Some(threshold) => Access::shared(threshold, holders).expect("the counts have been checked"),
            None => Access::of(holders.remove(0)),
        })
    }
}

fn new_passphrase(source: Source<'_>, place: &Location, allow_short: bool) -> Result<Passphrase> {
    match source.new_passphrase(&place.subject(), allow_short) {
        Err(Error::UnusablePassphrase { fault: PassphraseError::Empty, .. })
            if matches!(source, Source::Pipe) =>
        {
            let hint = "give it on the line after the present secret, or with --new-passphrase-file";
            Err(failure("standard input has no new passphrase", hint))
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
    Err(usage(line, hint))
}

fn check_distinct<T: PartialEq>(members: &[T]) -> Result<()> {
    if members.iter().enumerate().any(|(index, member)| members[..index].contains(member)) {
        let hint = "one person would count twice: give each member a secret of their own";
        return Err(failure("two members of the slot have the same key or passphrase", hint));
    }
    Ok(())
}
