//! Reads the secrets that the user has named, as `cryptfs-volume` and age's plugins call for them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cryptfs_volume::keys::{Factors, MAX_SLOTS, Shortfall};
use cryptfs_volume::{
    IdentityFile, KeyFiles, Location, Passphrase, PassphraseError, PluginUi, RecoveryKey, SecretString,
    Secrets, gocryptfs, text,
};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::input::Medium;
use super::key_file::{new_key_file, read_key_file};
use super::source::{Transcript, prompt};
use super::stream::{SecretKind, read_secret};
use super::{KeyringUse, NamedSecrets, SecretInput, SecretSource, terminal};
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result};
use crate::os;
use crate::output::{self, escape};

/// The first passphrase that is asked for comes from the keyring or `--passphrase-command`, if either has one. Each other
/// comes from the next `--passphrase-file`, or the next line of input.
#[derive(Clone)]
pub struct SecretReader {
    input: SecretInput,
    named: NamedSecrets,
    /// The path that prompts name, if it is not the volume's own subject.
    shown: Option<PathBuf>,
    /// The keyring's passphrase.
    given: Option<Zeroizing<Vec<u8>>>,
    progress: Arc<Progress>,
    kept: Option<Arc<Mutex<Option<Passphrase>>>>,
}

/// How far one try has got. age's plugins get clones of the reader, which share this.
#[derive(Default)]
struct Progress {
    sources_used: AtomicUsize,
    has_failed: AtomicBool,
    transcript: Mutex<Transcript>,
}

impl SecretReader {
    /// Reads nothing yet.
    pub fn new(input: &SecretInput, named: &NamedSecrets) -> Self {
        Self {
            input: input.clone(),
            named: named.clone(),
            shown: None,
            given: None,
            progress: Arc::default(),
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

    /// A reader for another try, which begins with the first of the secrets `named`.
    pub(super) fn restart(&self, named: &NamedSecrets) -> Self {
        Self { named: named.clone(), progress: Arc::default(), ..self.clone() }
    }

    pub(super) fn giving_first(self, passphrase: Zeroizing<Vec<u8>>) -> Self {
        Self { given: Some(passphrase), ..self }
    }

    pub(super) fn named(&self) -> &NamedSecrets {
        &self.named
    }

    /// Whether a person has given the last secret that was read.
    pub(super) fn was_typed(&self) -> bool {
        self.progress.transcript.lock().was_typed
    }

    /// Whether a secret could not be read.
    pub(super) fn has_failed(&self) -> bool {
        self.progress.has_failed.load(Ordering::Relaxed)
    }

    /// Whether there is a person or a pipe to get a passphrase from.
    pub(super) fn has_input(&self) -> bool {
        self.input.medium().is_person() || !os::has_null_stdin()
    }

    /// Puts the first passphrase that was read into the keyring, if the user has asked for that.
    pub(super) fn save_passphrase(&self) -> Result<()> {
        match (&self.named.keyring, self.progress.transcript.lock().first.take()) {
            (Some(KeyringUse::Save(item)), Some(passphrase)) => item.save(&passphrase),
            (Some(KeyringUse::Save(_)), None) => Err(Diagnostic::usage(
                "the volume opens without a passphrase, so there is none for the keyring",
                "leave out --remember: the path of a key file or identity is remembered in any case",
            )),
            _ => Ok(()),
        }
    }

    /// The secret of a new volume: a passphrase, a key file, or both if both are named.
    pub fn new_factors(&self, location: &Location, allow_short: bool) -> Result<Factors> {
        let NamedSecrets { passphrase_file, key_file, identity, .. } = &self.named;
        if !identity.is_empty() || passphrase_file.len() > 1 || key_file.len() > 1 {
            let line = "a new volume takes one passphrase, one key file, or one of each";
            return Err(Diagnostic::usage(line, "give it further keys afterwards, with `cryptfs key add`"));
        }
        let source = self.next_source();
        let passphrase = || source.new_passphrase(&location.subject(), allow_short);
        let factors = match key_file.first() {
            None => Factors::Passphrase(passphrase()?),
            Some(path) if !self.names_passphrase() => {
                Factors::KeyFile(new_key_file(path, location, allow_short)?)
            }
            Some(path) => {
                let file = new_key_file(path, location, allow_short)?;
                Factors::PassphraseAndKeyFile(passphrase()?, file)
            }
        };
        self.save_passphrase().map(|()| factors)
    }

    fn names_passphrase(&self) -> bool {
        !self.named.passphrase_file.is_empty() || self.named.passphrase_command.is_some()
    }

    fn next_source(&self) -> SecretSource<'_> {
        let number = self.progress.sources_used.fetch_add(1, Ordering::Relaxed);
        let command = || self.named.passphrase_command.as_deref().map(Medium::Command);
        let first = self.given.as_ref().map(|it| Medium::Keyring(it)).or_else(command);
        let mut named = first.into_iter().chain(self.named.passphrase_file.iter().map(|it| Medium::File(it)));
        let is_wanted = number == 0 && matches!(self.named.keyring, Some(KeyringUse::Save(_)));
        SecretSource::of(&self.input, named.nth(number).unwrap_or_else(|| self.input.medium()))
            .noted_in(&self.progress.transcript, is_wanted)
    }

    fn noting_failure<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| self.progress.has_failed.store(true, Ordering::Relaxed))
    }

    /// For a passphrase that may be left out. If passphrase files were named, a pipe is not read after the last of them.
    fn optional_source(&self) -> Option<SecretSource<'_>> {
        Some(self.next_source()).filter(|source| !self.names_passphrase() || !source.is_pipe())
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
        let file = File::open(path).or_cannot("read", path)?;
        let bytes = read_secret(file, IdentityFile::MAX_LEN + 1).or_cannot("read", path)?;
        let mut failure = None;
        let passphrase =
            || self.line(&prompt("Passphrase", path)).map_err(|error| failure = Some(error)).ok()?;
        IdentityFile::parse(path, &bytes, passphrase, self).map_err(|error| failure.unwrap_or(error))
    }
}

impl Secrets for SecretReader {
    fn passphrase(&self, dir: &Path) -> Result<Passphrase> {
        self.noting_failure(self.next_source().passphrase(&prompt("Passphrase", self.subject(dir))))
    }

    fn key_files(&self) -> Result<KeyFiles> {
        let NamedSecrets { key_file: files, identity: identities, .. } = &self.named;
        if files.len() + identities.len() > MAX_SLOTS {
            let line = format!("more than {MAX_SLOTS} key files and identities were given");
            return Err(Diagnostic::usage(line, "name only those that open this volume"));
        }
        Ok(KeyFiles {
            files: self.noting_failure(files.iter().map(|path| read_key_file(path)).collect())?,
            identities: self.noting_failure(identities.iter().map(|path| self.identity(path)).collect())?,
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
        let raw = self.noting_failure(self.next_source().raw_passphrase(dir))?;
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
