//! Getting secrets from files, a pipe, a program, the keyring, a person or the caller.

mod agent;
mod input;
mod key_file;
pub mod keyring;
mod program;
mod reader;
mod source;
pub mod stream;
mod terminal;
mod tries;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use cryptfs_volume::UnlockMethod;

pub use self::input::SecretInput;
pub use self::key_file::new_key_file;
use self::keyring::KeyringItem;
pub use self::reader::SecretReader;
pub use self::source::SecretSource;
pub use self::terminal::{confirm, confirm_without_default};

/// The fewest characters in a new passphrase, unless a flag allows fewer.
pub const MIN_CHARACTERS: usize = 16;

/// The secrets that the user has named. A split slot can take several of each.
#[derive(Clone, Default, Args)]
pub struct NamedSecrets {
    /// Read the passphrase from the first line of FILE [default: a pipe, else a prompt]
    #[arg(long, value_name = "FILE")]
    pub passphrase_file: Vec<PathBuf>,
    /// Read the passphrase from the first line that this shell command prints, such as `pass show vault`
    #[arg(long, value_name = "COMMAND", conflicts_with = "passphrase_file")]
    pub passphrase_command: Option<OsString>,
    /// Use all of FILE as the secret, alone or with a passphrase
    #[arg(long, value_name = "FILE")]
    pub key_file: Vec<PathBuf>,
    /// Unlock with the age identity or SSH private key in FILE
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
    /// Read the recovery key (gocryptfs: the master key) in place of the passphrase; needs no header
    #[arg(long, conflicts_with_all = ["key_file", "identity"])]
    pub recovery_key: bool,
    #[arg(skip)]
    pub keyring: Option<KeyringUse>,
    /// Whether these come from the list of volumes. If they fail, the passphrase is asked for.
    #[arg(skip)]
    pub is_remembered: bool,
}

/// What the desktop's keyring has to do with the first passphrase that is needed.
#[derive(Clone)]
pub enum KeyringUse {
    Read(KeyringItem),
    /// The passphrase is saved there once it has opened the volume.
    Save(KeyringItem),
}

impl NamedSecrets {
    /// Which secret a volume is to be unlocked with.
    pub fn method(&self) -> UnlockMethod {
        if self.recovery_key { UnlockMethod::RecoveryKey } else { UnlockMethod::Slots }
    }

    /// Whether a flag names any secret. The keyring does not count.
    pub fn names_any(&self) -> bool {
        self.recovery_key
            || self.passphrase_command.is_some()
            || [&self.passphrase_file, &self.key_file, &self.identity].iter().any(|it| !it.is_empty())
    }
}
