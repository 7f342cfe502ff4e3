//! The header and its spare.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;

use crate::check::{Fault, FaultKind, Finding, Paths, Remedy};
use cryptfs_volume::neighbours::Neighbours;
use cryptfs_volume::survey::Folder;
use cryptfs_volume::{Error, HeaderFault, Location, disk, header_file};

/// Stands for a lost header whose name is not known.
const UNKNOWN_HEADER: &str = "cryptfs.NAME.toml";

/// A copy that is not sound.
pub(crate) struct BadHeader {
    pub(crate) path: PathBuf,
    pub(crate) paths: Paths,
    pub(crate) finding: Finding,
    /// The other copy, if it can replace this one.
    pub(crate) source: Option<PathBuf>,
}

pub(crate) fn judge(location: &Location, key: &VolumeKey) -> Vec<BadHeader> {
    let copies = [location.header_path(), location.spare_path()];
    let mut states = copies.each_ref().map(|path| state(path, key));
    let sound = states.iter().position(|state| matches!(state, Ok(None)));
    let has_stranger = states.iter().any(|state| matches!(state, Ok(Some(HeaderFault::NotAuthentic))));
    if sound.is_none() && is_of_another_key(location, has_stranger, key).unwrap_or(false) {
        let finding = Finding::Fault(Fault::whole(FaultKind::MissingHeader, Remedy::LeaveHeader));
        let paths = Paths { clear: None, stored: UNKNOWN_HEADER.into() };
        return vec![BadHeader { path: location.dir.join(UNKNOWN_HEADER), paths, finding, source: None }];
    }
    // Unless the names speak for the key, the copy that it does not fit may be the only one of the true header.
    let is_disputed = || has_stranger && !has_the_lead(location, key).unwrap_or(false);
    let source = sound.filter(|_| !is_disputed()).map(|sound| copies[sound].clone());

    let mut bad = Vec::new();
    for (path, state) in copies.into_iter().zip(&mut states) {
        let remedy = if source.is_some() { Remedy::Restore } else { Remedy::LeaveHeader };
        let (finding, source) = match std::mem::replace(state, Ok(None)) {
            Ok(None) => continue,
            Ok(Some(HeaderFault::Missing)) => {
                (Finding::Fault(Fault::whole(FaultKind::MissingHeader, remedy)), source.clone())
            }
            Ok(Some(_)) => (Finding::Fault(Fault::whole(FaultKind::DamagedHeader, remedy)), source.clone()),
            Err(error) => (Finding::Unchecked(error), None),
        };
        let paths = paths_of(location, &path);
        bad.push(BadHeader { path, paths, finding, source });
    }
    bad
}

/// How a report names a file that lies beside the header.
pub(crate) fn paths_of(location: &Location, path: &Path) -> Paths {
    let inside = path.strip_prefix(&location.dir).ok().filter(|_| location.header.is_none());
    Paths { clear: None, stored: inside.unwrap_or(path).into() }
}

/// Whether a recovery key that came without a name seems to be a further key's, so that `cryptfs.toml` is
/// none of its business: that header is well formed, and there are files for it.
fn is_of_another_key(location: &Location, has_stranger: bool, key: &VolumeKey) -> Result<bool, Error> {
    if location.header.is_some() || location.name.is_some() || !has_stranger {
        return Ok(false);
    }
    Ok(!Folder::existing(&location.dir)?.tally(Some(key))?.others().is_empty())
}

fn has_the_lead(location: &Location, key: &VolumeKey) -> Result<bool, Error> {
    let lead = Neighbours::of(location)?.lead(key)?;
    Ok(lead > 0 || (lead == 0 && !Folder::existing(&location.dir)?.has_stored_names()?))
}

/// What is wrong with one copy. Fails if that cannot be told.
fn state(path: &Path, key: &VolumeKey) -> io::Result<Option<HeaderFault>> {
    match header_file::load(path) {
        Ok(Ok(header)) => Ok(header.verify(key.master.clone()).err().map(|_| HeaderFault::NotAuthentic)),
        Ok(Err(HeaderFault::Unreadable(error))) if !disk::is_lost(&error) => Err(error),
        Ok(Err(fault)) => Ok(Some(fault)),
        Err(Error::OverCap { .. }) => Ok(Some(HeaderFault::NotAuthentic)),
        // A later version wrote it, and this one must not replace it.
        Err(_) => Err(ErrorKind::Unsupported.into()),
    }
}
