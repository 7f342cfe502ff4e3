//! Unlocks and claims a volume whose stored files are to be changed without a mount.

use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_volume::{Format, Location, ReadKey, RootScan, WriteKey};

use crate::checks::{self, check_latest};
use crate::crash;
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::output::{Console, escape};
use crate::volume_lock::{LockId, VolumeLock};

/// Unlocks a volume whose stored files are to be changed. [`ClaimedVolume::take`] comes next.
pub fn unlock(unlocker: &Unlocker<'_>) -> Result<ReadKey> {
    check_unmounted(unlocker.location(), unlocker.volume.format(), unlocker.spec)?;
    let key = unlocker.unlock()?;
    key.check_no_doubt()?;
    check_latest(&RootScan::new(key.location())?)?;
    Ok(key)
}

/// Refuses a mounted volume before a secret is asked for. It finds most mounts. Only the claim is sure to find all.
pub fn check_unmounted(location: &Location, format: Format, spec: &VolumeSpec) -> Result<()> {
    let dir = location.dir();
    checks::no_gocryptfs_writer(dir)?;
    let id = LockId::of_header(location, format, &spec.secrets);
    let (lower, _) = open::open_for_locking(location)?;
    id.map_or(Ok(()), |id| {
        VolumeLock::new(&lower, id).check_unserved(dir).map_err(|error| reword(error, dir))
    })
}

/// Keeps mounts and other work under some keys off a folder, until it is dropped.
pub struct ClaimedVolume {
    _claim: OwnedFd,
    /// Made after the claim was taken.
    pub scan: RootScan,
    console: Console,
}

impl ClaimedVolume {
    /// Takes the claim of each of `keys`.
    pub fn take<'a>(
        console: Console,
        location: &Location,
        keys: impl IntoIterator<Item = &'a ReadKey>,
    ) -> Result<Self> {
        let dir = location.dir();
        checks::no_gocryptfs_writer(dir)?;
        let (lower, location) = open::open_for_locking(location)?;
        for key in keys {
            let claim = VolumeLock::new(&lower, LockId::of_key(key.key()));
            claim.take(console, dir).map_err(|error| reword(error, dir))?;
            claim.advertise_repair().or_cannot("lock", dir)?;
        }
        Ok(Self { _claim: lower, scan: RootScan::new(&location)?, console })
    }

    /// Checks one of the claimed keys for writing, and mends what a crashed mount has left under it.
    pub fn write_key(&self, key: &ReadKey) -> Result<WriteKey> {
        Ok(self.mend(key.for_writing(&self.scan)?))
    }

    /// Mends what a crashed mount has left under a key that has been checked.
    pub fn mend(&self, key: WriteKey) -> WriteKey {
        crash::mend(self.console, &self.scan, &key);
        key
    }
}

/// The usual hint, to use the view instead, does not help here.
fn reword(error: Diagnostic, dir: &Path) -> Diagnostic {
    let Some(Cause::AlreadyMounted(view)) = &error.cause else { return error };
    let message = format!("the volume in {} is mounted on {}", escape(dir), escape(view));
    Diagnostic { message, hint: "run `cryptfs unmount` on the view first".into(), ..error }
}
