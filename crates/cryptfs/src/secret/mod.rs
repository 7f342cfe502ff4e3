//! Getting a secret from a file, else a pipe, else the person at the terminal.

mod stream;
mod terminal;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use cryptfs_volume::{Passphrase, RecoveryKey};
use zeroize::Zeroizing;

use self::stream::Secret;
use crate::error::{Context, Error, Result};
use crate::output::escape;

/// The fewest characters in a new passphrase, unless a flag allows fewer.
pub const MIN_CHARACTERS: usize = 16;

/// Where a secret comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a Path),
    Pipe,
    Terminal,
}

impl<'a> Source<'a> {
    /// `file` if there is one, else standard input.
    pub fn new(file: Option<&'a Path>) -> Self {
        match file {
            Some(file) => Self::File(file),
            None if io::stdin().is_terminal() => Self::Terminal,
            None => Self::Pipe,
        }
    }

    /// The passphrase of the volume in `dir`.
    pub fn passphrase(self, dir: &Path) -> Result<Passphrase> {
        self.ask_passphrase(&format!("Passphrase for {}: ", escape(dir)))
    }

    /// A passphrase for a new volume in `dir`. A person types it twice.
    pub fn new_passphrase(self, dir: &Path, allow_short: bool) -> Result<Passphrase> {
        let passphrase = self.ask_passphrase(&format!("New passphrase for {}: ", escape(dir)))?;
        if passphrase.char_count() < MIN_CHARACTERS && !allow_short {
            return Err(Error::ShortPassphrase);
        }
        if matches!(self, Self::Terminal) {
            let again = Passphrase::from_file_bytes(&self.read(Secret::Passphrase, "Type it again: ")?);
            if again.as_ref() != Ok(&passphrase) {
                return Err(Error::PassphrasesDiffer);
            }
        }
        Ok(passphrase)
    }

    /// The recovery key, alone or on a line among others, as in the saved output of `init`.
    pub fn recovery_key(self, dir: &Path) -> Result<RecoveryKey> {
        let bytes = self.read(Secret::RecoveryKey, &format!("Recovery key for {}: ", escape(dir)))?;
        RecoveryKey::find(&bytes).map_err(Error::UnusableRecoveryKey)
    }

    fn ask_passphrase(self, prompt: &str) -> Result<Passphrase> {
        let origin = match self {
            Self::File(file) => file.display().to_string(),
            Self::Pipe => "standard input".into(),
            Self::Terminal => "the terminal".into(),
        };
        Passphrase::from_file_bytes(&self.read(Secret::Passphrase, prompt)?)
            .map_err(|fault| Error::UnusablePassphrase { origin, fault })
    }

    fn read(self, secret: Secret, prompt: &str) -> Result<Zeroizing<Vec<u8>>> {
        match self {
            Self::File(file) => File::open(file).and_then(|file| secret.read(file)).context("read", file),
            Self::Pipe => secret.read(io::stdin()).map_err(Error::system("read standard input")),
            Self::Terminal => terminal::ask(prompt).map_err(Error::system("ask at the terminal")),
        }
    }
}
