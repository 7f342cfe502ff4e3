//! Checks the header and its spare, and reports other copies of them.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::{HeaderFault, HeaderFile, Location, RootScan};
use lowerfs::errno::is_lost;
use rustix::io::Errno;

use crate::Paths;
use crate::check::finding::{Fault, FaultKind, Finding, Remedy};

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

pub(crate) fn check(scan: &RootScan, key: &VolumeKey) -> Vec<BadHeader> {
    let (location, files) = (scan.location(), scan.headers().files());
    let copies = files.map(|file| file.path().to_owned());
    let states = files.map(|file| fault_of(file, key));
    let sound = states.iter().position(|state| matches!(state, Ok(None)));
    let has_foreign_copy = states.iter().any(|state| matches!(state, Ok(Some(HeaderFault::NotAuthentic))));
    if sound.is_none() && is_of_another_key(scan, has_foreign_copy, key).unwrap_or(false) {
        let finding = Finding::Fault(Fault::whole(FaultKind::MissingHeader, Remedy::LeaveHeader));
        let paths = Paths { clear: None, stored: UNKNOWN_HEADER.into() };
        return vec![BadHeader { path: location.dir().join(UNKNOWN_HEADER), paths, finding, source: None }];
    }
    // The copy that this key does not fit may be the only one of the true header, unless the stored names are this key's.
    let is_disputed = || has_foreign_copy && !scan.names_favour(key).unwrap_or(false);
    let source = sound.filter(|_| !is_disputed()).map(|sound| copies[sound].clone());

    let mut bad = Vec::new();
    for (path, state) in copies.into_iter().zip(states) {
        let remedy = if source.is_some() { Remedy::Restore } else { Remedy::LeaveHeader };
        let (finding, source) = match state {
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

/// Reports the files that are named like copies of the header.
pub(crate) fn for_each_copy(scan: &RootScan, mut report: impl FnMut(&Paths, &Finding)) {
    let copies = scan.header_copies().unwrap_or_default();
    for (paths, finding) in [
        (copies.conflicts(), Finding::HeaderConflict),
        (copies.backups, Finding::HeaderBackup),
        (copies.foreign, Finding::OtherHeader),
    ] {
        paths.iter().for_each(|path| report(&paths_of(scan.location(), path), &finding));
    }
}

/// How a report names a file that lies beside the header.
fn paths_of(location: &Location, path: &Path) -> Paths {
    let inside = path.strip_prefix(location.dir()).ok().filter(|_| location.outside_header().is_none());
    Paths { clear: None, stored: inside.unwrap_or(path).into() }
}

/// Whether a recovery key that came without a name seems to be a further key's: `cryptfs.toml` is well formed,
/// and other keys have files here. That header must then not be reported as damaged.
fn is_of_another_key(scan: &RootScan, has_foreign_copy: bool, key: &VolumeKey) -> Result<bool> {
    let location = scan.location();
    if location.outside_header().is_some() || location.name().is_some() || !has_foreign_copy {
        return Ok(false);
    }
    scan.has_names_of_others(key)
}

/// What is wrong with one copy. Fails if that cannot be told.
fn fault_of(file: &HeaderFile, key: &VolumeKey) -> io::Result<Option<HeaderFault>> {
    match file.as_copy() {
        Ok(Ok(header)) => Ok(header.verify(key.master.clone()).err().map(|_| HeaderFault::NotAuthentic)),
        Ok(Err(HeaderFault::Unreadable(error))) if !is_lasting(&error) => Err(error),
        Ok(Err(fault)) => Ok(Some(fault)),
        // A later version wrote it, and this one must not replace it.
        Err(_) => Err(ErrorKind::Unsupported.into()),
    }
}

/// Whether the error comes from what lies there, such as its mode or a link that leads nowhere. A network that is down
/// or a lack of descriptors says nothing of the file.
fn is_lasting(error: &io::Error) -> bool {
    let errnos = [Errno::ACCESS, Errno::PERM, Errno::LOOP, Errno::NOTDIR, Errno::NAMETOOLONG];
    is_lost(error) || Errno::from_io_error(error).is_some_and(|errno| errnos.contains(&errno))
}
