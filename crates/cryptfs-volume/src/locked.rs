//! The way from a folder to its key, for every command and either format.

use std::path::Path;

use cryptfs_format::{MasterKey, Passphrase, RecoveryKey, VolumeKey};

use crate::gocryptfs::{self, Doubt};
use crate::keys::{Credentials, Keys, Member, Shortfall};
use crate::{Error, Format, Key, Location, Naming, SpareInUse, Volume, recognise, unlock_with_recovery_key};

/// Gets the secret of the volume in `dir`, which is the header for a named key.
pub trait Secrets {
    /// Also carries this crate's errors to the caller.
    type Error: From<Error>;

    /// A native volume's passphrase.
    fn passphrase(&self, dir: &Path) -> Result<Passphrase, Self::Error>;
    /// The key files and identities to try on a native volume, before any passphrase.
    fn keys(&self) -> Result<Keys, Self::Error> {
        Ok(Keys::default())
    }
    /// A passphrase to go with a key file or, with `shortfall`, for one more share. There may be none.
    fn further_passphrase(
        &self,
        _dir: &Path,
        _shortfall: Option<&Shortfall>,
    ) -> Result<Option<Passphrase>, Self::Error> {
        Ok(None)
    }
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
    Slots(Box<Volume>),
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
        crate::marker::check_none(location)?;
        Self::open_midway(location, recovery_key)
    }

    /// The same despite an unfinished move, for the command that finishes it.
    pub fn open_midway(location: &Location, recovery_key: bool) -> Result<Self, Error> {
        let way = match (recognise::format(location)?, recovery_key) {
            (Format::Native, false) => {
                let volume = Volume::open(location)?;
                volume.check_memory()?;
                Way::Slots(volume.into())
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
            Way::Slots(_) | Way::RecoveryKey => Format::Native,
            Way::RawPassphrase(_) | Way::MasterKey(_) => Format::Gocryptfs,
        }
    }

    /// How its names are stored, unless only the key can tell.
    pub fn naming(&self) -> Option<Naming> {
        match &self.way {
            Way::Slots(_) | Way::RecoveryKey => Some(Naming::Native),
            Way::RawPassphrase(config) => Some(Naming::of(config.settings())),
            Way::MasterKey(_) => None,
        }
    }

    /// Why the spare was read instead of the header, if it was.
    pub fn spare_in_use(&self) -> Option<&SpareInUse> {
        match &self.way {
            Way::Slots(volume) => volume.spare_in_use(),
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
        Ok(self.unlock_slot(secrets)?.0)
    }

    /// Also gives the slot that opened, if it was a native volume's slot.
    pub fn unlock_slot<S: Secrets>(&self, secrets: &S) -> Result<(Unlocked, Option<Member>), S::Error> {
        let (unlocked, slot) = self.ask(secrets)?;
        if let Key::Gocryptfs(key) = &unlocked.key {
            gocryptfs::check_root(&self.location.dir, key.settings)?;
        }
        Ok((unlocked, slot))
    }

    /// Like [`unlock`](Self::unlock), but puts up with the damage that a check is to report.
    pub fn unlock_for_check<S: Secrets>(&self, secrets: &S) -> Result<Key, S::Error> {
        match &self.way {
            Way::Slots(volume) => volume
                .open_for_check(&mut Credentials::new(secrets, &self.location.subject())?)
                .map(Key::Native),
            _ => Ok(self.ask(secrets)?.0.key),
        }
    }

    fn ask<S: Secrets>(&self, secrets: &S) -> Result<(Unlocked, Option<Member>), S::Error> {
        let (location, dir, subject) = (&self.location, &self.location.dir, self.location.subject());
        let native = |key| Unlocked { key: Key::Native(key), doubt: None };
        let unlocked = match &self.way {
            Way::Slots(volume) => {
                let (slot, key) = volume.open_with(&mut Credentials::new(secrets, &subject)?)?;
                return Ok((native(key), Some(slot)));
            }
            Way::RecoveryKey => native(unlock_with_recovery_key(location, &secrets.recovery_key(&subject)?)?),
            Way::RawPassphrase(config) => config.unlock(dir, &secrets.raw_passphrase(dir)?)?,
            Way::MasterKey(config) => gocryptfs::recover(dir, config.as_ref(), secrets.master_key(dir)?)?,
        };
        Ok((unlocked, None))
    }
}

/// The key in a native header's file or its spare, and then its retired keys, the latest first. No folder
/// vouches for them, so they are for reading only.
pub fn unlock_header_alone<S: Secrets>(header: &Path, secrets: &S) -> Result<Vec<VolumeKey>, S::Error> {
    let volume = Volume::read(&Location { header: Some(header.into()), ..Location::of("") })?;
    volume.check_memory()?;
    let (_, key) = Credentials::new(secrets, header)?.open(volume.header(), &volume.path())??;
    let retired = volume.retired_keys(&key)?;
    Ok([vec![key], retired].concat())
}
