//! The input of a command, and the other ways by which the bytes of a secret can arrive.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::stream::{SecretKind, StreamReader, peek};
use super::{agent, program, terminal};
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os;

/// The input of one command. Clones share it, so that each line is read once. The default is standard input, or an
/// askpass program if there is none.
#[derive(Clone, Default)]
pub struct SecretInput {
    fallback: Arc<Fallback>,
    askpass: OnceLock<Option<PathBuf>>,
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
#[derive(Clone, Copy)]
pub(super) enum Medium<'a> {
    File(&'a Path),
    /// A shell command that prints it.
    Command(&'a OsStr),
    /// The keyring has given these bytes.
    Keyring(&'a [u8]),
    /// Standard input if that is no terminal, or what the caller has put in its place.
    Pipe,
    Terminal,
    Askpass(&'a Path),
    Agent,
}

impl Medium<'_> {
    pub fn is_person(self) -> bool {
        matches!(self, Self::Terminal | Self::Askpass(_) | Self::Agent)
    }

    /// What a message calls it.
    pub fn origin(self) -> String {
        match self {
            Self::File(path) | Self::Askpass(path) => path.display().to_string(),
            Self::Command(_) => "the passphrase command".into(),
            Self::Keyring(_) => "the keyring".into(),
            Self::Pipe => "standard input".into(),
            Self::Terminal => "the terminal".into(),
            Self::Agent => agent::PROGRAM.into(),
        }
    }
}

impl SecretInput {
    /// The default, with systemd's password agents as the last resort. Only the mount helper and the user unit ask
    /// those, since a script that forgot the passphrase should fail at once.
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
        Self { fallback: fallback.into(), ..Self::default() }
    }

    /// The way of a secret for which nothing else is named.
    pub(super) fn medium(&self) -> Medium<'_> {
        match &*self.fallback {
            Fallback::Pipe(_) | Fallback::Value(_) => Medium::Pipe,
            _ if io::stdin().is_terminal() => Medium::Terminal,
            // Even an empty pipe is someone's attempt to give a passphrase.
            _ if !os::has_null_stdin() => Medium::Pipe,
            _ if let Some(program) = self.askpass.get_or_init(program::askpass) => Medium::Askpass(program),
            Fallback::StdinOrAgent if agent::is_available() => Medium::Agent,
            _ => Medium::Pipe,
        }
    }

    /// The bytes of the next secret that arrives by `medium`.
    pub(super) fn read(
        &self,
        medium: Medium<'_>,
        kind: SecretKind,
        prompt: &str,
    ) -> Result<Zeroizing<Vec<u8>>> {
        match medium {
            Medium::File(path) => {
                File::open(path).and_then(|file| self.read_stream(kind, file.as_fd())).or_cannot("read", path)
            }
            Medium::Command(line) => program::run_command(kind, line),
            Medium::Keyring(bytes) => Ok(Zeroizing::new(bytes.into())),
            Medium::Pipe => match &*self.fallback {
                Fallback::Stdin | Fallback::StdinOrAgent => self.read_stream(kind, io::stdin().as_fd()),
                Fallback::Pipe(pipe) => self.read_stream(kind, pipe.as_fd()),
                Fallback::Value(secret) => Ok(std::mem::take(&mut *secret.lock())),
            }
            .map_err(Diagnostic::cannot("read standard input")),
            Medium::Terminal => terminal::ask(prompt).map_err(Diagnostic::cannot("ask at the terminal")),
            Medium::Askpass(askpass) => program::ask(askpass, kind, prompt),
            Medium::Agent => agent::ask(kind, prompt),
        }
    }

    fn read_stream(&self, kind: SecretKind, source: BorrowedFd<'_>) -> io::Result<Zeroizing<Vec<u8>>> {
        let status = File::from(source.try_clone_to_owned()?).metadata()?;
        self.streams.lock().entry((status.dev(), status.ino())).or_default().read(kind, source, peek)
    }
}
