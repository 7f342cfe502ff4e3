//! Writing a header for a volume that has lost both copies.

use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Lineage, SlotLabel};
use cryptfs_format::kdf::Factors;

use super::KdfBudget;
use super::create::one_slot_header;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::header::{header_busy, other_key, publish, rename_aside, unusable};
use crate::{HeaderFault, HeaderLock, HeaderPair, Location, WriteKey};

/// False if either copy is `key`'s. Fails if one could be the only header of something else.
pub fn header_is_lost(location: &Location, key: &VolumeKey) -> Result<bool> {
    let pair = HeaderPair::read(location);
    Ok(pair.verify(key).is_none() && damaged_copies(location, &pair).map(|_| true)?)
}

/// Writes a header with one slot in the place of copies that are missing or damaged. The damaged ones get other names,
/// which it gives. Without a label, the slot is named by its kind.
pub fn rebuild_header(
    key: &WriteKey,
    lineage: Lineage,
    label: Option<&SlotLabel>,
    factors: &Factors,
    budget: KdfBudget,
) -> Result<Vec<PathBuf>> {
    let (location, key) = (key.location(), key.native()?);
    let header = one_slot_header(key, lineage, label, factors, budget)?;
    let (_lock, pair) = (HeaderLock::take(location)?, HeaderPair::read(location));
    if pair.verify(key).is_some() {
        return Err(header_busy(&location.header_path()));
    }
    let mut kept = Vec::new();
    for path in damaged_copies(location, &pair)? {
        kept.extend(rename_aside(location, path, "damaged-")?);
    }
    publish(location, &header)?;
    Ok(kept)
}

/// The copies that are there, and of use to no key.
fn damaged_copies<'a>(location: &Location, pair: &'a HeaderPair) -> Result<Vec<&'a Path>> {
    let mut damaged = Vec::new();
    for file in pair.files() {
        let path = file.path();
        match file.contents() {
            Ok(Ok(_)) => return Err(other_key(path)),
            // A dangling link may lead to a disk that is not plugged in.
            Ok(Err(HeaderFault::Missing)) if location.resolve(path).link_status().is_err() => {}
            Ok(Err(HeaderFault::Damaged(_))) | Err(Diagnostic { cause: Some(Cause::OverCap), .. }) => {
                damaged.push(path)
            }
            Ok(Err(fault)) => return Err(unusable(path, fault)),
            Err(error) => return Err(error),
        }
    }
    Ok(damaged)
}
