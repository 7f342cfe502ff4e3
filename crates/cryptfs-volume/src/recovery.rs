//! Finding out whose a recovery key is.

use cryptfs_format::{RecoveryKey, VolumeKey};

use crate::header_file::vouches_for;
use crate::neighbours::Neighbours;
use crate::survey::{Folder, Verdict};
use crate::{Error, Location, Volume};

/// The key in `recovery_key`, once the header's MAC or a stored name has shown that it is this
/// volume's. With neither a sound header nor a stored name, the error is that of [`Volume::open`].
pub fn unlock_with_recovery_key(location: &Location, recovery_key: &RecoveryKey) -> Result<VolumeKey, Error> {
    let claimed = recovery_key.unverified_key();
    let wrong_key = || Error::WrongRecoveryKey { dir: location.dir.clone(), fits: None };
    let unproven = match Volume::open(location) {
        Ok(volume) => match volume.header().verify(claimed.master.clone()) {
            Ok(key) if volume.is_foreign(&key)? => return Err(wrong_key()),
            Ok(key) => return Ok(key),
            // A header that was forged or overwritten must not shut out the key to the files.
            Err(_) => wrong_key(),
        },
        Err(error @ (Error::NewerFormat { .. } | Error::Unsupported { .. })) => return Err(error),
        Err(error) => error,
    };
    if let Some(owner) = neighbour_with(location, claimed) {
        // With no name given, the key itself says which of the folder's volumes is meant.
        return match location.name {
            None => Ok(claimed.clone()),
            Some(_) => {
                Err(Error::WrongRecoveryKey { dir: owner.dir.clone(), fits: Some(owner.header_path()) })
            }
        };
    }
    match Folder::existing(&location.dir)?.judge(claimed)? {
        Verdict::OpensOne => Ok(claimed.clone()),
        Verdict::OpensNone => Err(wrong_key()),
        Verdict::NoStoredNames => Err(unproven),
    }
}

/// Where the header of `key` lies, if that is in the folder under another name than `location` has.
pub fn neighbour_with(location: &Location, key: &VolumeKey) -> Option<Location> {
    if location.header.is_some() || vouches_for(location, key) {
        return None;
    }
    Neighbours::of(location).ok()?.owner_of(key)
}
