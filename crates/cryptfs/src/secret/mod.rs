//! Getting secrets from files, a pipe, the person at the terminal, a password agent or the caller.

mod agent;
mod input;
mod key_file;
mod reader;
mod source;
pub mod stream;
mod terminal;

use std::path::PathBuf;

use cryptfs_volume::UnlockMethod;

pub use self::input::SecretInput;
pub use self::key_file::new_key_file;
pub use self::reader::SecretReader;
pub use self::source::SecretSource;
pub use self::terminal::{confirm, confirm_without_default};

/// The fewest characters in a new passphrase, unless a flag allows fewer.
pub const MIN_CHARACTERS: usize = 16;

/// The secrets that the user has named. A split slot can take several of each. The fields are named after the flags.
#[derive(Clone, Default)]
pub struct NamedSecrets {
    pub passphrase_file: Vec<PathBuf>,
    pub key_file: Vec<PathBuf>,
    pub identity: Vec<PathBuf>,
    /// Whether the recovery key, or gocryptfs's master key, is read in place of a passphrase.
    pub recovery_key: bool,
}

impl NamedSecrets {
    /// Which secret a volume is to be unlocked with.
    pub fn method(&self) -> UnlockMethod {
        if self.recovery_key { UnlockMethod::RecoveryKey } else { UnlockMethod::Slots }
    }

    /// Whether any was named.
    pub fn names_any(&self) -> bool {
        self.recovery_key
            || [&self.passphrase_file, &self.key_file, &self.identity].iter().any(|it| !it.is_empty())
    }
}
