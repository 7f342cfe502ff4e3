//! The header and its spare.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;

use crate::check::{Fault, FaultKind, Finding, Paths, Remedy};
use crate::disk;
use cryptfs_volume::{Error, HeaderFault, HeaderFile, Location, RootScan};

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

pub(crate) fn judge(scan: &RootScan, key: &VolumeKey) -> Vec<BadHeader> {
    let (location, files) = (scan.location(), scan.headers().files());
    let copies = files.map(|file| file.path().to_owned());
    let mut states = files.map(|file| state(file, key));
    let sound = states.iter().position(|state| matches!(state, Ok(None)));
    let has_stranger = states.iter().any(|state| matches!(state, Ok(Some(HeaderFault::NotAuthentic))));
    if sound.is_none() && is_of_another_key(scan, has_stranger, key).unwrap_or(false) {
        let finding = Finding::Fault(Fault::whole(FaultKind::MissingHeader, Remedy::LeaveHeader));
        let paths = Paths { clear: None, stored: UNKNOWN_HEADER.into() };
        return vec![BadHeader { path: location.dir().join(UNKNOWN_HEADER), paths, finding, source: None }];
    }
    // Unless the names speak for the key, the copy that it does not fit may be the only one of the true header.
    let is_disputed = || has_stranger && !scan.names_favour(key).unwrap_or(false);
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
    let inside = path.strip_prefix(location.dir()).ok().filter(|_| location.outside_header().is_none());
    Paths { clear: None, stored: inside.unwrap_or(path).into() }
}

/// Whether a recovery key that came without a name seems to be a further key's, so that `cryptfs.toml` is
/// none of its business: that header is well formed, and there are files for it.
fn is_of_another_key(scan: &RootScan, has_stranger: bool, key: &VolumeKey) -> Result<bool, Error> {
    let location = scan.location();
    if location.outside_header().is_some() || location.name().is_some() || !has_stranger {
        return Ok(false);
    }
    Ok(scan.count_names(Some(key))?.other_keys() > 0)
}

/// What is wrong with one copy. Fails if that cannot be told.
fn state(file: &HeaderFile, key: &VolumeKey) -> io::Result<Option<HeaderFault>> {
    match file.contents() {
        Ok(Ok(header)) => Ok(header.verify(key.master.clone()).err().map(|_| HeaderFault::NotAuthentic)),
        Ok(Err(HeaderFault::Unreadable(error))) if !disk::is_lost(&error) => Err(error),
        Ok(Err(fault)) => Ok(Some(fault)),
        Err(Error::OverCap { .. }) => Ok(Some(HeaderFault::NotAuthentic)),
        // A later version wrote it, and this one must not replace it.
        Err(_) => Err(ErrorKind::Unsupported.into()),
    }
}
