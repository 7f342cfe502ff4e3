//! The way from a folder to its key, for every command and either format.

use std::path::Path;

use cryptfs_format::{MasterKey, Passphrase, RecoveryKey};

use crate::gocryptfs::{self, Doubt};
use crate::{Error, Format, Key, Location, Naming, SpareInUse, Volume, recognise, unlock_with_recovery_key};

/// Gets the secret of the volume in `dir`, which is the header for a named key. One of these is called, once.
pub trait Secrets {
    /// Also carries this crate's errors to the caller.
    type Error: From<Error>;

    /// A native volume's passphrase.
    fn passphrase(&self, dir: &Path) -> Result<Passphrase, Self::Error>;
    /// A native volume's recovery key.
    fn recovery_key(&self, dir: &Path) -> Result<RecoveryKey, Self::Error>;
    /// A gocryptfs volume's passphrase.
    fn raw_passphrase(&self, dir: &Path) -> Result<gocryptfs::Passphrase, Self::Error>;
    /// A gocryptfs volume's master key.
    fn master_key(&self, dir: &Path) -> Result<MasterKey, Self::Error>;
}

/// A volume that has passed every check that needs no secret.
#[derive(Debug)]
pub struct Locked {
    location: Location,
    way: Way,
}

#[derive(Debug)]
enum Way {
    Passphrase(Box<Volume>),
    RecoveryKey,
    RawPassphrase(gocryptfs::Config),
    MasterKey(Option<gocryptfs::Config>),
}

/// A key that is known to be the volume's.
#[derive(Debug)]
pub struct Unlocked {
    /// The key.
    pub key: Key,
    /// Why nothing may be written with it, if that is so.
    pub doubt: Option<Doubt>,
}

impl Locked {
    /// Finds out the volume's format and reads its header. With `recovery_key` the master key will be
    /// asked for in place of the passphrase, and the header may be lost.
    pub fn open(location: &Location, recovery_key: bool) -> Result<Self, Error> {
        let way = match (recognise::format(location)?, recovery_key) {
            (Format::Native, false) => {
                let volume = Volume::open(location)?;
                volume.check_memory()?;
                Way::Passphrase(volume.into())
            }
            (Format::Native, true) => match Volume::open(location) {
                // The key may be a neighbour's, or that of files which were put down to one.
                Err(Error::NoVolume { keys, .. }) if !keys.is_empty() => Way::RecoveryKey,
                Err(
                    error @ (Error::NoVolume { .. } | Error::NewerFormat { .. } | Error::Unsupported { .. }),
                ) => {
                    return Err(error);
                }
                _ => Way::RecoveryKey,
            },
            (Format::Gocryptfs, false) => Way::RawPassphrase(gocryptfs::Config::for_passphrase(location)?),
            (Format::Gocryptfs, true) => Way::MasterKey(gocryptfs::Config::for_master_key(location)?),
        };
        Ok(Self { location: location.clone(), way })
    }

    /// How the volume is stored.
    pub fn format(&self) -> Format {
        match self.way {
            Way::Passphrase(_) | Way::RecoveryKey => Format::Native,
            Way::RawPassphrase(_) | Way::MasterKey(_) => Format::Gocryptfs,
        }
    }

    /// How its names are stored, unless only the key can tell.
    pub fn naming(&self) -> Option<Naming> {
        match &self.way {
            Way::Passphrase(_) | Way::RecoveryKey => Some(Naming::Native),
            Way::RawPassphrase(config) => Some(Naming::of(config.settings())),
            Way::MasterKey(_) => None,
        }
    }

    /// Why the spare was read instead of the header, if it was.
    pub fn spare_in_use(&self) -> Option<&SpareInUse> {
        match &self.way {
            Way::Passphrase(volume) => volume.spare_in_use(),
            _ => None,
        }
    }

    /// Fails if the volume is so damaged that it can only be checked. [`unlock`](Self::unlock) would
    /// find that too, but only after asking for the secret.
    pub fn check_usable(&self) -> Result<(), Error> {
        match &self.way {
            Way::RawPassphrase(config) => gocryptfs::check_root(&self.location.dir, config.settings()),
            _ => Ok(()),
        }
    }

    /// Asks for the secret, and gives the key to read and write the volume with.
    pub fn unlock<S: Secrets>(&self, secrets: &S) -> Result<Unlocked, S::Error> {
        let unlocked = self.ask(secrets, Volume::unlock)?;
        if let Key::Gocryptfs(key) = &unlocked.key {
            gocryptfs::check_root(&self.location.dir, key.settings)?;
        }
        Ok(unlocked)
    }

    /// Like [`unlock`](Self::unlock), but puts up with the damage that a check is to report.
    pub fn unlock_for_check<S: Secrets>(&self, secrets: &S) -> Result<Key, S::Error> {
        Ok(self.ask(secrets, Volume::unlock_for_check)?.key)
    }

    fn ask<S: Secrets>(
        &self,
        secrets: &S,
        unlock: fn(&Volume, &Passphrase) -> Result<crate::VolumeKey, Error>,
    ) -> Result<Unlocked, S::Error> {
        let (location, dir) = (&self.location, &self.location.dir);
        let native = |key| Unlocked { key: Key::Native(key), doubt: None };
        Ok(match &self.way {
            Way::Passphrase(volume) => native(unlock(volume, &secrets.passphrase(&location.subject())?)?),
            Way::RecoveryKey => {
                native(unlock_with_recovery_key(location, &secrets.recovery_key(&location.subject())?)?)
            }
            Way::RawPassphrase(config) => config.unlock(dir, &secrets.raw_passphrase(dir)?)?,
            Way::MasterKey(config) => gocryptfs::recover(dir, config.as_ref(), secrets.master_key(dir)?)?,
        })
    }
}
