//! Getting secrets from files, a pipe, the person at the terminal, a password agent or the caller.

mod agent;
mod key_file;
mod reader;
mod source;
pub mod stream;
mod terminal;

use std::path::PathBuf;

use clap::Args;
use cryptfs_volume::UnlockMethod;

pub use self::key_file::new_key_file;
pub use self::reader::SecretReader;
pub use self::source::{SecretInput, SecretSource};
pub use self::terminal::{confirm, confirm_without_default};

/// The fewest characters in a new passphrase, unless a flag allows fewer.
pub const MIN_CHARACTERS: usize = 16;

/// The secrets that the user has named. A split slot can take several of each.
#[derive(Clone, Default, Args)]
pub struct NamedSecrets {
    /// Read the passphrase from the first line of FILE [default: a pipe, else a prompt]
    #[arg(long, value_name = "FILE")]
    pub passphrase_file: Vec<PathBuf>,
    /// Use all of FILE as the secret, alone or with a passphrase
    #[arg(long, value_name = "FILE")]
    pub key_file: Vec<PathBuf>,
    /// Unlock with the age identity or SSH private key in FILE
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
    /// Read the recovery key (gocryptfs: the master key) in place of the passphrase; needs no header
    #[arg(long, conflicts_with_all = ["key_file", "identity"])]
    pub recovery_key: bool,
}

impl NamedSecrets {
    /// Which secret a volume is to be unlocked with.
    pub fn method(&self) -> UnlockMethod {
        if self.recovery_key { UnlockMethod::RecoveryKey } else { UnlockMethod::Slots }
    }

    pub fn names_any(&self) -> bool {
        self.recovery_key
            || [&self.passphrase_file, &self.key_file, &self.identity].iter().any(|it| !it.is_empty())
    }
}
