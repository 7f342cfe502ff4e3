//! Getting a secret from a file, else a pipe, else the person at the terminal or a password agent.

mod agent;
mod asking;
mod stream;
mod terminal;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use cryptfs_volume::{Passphrase, RecoveryKey, gocryptfs};
use rustix::fs::{FileType, SeekFrom};
use rustix::net::RecvFlags;
use zeroize::Zeroizing;

pub use self::asking::{Asking, new_key_file};
use self::stream::{Input, Secret};
pub use self::terminal::{confirm, insist};
use crate::error::{Context, Error, Result};
use crate::output::escape;
use crate::system;

/// The fewest characters in a new passphrase, unless a flag allows fewer.
pub const MIN_CHARACTERS: usize = 16;

static MAY_ASK_AGENTS: AtomicBool = AtomicBool::new(false);

/// Lets this process ask systemd's password agents if it has no input. That is not for every
/// command, since a script that forgot the passphrase should fail at once.
pub fn allow_agents() {
    MAY_ASK_AGENTS.store(true, Ordering::Relaxed);
}

/// Where a secret comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a Path),
    Pipe,
    Terminal,
    Agent,
}

impl<'a> Source<'a> {
    /// `file` if there is one, else standard input.
    pub fn new(file: Option<&'a Path>) -> Self {
        match file {
            Some(file) => Self::File(file),
            None if io::stdin().is_terminal() => Self::Terminal,
            None if MAY_ASK_AGENTS.load(Ordering::Relaxed) && agent::is_due() => Self::Agent,
            None => Self::Pipe,
        }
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

    fn ask_passphrase(self, prompt: &str) -> Result<Passphrase> {
        Passphrase::from_file_bytes(&self.read(Secret::Passphrase, prompt)?)
            .map_err(|fault| Error::UnusablePassphrase { origin: self.origin(), fault })
    }

    fn origin(self) -> String {
        match self {
            Self::File(file) => file.display().to_string(),
            Self::Pipe => "standard input".into(),
            Self::Terminal => "the terminal".into(),
            Self::Agent => agent::PROGRAM.into(),
        }
    }

    fn read(self, secret: Secret, prompt: &str) -> Result<Zeroizing<Vec<u8>>> {
        match self {
            Self::File(file) => {
                File::open(file).and_then(|file| read_next(secret, file)).context("read", file)
            }
            Self::Pipe => read_next(secret, io::stdin()).map_err(Error::system("read standard input")),
            Self::Terminal => terminal::ask(prompt).map_err(Error::system("ask at the terminal")),
            Self::Agent => agent::ask(secret, prompt),
        }
    }

    /// It may stand on a line among others, as in the saved output of `init`.
    fn recovery_key(&self, dir: &Path) -> Result<RecoveryKey> {
        RecoveryKey::find(&self.read(Secret::RecoveryKey, &prompt("Recovery key", dir))?)
            .map_err(Error::UnusableRecoveryKey)
    }

    fn raw_passphrase(&self, dir: &Path) -> Result<gocryptfs::Passphrase> {
        let bytes = self.read(Secret::RawPassphrase, &prompt("Passphrase", dir))?;
        match self {
            Self::Terminal => gocryptfs::Passphrase::from_typed_line(&bytes),
            Self::File(_) | Self::Pipe | Self::Agent => gocryptfs::Passphrase::from_file_bytes(&bytes),
        }
        .map_err(|fault| Error::UnusableRawPassphrase { origin: self.origin(), fault })
    }

    fn master_key(&self, dir: &Path) -> Result<gocryptfs::MasterKey> {
        let prompt = prompt("Master key", dir);
        let mut bytes = self.read(Secret::MasterKey, &prompt)?;
        // gocryptfs prints it on two lines, and whatever is pasted and not read goes to the shell.
        if matches!(self, Self::Terminal) && bytes.trim_ascii_end().ends_with(b"-") {
            let rest = self.read(Secret::MasterKey, "Its second line: ")?;
            bytes = Zeroizing::new([&bytes[..], &rest[..]].concat());
        }
        gocryptfs::parse_master_key(&bytes).map_err(Error::UnusableMasterKey)
    }
}

/// Reads a secret from a source that may have brought others, perhaps under another name such as `/dev/stdin`.
fn read_next(secret: Secret, source: impl AsFd) -> io::Result<Zeroizing<Vec<u8>>> {
    static INPUTS: Mutex<BTreeMap<(u64, u64), Input>> = Mutex::new(BTreeMap::new());
    let status = File::from(source.as_fd().try_clone_to_owned()?).metadata()?;
    let mut inputs = INPUTS.lock().unwrap_or_else(PoisonError::into_inner);
    inputs.entry((status.dev(), status.ino())).or_default().read(secret, source, peek)
}

fn peek(source: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(match FileType::from_raw_mode(rustix::fs::fstat(source)?.st_mode) {
        FileType::Fifo => system::peek_into_pipe(source, buffer)?,
        FileType::Socket => rustix::net::recv(source, buffer, RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0,
        _ => rustix::io::pread(source, buffer, rustix::fs::seek(source, SeekFrom::Current(0))?)?,
    })
}

fn prompt(secret: &str, dir: &Path) -> String {
    format!("{secret} for {}: ", escape(dir))
}
