//! Reads one secret of each kind from one source, and says what is wrong with it if it does not parse.

use std::fmt::Display;
use std::path::Path;

use cryptfs_volume::gocryptfs::{self, MasterKeyError};
use cryptfs_volume::{Passphrase, PassphraseError, RecoveryKey, RecoveryKeyError};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::MIN_CHARACTERS;
use super::input::{Medium, SecretInput};
use super::stream::SecretKind;
use crate::diagnostic::{Cause, Diagnostic, Result, SAVE_AS_UTF8, UPGRADE, WRONG_KEY};
use crate::output::{self, escape};

const GIVE_PASSPHRASE: &str =
    "type it at the prompt, or give it as the first line of a pipe or of --passphrase-file";
const AGAIN: &str = "Type it again: ";
const CHECK_FILE: &str = "check that this is the right file";

/// How often a person is asked for one secret.
const TRIES: usize = 3;

/// Repeats `attempt` while it fails in a way that `is_slip`, and says what was wrong. The last error is returned.
pub(super) fn with_tries<T>(
    attempt: impl Fn() -> Result<T>,
    is_slip: impl Fn(&Diagnostic) -> bool,
) -> Result<T> {
    for tries_left in (1..TRIES).rev() {
        match attempt() {
            Err(error) if is_slip(&error) => {
                let times = if tries_left == 1 { "once more" } else { "again" };
                output::tell("note", &format!("{}; try {times}", error.message));
            }
            outcome => return outcome,
        }
    }
    attempt()
}

/// What has become of the secrets of one try.
#[derive(Default)]
pub(super) struct Transcript {
    /// Whether a person has given the last answer. Ending the input or closing a dialog is no answer.
    pub was_typed: bool,
    /// The first secret, if it is wanted.
    pub first: Option<Zeroizing<Vec<u8>>>,
}

/// Where one secret comes from.
#[derive(Clone, Copy)]
pub struct SecretSource<'a> {
    input: &'a SecretInput,
    medium: Medium<'a>,
    /// Where the outcome is noted, and whether the secret itself is.
    transcript: Option<(&'a Mutex<Transcript>, bool)>,
}

impl<'a> SecretSource<'a> {
    /// `file` if there is one, else `input`.
    pub fn new(input: &'a SecretInput, file: Option<&'a Path>) -> Self {
        Self::of(input, file.map_or_else(|| input.medium(), Medium::File))
    }

    pub(super) fn of(input: &'a SecretInput, medium: Medium<'a>) -> Self {
        Self { input, medium, transcript: None }
    }

    pub(super) fn noted_in(self, transcript: &'a Mutex<Transcript>, keeps_secret: bool) -> Self {
        Self { transcript: Some((transcript, keeps_secret)), ..self }
    }

    /// Whether it is neither a named file or program nor a person.
    pub fn is_pipe(self) -> bool {
        matches!(self.medium, Medium::Pipe)
    }

    /// The bytes of the next secret. Only a person is shown the `prompt`.
    pub(super) fn read(self, kind: SecretKind, prompt: &str) -> Result<Zeroizing<Vec<u8>>> {
        let bytes = self.input.read(self.medium, kind, prompt);
        if let Some((transcript, keeps_secret)) = self.transcript {
            let mut transcript = transcript.lock();
            transcript.was_typed = self.medium.is_person() && bytes.as_ref().is_ok_and(|it| !it.is_empty());
            if keeps_secret {
                transcript.first = bytes.as_ref().ok().cloned();
            }
        }
        bytes
    }

    /// A passphrase for a new volume in `dir`. A person types it twice.
    pub fn new_passphrase(self, dir: &Path, allow_short: bool) -> Result<Passphrase> {
        self.while_mistyped(|source| source.try_new_passphrase(dir, allow_short))
    }

    /// The same for a gocryptfs volume.
    pub fn new_raw_passphrase(self, dir: &Path, allow_short: bool) -> Result<gocryptfs::RawPassphrase> {
        self.while_mistyped(|source| source.try_new_raw_passphrase(dir, allow_short))
    }

    /// Gives a person their tries at a new secret.
    fn while_mistyped<T>(self, attempt: impl Fn(SecretSource<'_>) -> Result<T>) -> Result<T> {
        let own = Mutex::default();
        let (transcript, keeps_secret) = self.transcript.unwrap_or((&own, false));
        let source = SecretSource::of(self.input, self.medium).noted_in(transcript, keeps_secret);
        with_tries(|| attempt(source), |_| transcript.lock().was_typed)
    }

    fn try_new_passphrase(self, dir: &Path, allow_short: bool) -> Result<Passphrase> {
        let passphrase = self.passphrase(&prompt("New passphrase", dir))?;
        check_length(passphrase.char_count(), allow_short)?;
        if self.medium.is_person() {
            let again = Passphrase::from_file_bytes(&self.read(SecretKind::Passphrase, AGAIN)?);
            if again.as_ref() != Ok(&passphrase) {
                return Err(passphrases_differ());
            }
        }
        Ok(passphrase)
    }

    fn try_new_raw_passphrase(self, dir: &Path, allow_short: bool) -> Result<gocryptfs::RawPassphrase> {
        let passphrase = self.read_raw_passphrase(&prompt("New passphrase", dir))?;
        check_length(passphrase.char_count(), allow_short)?;
        // A typed line can be longer, but no file or pipe could give it again.
        if passphrase.bytes().len() > gocryptfs::RawPassphrase::MAX_LEN {
            return Err(self.unusable(gocryptfs::RawPassphraseError::TooLong, "choose a shorter one"));
        }
        if self.medium.is_person() && self.read_raw_passphrase(AGAIN)?.bytes() != passphrase.bytes() {
            return Err(passphrases_differ());
        }
        Ok(passphrase)
    }

    pub(super) fn passphrase(self, prompt: &str) -> Result<Passphrase> {
        Passphrase::from_file_bytes(&self.read(SecretKind::Passphrase, prompt)?)
            .map_err(|fault| self.unusable_passphrase(fault))
    }

    /// The key may stand on a line among others, as in the saved output of `init`.
    pub(super) fn recovery_key(self, dir: &Path) -> Result<RecoveryKey> {
        const COMPARE: &str =
            "compare it with your copy: it has 70 characters, in groups of 8, and the first is CRYPTFS1";
        let mut bytes = self.read(SecretKind::RecoveryKey, &prompt("Recovery key", dir))?;
        loop {
            let (fault, typo) = match RecoveryKey::find(&bytes) {
                Ok(key) => return Ok(key),
                Err(fault @ RecoveryKeyError::UnmarkedUtf16) => {
                    return Err(Diagnostic::new(fault.to_string(), SAVE_AS_UTF8));
                }
                Err(fault @ RecoveryKeyError::NewerFormat(_)) => {
                    return Err(Diagnostic::new(fault.to_string(), UPGRADE));
                }
                Err(fault) => (fault, RecoveryKey::typo_in(&bytes)),
            };
            // If several lines are pasted and we read only one, the shell gets the others.
            if matches!(self.medium, Medium::Terminal)
                && typo.as_ref().is_some_and(|typo| typo.may_be_unfinished())
            {
                let rest = self.read(SecretKind::RecoveryKey, "The rest of it, if there is more: ")?;
                if !rest.trim_ascii().is_empty() {
                    bytes = Zeroizing::new([&bytes[..], &rest[..]].concat());
                    continue;
                }
            }
            let message =
                typo.map_or(fault.to_string(), |typo| format!("{}: {typo}", RecoveryKeyError::Mistyped));
            return Err(Diagnostic::new(message, COMPARE).with_code(WRONG_KEY));
        }
    }

    pub(super) fn raw_passphrase(self, dir: &Path) -> Result<gocryptfs::RawPassphrase> {
        self.read_raw_passphrase(&prompt("Passphrase", dir))
    }

    fn read_raw_passphrase(self, prompt: &str) -> Result<gocryptfs::RawPassphrase> {
        let bytes = self.read(SecretKind::RawPassphrase, prompt)?;
        match self.medium {
            Medium::Terminal => gocryptfs::RawPassphrase::from_typed_line(&bytes),
            _ => gocryptfs::RawPassphrase::from_file_bytes(&bytes),
        }
        .map_err(|fault| match fault {
            gocryptfs::RawPassphraseError::Empty => self.unusable_passphrase(PassphraseError::Empty),
            _ => self.unusable(fault, CHECK_FILE),
        })
    }

    pub(super) fn master_key(self, dir: &Path) -> Result<gocryptfs::MasterKey> {
        let mut bytes = self.read(SecretKind::MasterKey, &prompt("Master key", dir))?;
        // gocryptfs prints the key on two lines. If both are pasted and we read only one, the shell gets the other.
        if matches!(self.medium, Medium::Terminal) && bytes.trim_ascii_end().ends_with(b"-") {
            let rest = self.read(SecretKind::MasterKey, "Its second line: ")?;
            bytes = Zeroizing::new([&bytes[..], &rest[..]].concat());
        }
        gocryptfs::parse_master_key(&bytes).map_err(|fault| {
            let hint = match fault {
                MasterKeyError::UnmarkedUtf16 => SAVE_AS_UTF8,
                _ => "compare it with your copy: it has eight groups of eight hexadecimal digits",
            };
            Diagnostic::new(format!("cannot use this as the master key: {fault}"), hint).with_code(WRONG_KEY)
        })
    }

    pub(super) fn unusable_passphrase(self, fault: PassphraseError) -> Diagnostic {
        match fault {
            PassphraseError::Empty => {
                self.unusable(fault, GIVE_PASSPHRASE).with_cause(Cause::EmptyPassphrase)
            }
            PassphraseError::UnmarkedUtf16 => self.unusable(fault, SAVE_AS_UTF8),
            PassphraseError::NotText => {
                self.unusable(fault, "save it as UTF-8; at a prompt, do not use the arrow keys")
            }
            PassphraseError::TooLong => self.unusable(fault, CHECK_FILE),
        }
    }

    fn unusable(self, fault: impl Display, hint: &str) -> Diagnostic {
        Diagnostic::new(format!("{fault} (read from {})", self.medium.origin()), hint)
            .with_cause(Cause::UnusablePassphrase)
    }
}

fn check_length(characters: usize, allow_short: bool) -> Result<()> {
    if characters < MIN_CHARACTERS && !allow_short {
        return Err(Diagnostic::new(
            format!("the passphrase has fewer than {MIN_CHARACTERS} characters"),
            "whoever gets the folder can guess without limit: use five or more random words, \
             or pass --allow-short-passphrase",
        ));
    }
    Ok(())
}

fn passphrases_differ() -> Diagnostic {
    Diagnostic::new("the two passphrases differ", "run the command again, and type the same passphrase twice")
}

pub(super) fn prompt(secret: &str, dir: &Path) -> String {
    format!("{secret} for {}: ", escape(dir))
}
