//! A volume between the checks that need no secret and the prompt.

use super::native::{self, unlock_with_recovery_key};
use super::{Credentials, KeyOrigin, ReadKey, Secrets, UnlockMethod};
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::gocryptfs::{self, ConfigFile};
use crate::{Format, Key, Location, MoveState, Naming, RootScan, VolumeHeader};

/// A volume that has passed every check that needs no secret. It holds the folder open only if its location does.
#[derive(Debug)]
pub struct LockedVolume {
    location: Location,
    secret: WantedSecret,
}

/// The secret to ask for, and what it is tried on.
#[derive(Debug)]
enum WantedSecret {
    Slots(Box<VolumeHeader>),
    RecoveryKey,
    RawPassphrase(ConfigFile),
    MasterKey(Option<ConfigFile>),
}

impl LockedVolume {
    /// Finds out the volume's format, and takes its header from the scan.
    pub fn open(scan: &RootScan, method: UnlockMethod) -> Result<Self> {
        MoveState::check_none(scan.location())?;
        Self::open_during_move(scan, method)
    }

    /// The same despite an unfinished move, for the command that finishes it.
    pub fn open_during_move(scan: &RootScan, method: UnlockMethod) -> Result<Self> {
        let secret = match (scan.format()?, method) {
            (Format::Native, UnlockMethod::Slots) => {
                let header = scan.header()?;
                // A check can turn to a spare that differs, whatever the header would cost.
                if scan.headers().spare_unlike(&header.unverified).is_none() {
                    header.check_memory()?;
                }
                WantedSecret::Slots(header.into())
            }
            (Format::Native, UnlockMethod::RecoveryKey) => match scan.header() {
                // The key may be a further key's, or that of files which were put down to one.
                Err(Diagnostic { cause: Some(Cause::NoVolume(keys)), .. }) if !keys.is_empty() => {
                    WantedSecret::RecoveryKey
                }
                Err(error) if matches!(error.cause, Some(Cause::NoVolume(_) | Cause::UnknownFormat)) => {
                    return Err(error);
                }
                _ => WantedSecret::RecoveryKey,
            },
            (Format::Gocryptfs, UnlockMethod::Slots) => {
                WantedSecret::RawPassphrase(ConfigFile::for_passphrase(scan.location())?)
            }
            (Format::Gocryptfs, UnlockMethod::RecoveryKey) => {
                WantedSecret::MasterKey(ConfigFile::for_master_key(scan.location())?)
            }
        };
        Ok(Self { location: scan.given_location().clone(), secret })
    }

    /// Where it lies.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// How the volume is stored.
    pub fn format(&self) -> Format {
        match self.secret {
            WantedSecret::Slots(_) | WantedSecret::RecoveryKey => Format::Native,
            WantedSecret::RawPassphrase(_) | WantedSecret::MasterKey(_) => Format::Gocryptfs,
        }
    }

    /// How its names are stored, unless only the key can tell.
    pub fn naming(&self) -> Option<Naming> {
        match &self.secret {
            WantedSecret::Slots(_) | WantedSecret::RecoveryKey => Some(Naming::Native),
            WantedSecret::RawPassphrase(config) => Some(Naming::of(config.settings())),
            WantedSecret::MasterKey(_) => None,
        }
    }

    /// The native header whose slots will be tried.
    pub fn header(&self) -> Option<&VolumeHeader> {
        match &self.secret {
            WantedSecret::Slots(header) => Some(header),
            _ => None,
        }
    }

    /// The gocryptfs config, if there is one that parses.
    pub fn config(&self) -> Option<&ConfigFile> {
        match &self.secret {
            WantedSecret::RawPassphrase(config) | WantedSecret::MasterKey(Some(config)) => Some(config),
            _ => None,
        }
    }

    /// Fails if the volume is so damaged that it can only be checked. [`unlock`](Self::unlock) would
    /// find that too, but only after asking for the secret.
    pub fn check_usable(&self) -> Result<()> {
        match &self.secret {
            WantedSecret::RawPassphrase(config) => {
                gocryptfs::check_root_iv(&self.location, config.settings())
            }
            _ => Ok(()),
        }
    }

    /// Asks for the secret, and makes sure that the key is this folder's. Also gives the scan that it has made for
    /// that, after the prompt.
    pub fn unlock<S: Secrets>(&self, secrets: &S) -> Result<(ReadKey, RootScan)> {
        let (key, scan) = self.ask(secrets)?;
        if let Key::Gocryptfs(key) = key.key() {
            gocryptfs::check_root_iv(scan.location(), key.settings)?;
        }
        Ok((key, scan))
    }

    /// Like [`unlock`](Self::unlock), but puts up with the damage that a check is to report.
    pub fn unlock_for_check<S: Secrets>(&self, secrets: &S) -> Result<(ReadKey, RootScan)> {
        let (Some(header), subject) = (self.header(), self.location.subject()) else {
            return self.ask(secrets);
        };
        native::unlock_either_copy(&self.location, header, &mut Credentials::new(secrets, &subject)?)
    }

    fn ask<S: Secrets>(&self, secrets: &S) -> Result<(ReadKey, RootScan)> {
        let (location, subject) = (&self.location, self.location.subject());
        let of_gocryptfs = |(key, doubt), origin| ReadKey {
            doubt,
            ..ReadKey::new(location.clone(), Key::Gocryptfs(key), origin)
        };
        Ok(match &self.secret {
            WantedSecret::Slots(header) => {
                let opened =
                    Credentials::new(secrets, &subject)?.open(&header.unverified, header.path())??;
                let scan = RootScan::new(location)?;
                (native::key_of_slot(&scan, header, opened)?, scan)
            }
            WantedSecret::RecoveryKey => {
                let (recovery_key, scan) = (secrets.recovery_key(&subject)?, RootScan::new(location)?);
                (unlock_with_recovery_key(&scan, &recovery_key)?, scan)
            }
            WantedSecret::RawPassphrase(config) => {
                let (key, scan) =
                    (config.unlock(&secrets.raw_passphrase(&subject)?)?, RootScan::new(location)?);
                let doubt = config.match_to_root(scan.sample()?, &key)?;
                (of_gocryptfs((key, doubt), KeyOrigin::Header), scan)
            }
            WantedSecret::MasterKey(config) => {
                let (master, scan) = (secrets.master_key(&subject)?, RootScan::new(location)?);
                let key = gocryptfs::recover(scan.sample()?, config.as_ref(), master, location.dir())?;
                (of_gocryptfs(key, KeyOrigin::User), scan)
            }
        })
    }
}
