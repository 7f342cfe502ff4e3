//! Where a secret comes from: a file that is named for it, or else the input of the command.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::agent;
use super::stream::{SecretKind, Streams};
use super::terminal;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};

/// The input of one command. Clones share it, so that each line is read once. The default is standard input.
#[derive(Clone, Default)]
pub struct SecretInput {
    fallback: Arc<Fallback>,
    streams: Arc<Streams>,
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
pub(super) enum Medium<'a> {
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
}

/// Where one secret comes from.
#[derive(Clone, Copy)]
pub struct SecretSource<'a> {
    input: &'a SecretInput,
    pub(super) medium: Medium<'a>,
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
                .and_then(|file| input.streams.read(kind, file.as_fd()))
                .or_cannot("read", path),
            Medium::Pipe => match &*input.fallback {
                Fallback::Stdin | Fallback::StdinOrAgent => input.streams.read(kind, io::stdin().as_fd()),
                Fallback::Pipe(pipe) => input.streams.read(kind, pipe.as_fd()),
                Fallback::Value(secret) => Ok(std::mem::take(&mut *secret.lock())),
            }
            .map_err(Diagnostic::cannot("read standard input")),
            Medium::Terminal => terminal::ask(prompt).map_err(Diagnostic::cannot("ask at the terminal")),
            Medium::Agent => agent::ask(kind, prompt),
        }
    }
}
