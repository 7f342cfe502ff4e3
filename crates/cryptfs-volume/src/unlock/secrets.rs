//! The callbacks through which unlocking gets its secrets.

use std::path::Path;

use cryptfs_format::header::Shortfall;
use cryptfs_format::{KeyFile, MasterKey, Passphrase, RecoveryKey};

use super::IdentityFile;
use crate::diagnostic::Result;
use crate::gocryptfs::RawPassphrase;

/// Which secret is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnlockMethod {
    /// One that opens the header or config: a passphrase, a key file or an identity.
    Slots,
    /// The recovery key, or the master key of a gocryptfs volume. The header may be lost then.
    RecoveryKey,
}

/// The secrets that are named beforehand. With any of them, no slot of a passphrase alone is tried.
#[derive(Default)]
pub struct KeyFiles {
    /// Key files.
    pub files: Vec<KeyFile>,
    /// Identity files.
    pub identities: Vec<IdentityFile>,
}

/// Asks for a volume's secrets. `subject` is what a prompt should name: the folder, or the header of a further key.
pub trait Secrets {
    /// A native volume's passphrase.
    fn passphrase(&self, subject: &Path) -> Result<Passphrase>;
    /// The key files and identities to try on a native volume, before any passphrase.
    fn key_files(&self) -> Result<KeyFiles> {
        Ok(KeyFiles::default())
    }
    /// A passphrase to go with a key file or, with `shortfall`, for one more share. There may be none.
    fn further_passphrase(
        &self,
        _subject: &Path,
        _shortfall: Option<&Shortfall>,
    ) -> Result<Option<Passphrase>> {
        Ok(None)
    }
    /// A native volume's recovery key.
    fn recovery_key(&self, subject: &Path) -> Result<RecoveryKey>;
    /// A gocryptfs volume's passphrase.
    fn raw_passphrase(&self, subject: &Path) -> Result<RawPassphrase>;
    /// A gocryptfs volume's master key.
    fn master_key(&self, subject: &Path) -> Result<MasterKey>;
}
