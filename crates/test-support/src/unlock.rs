//! Unlocks a volume in the test's own process.

use std::path::Path;

use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::gocryptfs::{MasterKey, RawPassphrase};
use cryptfs_volume::keys::Shortfall;
use cryptfs_volume::{
    KeyFiles, LockedVolume, Passphrase, ReadKey, RecoveryKey, RootScan, Secrets, UnlockMethod,
};

use crate::PASSPHRASE;

/// The key that `passphrase` alone gives. A gocryptfs volume is given [`PASSPHRASE`] instead.
pub fn unlock_with_passphrase(scan: &RootScan, passphrase: &Passphrase) -> Result<ReadKey> {
    Ok(LockedVolume::open_during_move(scan, UnlockMethod::Slots)?.unlock(&OnePassphrase(passphrase))?.0)
}

struct OnePassphrase<'a>(&'a Passphrase);

impl Secrets for OnePassphrase<'_> {
    fn passphrase(&self, _: &Path) -> Result<Passphrase> {
        Ok(self.0.clone())
    }

    fn key_files(&self) -> Result<KeyFiles> {
        Ok(KeyFiles::default())
    }

    fn further_passphrase(&self, _: &Path, _: Option<&Shortfall>) -> Result<Option<Passphrase>> {
        Ok(None)
    }

    fn raw_passphrase(&self, _: &Path) -> Result<RawPassphrase> {
        Ok(RawPassphrase::from_file_bytes(PASSPHRASE.as_bytes()).unwrap())
    }

    fn recovery_key(&self, _: &Path) -> Result<RecoveryKey> {
        unreachable!("a passphrase was offered")
    }

    fn master_key(&self, _: &Path) -> Result<MasterKey> {
        unreachable!("a passphrase was offered")
    }
}
