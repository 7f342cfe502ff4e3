//! Reads the secrets that the user has named, as `cryptfs-volume` and age's plugins call for them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cryptfs_volume::keys::{Factors, MAX_SLOTS, Shortfall};
use cryptfs_volume::{
    IdentityFile, KeyFiles, Location, Passphrase, PassphraseError, PluginUi, RecoveryKey, SecretString,
    Secrets, gocryptfs, text,
};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::key_file::{new_key_file, read_key_file};
use super::source::prompt;
use super::stream::SecretKind;
use super::{NamedSecrets, SecretInput, SecretSource, terminal};
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result};
use crate::output::{self, escape};

/// Each passphrase that is asked for comes from the next `--passphrase-file`, or the next line of input.
#[derive(Clone)]
pub struct SecretReader {
    input: SecretInput,
    named: NamedSecrets,
    /// The path that prompts name, if it is not the volume's own subject.
    shown: Option<PathBuf>,
    files_read: Arc<AtomicUsize>,
    kept: Option<Arc<Mutex<Option<Passphrase>>>>,
}

impl SecretReader {
    /// Reads nothing yet.
    pub fn new(input: &SecretInput, named: &NamedSecrets) -> Self {
        Self {
            input: input.clone(),
            named: named.clone(),
            shown: None,
            files_read: Arc::default(),
            kept: None,
        }
    }

    /// Makes prompts name `subject`.
    pub fn about(self, subject: &Path) -> Self {
        Self { shown: Some(subject.into()), ..self }
    }

    /// Leaves the passphrase of a gocryptfs volume in `kept`, if a native volume can have it too.
    pub fn keeping(self, kept: &Arc<Mutex<Option<Passphrase>>>) -> Self {
        Self { kept: Some(kept.clone()), ..self }
    }

    /// The secret of a new volume: a passphrase, a key file, or both if both are named.
    pub fn new_factors(&self, location: &Location, allow_short: bool) -> Result<Factors> {
        let NamedSecrets { passphrase_file, key_file, identity, .. } = &self.named;
        if !identity.is_empty() || passphrase_file.len() > 1 || key_file.len() > 1 {
            let line = "a new volume takes one passphrase, one key file, or one of each";
            return Err(Diagnostic::usage(line, "give it further keys afterwards, with `cryptfs key add`"));
        }
        let source = SecretSource::new(&self.input, passphrase_file.first().map(AsRef::as_ref));
        let passphrase = || source.new_passphrase(&location.subject(), allow_short);
        Ok(match key_file.first() {
            None => Factors::Passphrase(passphrase()?),
            Some(path) if passphrase_file.is_empty() => {
                Factors::KeyFile(new_key_file(path, location, allow_short)?)
            }
            Some(path) => {
                let file = new_key_file(path, location, allow_short)?;
                Factors::PassphraseAndKeyFile(passphrase()?, file)
            }
        })
    }

    fn next_source(&self) -> SecretSource<'_> {
        let number = self.files_read.fetch_add(1, Ordering::Relaxed);
        SecretSource::new(&self.input, self.named.passphrase_file.get(number).map(AsRef::as_ref))
    }

    /// For a passphrase that may be left out. If passphrase files were named, a pipe is not read after the last of them.
    fn optional_source(&self) -> Option<SecretSource<'_>> {
        Some(self.next_source()).filter(|source| self.named.passphrase_file.is_empty() || !source.is_pipe())
    }

    fn subject<'a>(&'a self, dir: &'a Path) -> &'a Path {
        self.shown.as_deref().unwrap_or(dir)
    }

    /// The next line, not normalised, since it is another program's secret.
    fn line(&self, prompt: &str) -> Result<Option<SecretString>> {
        let Some(source) = self.optional_source() else { return Ok(None) };
        let bytes = source.read(SecretKind::Passphrase, prompt)?;
        let text::Decoded { text, had_errors } = text::decode(&bytes);
        let fault = match text.lines().next() {
            None | Some("") => return Ok(None),
            Some(_) if text::looks_like_unmarked_utf16(&bytes) => PassphraseError::UnmarkedUtf16,
            Some(_) if had_errors => PassphraseError::NotText,
            Some(line) => return Ok(Some(line.into())),
        };
        Err(source.unusable_passphrase(fault))
    }

    fn identity(&self, path: &Path) -> Result<IdentityFile> {
        if path.to_string_lossy().contains("AGE-SECRET-KEY-") {
            let line = "a private key was given as an argument, which every user of the machine can see";
            let hint = "--identity takes the path of a file; clear this from your shell's history";
            return Err(Diagnostic::usage(line, hint));
        }
        // The buffer must not grow, since reallocation would leave a copy of the key behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * IdentityFile::MAX_LEN));
        let file = File::open(path).or_cannot("read", path)?;
        file.take(IdentityFile::MAX_LEN as u64 + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
        let mut failure = None;
        let passphrase =
            || self.line(&prompt("Passphrase", path)).map_err(|error| failure = Some(error)).ok()?;
        IdentityFile::parse(path, &bytes, passphrase, self).map_err(|error| failure.unwrap_or(error))
    }
}

impl Secrets for SecretReader {
    fn passphrase(&self, dir: &Path) -> Result<Passphrase> {
        self.next_source().passphrase(&prompt("Passphrase", self.subject(dir)))
    }

    fn key_files(&self) -> Result<KeyFiles> {
        let NamedSecrets { key_file: files, identity: identities, .. } = &self.named;
        if files.len() + identities.len() > MAX_SLOTS {
            let line = format!("more than {MAX_SLOTS} key files and identities were given");
            return Err(Diagnostic::usage(line, "name only those that open this volume"));
        }
        Ok(KeyFiles {
            files: files.iter().map(|path| read_key_file(path)).collect::<Result<_>>()?,
            identities: identities.iter().map(|path| self.identity(path)).collect::<Result<_>>()?,
        })
    }

    fn further_passphrase(&self, dir: &Path, shortfall: Option<&Shortfall>) -> Result<Option<Passphrase>> {
        let what = shortfall.map_or("Passphrase".into(), |it| {
            format!("Passphrase of another member ({} of {} so far)", it.opened, it.threshold)
        });
        match self.optional_source().map(|source| source.passphrase(&prompt(&what, self.subject(dir)))) {
            Some(Err(error)) if matches!(error.cause, Some(Cause::EmptyPassphrase)) => Ok(None),
            answer => answer.transpose(),
        }
    }

    fn recovery_key(&self, dir: &Path) -> Result<RecoveryKey> {
        self.next_source().recovery_key(self.subject(dir))
    }

    fn raw_passphrase(&self, dir: &Path) -> Result<gocryptfs::RawPassphrase> {
        let dir = self.subject(dir);
        // Without this, it would ask for a passphrase as if no key file or identity had been named.
        if !self.named.key_file.is_empty() || !self.named.identity.is_empty() {
            let line = format!("{} is a gocryptfs volume, which takes no key file or identity", escape(dir));
            return Err(Diagnostic::new(line, "give its passphrase, as with --passphrase-file"));
        }
        let raw = self.next_source().raw_passphrase(dir)?;
        self.kept.iter().for_each(|kept| *kept.lock() = raw.to_native().ok());
        Ok(raw)
    }

    fn master_key(&self, dir: &Path) -> Result<gocryptfs::MasterKey> {
        self.next_source().master_key(self.subject(dir))
    }
}

/// The callbacks through which age's plugins talk to the user.
impl PluginUi for SecretReader {
    fn display_message(&self, message: &str) {
        output::tell("note", message);
    }

    fn confirm(&self, question: &str, yes: &str, no: Option<&str>) -> Option<bool> {
        let no = no.map_or("cancel".into(), escape);
        terminal::confirm(&format!("{} (y: {}, n: {no})", escape(question), escape(yes)))
    }

    fn request_public_string(&self, prompt: &str) -> Option<String> {
        terminal::ask_openly(&format!("{} ", escape(prompt)))
    }

    fn request_passphrase(&self, prompt: &str) -> Option<SecretString> {
        self.line(&format!("{} ", escape(prompt))).ok()?
    }
}
