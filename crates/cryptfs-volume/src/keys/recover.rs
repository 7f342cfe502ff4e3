//! Writing a header for a volume that has lost both copies.

use std::fs;
use std::path::PathBuf;

use cryptfs_format::{VolumeKey, random};

use super::Refusal;
use crate::edit::HeaderLock;
use crate::location::with_suffix;
use crate::{Created, Error, HeaderFault, Location, header_file};

/// False if either copy is `key`'s. Fails if one could be the only header of something else.
pub fn header_is_lost(location: &Location, key: &VolumeKey) -> Result<bool, Error> {
    Ok(!header_file::vouches_for(location, key) && wrecks(location).map(|_| true)?)
}

/// Publishes `new` in the place of copies that are missing or damaged. The damaged ones get other names,
/// which it gives.
pub fn rebuild_header(location: &Location, new: &Created) -> Result<Vec<PathBuf>, Error> {
    let _lock = HeaderLock::take(location)?;
    if header_file::vouches_for(location, &new.key) {
        return Err(Error::HeaderBusy { path: location.header_path() });
    }
    let mut kept = Vec::new();
    for path in wrecks(location)? {
        let aside = with_suffix(&path, &format!(".damaged-{:08x}", u32::from_le_bytes(random::public())));
        fs::rename(&path, &aside).map_err(Error::at(&path))?;
        kept.push(aside);
    }
    new.publish(location)?;
    Ok(kept)
}

/// The copies that are there, and of use to no key.
fn wrecks(location: &Location) -> Result<Vec<PathBuf>, Error> {
    let mut wrecks = Vec::new();
    for path in [location.header_path(), location.spare_path()] {
        match header_file::load(&path) {
            Ok(Ok(_)) => return Err(Refusal::OtherKey.at(&path)),
            Ok(Err(HeaderFault::Missing)) if !path.is_symlink() => {}
            Ok(Err(HeaderFault::Damaged(_))) | Err(Error::OverCap { .. }) => wrecks.push(path),
            Ok(Err(fault)) => return Err(header_file::unusable(path, fault)),
            Err(error) => return Err(error),
        }
    }
    Ok(wrecks)
}
