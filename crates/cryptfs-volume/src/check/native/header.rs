//! The header and its spare.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;

use crate::check::{Fault, FaultKind, Finding, Paths, Remedy};
use crate::survey::Folder;
use crate::{Error, HeaderFault, Location, disk, volume};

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
    // Unless the key opens most names, the copy that it does not fit may be the only one of the true header.
    let is_disputed = || {
        states.iter().any(|state| matches!(state, Ok(Some(HeaderFault::NotAuthentic))))
            && !Folder::existing(&location.dir)
                .and_then(|it| Ok(it.lead(key)? > 0 || !it.has_stored_names()?))
                .unwrap_or(false)
    };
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
        let inside = path.strip_prefix(&location.dir).ok().filter(|_| location.header.is_none());
        let paths = Paths { clear: None, stored: inside.unwrap_or(&path).into() };
        bad.push(BadHeader { path, paths, finding, source });
    }
    bad
}

/// What is wrong with one copy. Fails if that cannot be told.
fn state(path: &Path, key: &VolumeKey) -> io::Result<Option<HeaderFault>> {
    match volume::load(path) {
        Ok(Ok(header)) => Ok(header.verify(key.master.clone()).err().map(|_| HeaderFault::NotAuthentic)),
        Ok(Err(HeaderFault::Unreadable(error))) if !disk::is_lost(&error) => Err(error),
        Ok(Err(fault)) => Ok(Some(fault)),
        Err(Error::OverCap { .. }) => Ok(Some(HeaderFault::NotAuthentic)),
        // A later version wrote it, and this one must not replace it.
        Err(_) => Err(ErrorKind::Unsupported.into()),
    }
}
