//! Where a secret comes from: a file that is named for it, or else the input of the command. Reads one secret of each
//! kind, and says what is wrong with it if it does not parse.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use cryptfs_volume::gocryptfs::{self, MasterKeyError};
use cryptfs_volume::{Passphrase, PassphraseError, RecoveryKey, RecoveryKeyError};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::stream::{SecretKind, StreamReader, peek};
use super::{MIN_CHARACTERS, agent, terminal};
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result, SAVE_AS_UTF8, UPGRADE, WRONG_KEY};
use crate::output::escape;

const GIVE_PASSPHRASE: &str =
    "type it at the prompt, or give it as the first line of a pipe or of --passphrase-file";
const AGAIN: &str = "Type it again: ";
const CHECK_FILE: &str = "check that this is the right file";

/// The input of one command. Clones share it, so that each line is read once. The default is standard input.
#[derive(Clone, Default)]
pub struct SecretInput {
    fallback: Arc<Fallback>,
    /// The readers of the files and pipes that have been read from, by device and inode number. One stream can bring
    /// several secrets, and under several names, such as `/dev/stdin`.
    streams: Arc<Mutex<BTreeMap<(u64, u64), StreamReader>>>,
}

#[derive(Default)]
enum Fallback {
    #[default]
    Stdin,
    StdinOrAgent,
    Pipe(OwnedFd),
    /// The first read empties it.
    Value(Mutex<Zeroizing<Vec<u8>>>),
}

/// The way by which one secret arrives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Medium<'a> {
    File(&'a Path),
    /// Standard input if that is no terminal, or what the caller has put in its place.
    Pipe,
    Terminal,
    Agent,
}

impl SecretInput {
    /// Standard input, or systemd's password agents if there is none. Only the mount helper asks those, since a
    /// script that forgot the passphrase should fail at once.
    pub fn stdin_or_agent() -> Self {
        Self::with(Fallback::StdinOrAgent)
    }

    /// The lines that another program writes to `pipe`.
    pub fn pipe(pipe: OwnedFd) -> Self {
        Self::with(Fallback::Pipe(pipe))
    }

    /// One secret that the caller has already. Any further one is empty.
    pub fn value(secret: &[u8]) -> Self {
        Self::with(Fallback::Value(Mutex::new(Zeroizing::new(secret.into()))))
    }

    fn with(fallback: Fallback) -> Self {
        Self { fallback: fallback.into(), streams: Arc::default() }
    }

    /// Reads the next secret of `source`.
    fn read_stream(&self, kind: SecretKind, source: BorrowedFd<'_>) -> io::Result<Zeroizing<Vec<u8>>> {
        let status = File::from(source.try_clone_to_owned()?).metadata()?;
        self.streams.lock().entry((status.dev(), status.ino())).or_default().read(kind, source, peek)
    }
}

/// Where one secret comes from.
#[derive(Clone, Copy)]
pub struct SecretSource<'a> {
    input: &'a SecretInput,
    medium: Medium<'a>,
}

impl<'a> SecretSource<'a> {
    /// `file` if there is one, else `input`.
    pub fn new(input: &'a SecretInput, file: Option<&'a Path>) -> Self {
        let medium = match (file, &*input.fallback) {
            (Some(file), _) => Medium::File(file),
            (None, Fallback::Stdin | Fallback::StdinOrAgent) if io::stdin().is_terminal() => Medium::Terminal,
            (None, Fallback::StdinOrAgent) if agent::should_ask() => Medium::Agent,
            (None, _) => Medium::Pipe,
        };
        Self { input, medium }
    }

    /// Whether it is neither a named file nor a person.
    pub fn is_pipe(self) -> bool {
        self.medium == Medium::Pipe
    }

    /// The bytes of the next secret. Only a terminal and an agent show the `prompt`.
    pub(super) fn read(self, kind: SecretKind, prompt: &str) -> Result<Zeroizing<Vec<u8>>> {
        let Self { input, medium } = self;
        match medium {
            Medium::File(path) => File::open(path)
                .and_then(|file| input.read_stream(kind, file.as_fd()))
                .or_cannot("read", path),
            Medium::Pipe => match &*input.fallback {
                Fallback::Stdin | Fallback::StdinOrAgent => input.read_stream(kind, io::stdin().as_fd()),
                Fallback::Pipe(pipe) => input.read_stream(kind, pipe.as_fd()),
                Fallback::Value(secret) => Ok(std::mem::take(&mut *secret.lock())),
            }
            .map_err(Diagnostic::cannot("read standard input")),
            Medium::Terminal => terminal::ask(prompt).map_err(Diagnostic::cannot("ask at the terminal")),
            Medium::Agent => agent::ask(kind, prompt),
        }
    }

    /// A passphrase for a new volume in `dir`. A person types it twice.
    pub fn new_passphrase(self, dir: &Path, allow_short: bool) -> Result<Passphrase> {
        let passphrase = self.passphrase(&prompt("New passphrase", dir))?;
        check_length(passphrase.char_count(), allow_short)?;
        if self.medium == Medium::Terminal {
            let again = Passphrase::from_file_bytes(&self.read(SecretKind::Passphrase, AGAIN)?);
            if again.as_ref() != Ok(&passphrase) {
                return Err(passphrases_differ());
            }
        }
        Ok(passphrase)
    }

    /// The same for a gocryptfs volume.
    pub fn new_raw_passphrase(self, dir: &Path, allow_short: bool) -> Result<gocryptfs::RawPassphrase> {
        let passphrase = self.read_raw_passphrase(&prompt("New passphrase", dir))?;
        check_length(passphrase.char_count(), allow_short)?;
        // A typed line can be longer, but no file or pipe could give it again.
        if passphrase.bytes().len() > gocryptfs::RawPassphrase::MAX_LEN {
            return Err(self.unusable(gocryptfs::RawPassphraseError::TooLong, "choose a shorter one"));
        }
        if self.medium == Medium::Terminal && self.read_raw_passphrase(AGAIN)?.bytes() != passphrase.bytes() {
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
            if self.medium == Medium::Terminal && typo.as_ref().is_some_and(|typo| typo.may_be_unfinished()) {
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
            Medium::File(_) | Medium::Pipe | Medium::Agent => {
                gocryptfs::RawPassphrase::from_file_bytes(&bytes)
            }
        }
        .map_err(|fault| match fault {
            gocryptfs::RawPassphraseError::Empty => self.unusable_passphrase(PassphraseError::Empty),
            _ => self.unusable(fault, CHECK_FILE),
        })
    }

    pub(super) fn master_key(self, dir: &Path) -> Result<gocryptfs::MasterKey> {
        let mut bytes = self.read(SecretKind::MasterKey, &prompt("Master key", dir))?;
        // gocryptfs prints the key on two lines. If both are pasted and we read only one, the shell gets the other.
        if self.medium == Medium::Terminal && bytes.trim_ascii_end().ends_with(b"-") {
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
        let origin = match self.medium {
            Medium::File(file) => file.display().to_string(),
            Medium::Pipe => "standard input".into(),
            Medium::Terminal => "the terminal".into(),
            Medium::Agent => agent::PROGRAM.into(),
        };
        Diagnostic::new(format!("{fault} (read from {origin})"), hint)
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
