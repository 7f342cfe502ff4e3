//! Restores one copy of the header from the other.

use std::io::{Error, ErrorKind, Result};
use std::path::Path;

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, MAX_LEN};
use cryptfs_volume::diagnostic::{Cause, Diagnostic};
use cryptfs_volume::names::{TEMP_SUFFIX, random_digits};
use cryptfs_volume::{HeaderFile, HeaderLock, Location};
use lowerfs::{Dir, LowerFolder, Replace, StoredName, Widening};

use super::quarantine::Quarantine;
use super::steps::{RepairAction, Steps};
use crate::check::native::header::BadHeader;
use crate::check::scan::changed;

/// The sound copy is only read. The other is touched once its replacement is on the disk.
pub(super) fn restore(
    steps: &mut Steps<'_>,
    location: &Location,
    key: &VolumeKey,
    bad: &BadHeader,
    source: &Path,
) -> Result<()> {
    // Without the lock, a passphrase that is being changed could come back in the restored copy.
    let lock = HeaderLock::take(location);
    if matches!(lock, Err(Diagnostic { cause: Some(Cause::HeaderBusy), .. })) {
        return Err(ErrorKind::ResourceBusy.into());
    }
    let if_sound = |bytes: Vec<u8>| {
        let header = Header::parse(&bytes).ok().filter(|it| it.verify(key.master.clone()).is_ok())?;
        Some((bytes, header.lineage()))
    };
    let source = location.resolve(source);
    let ((bytes, lineage), status) =
        (source.read_small(MAX_LEN)?.and_then(if_sound).ok_or_else(changed)?, source.status()?);
    let (dir, name) = location.resolve(&bad.path).open_parent()?;
    // The check could not read past a mode, and a sync tool may have brought another file since.
    let found = dir.with_widening(Widening::Always).read_small(&name, MAX_LEN).ok().flatten();
    if HeaderFile::of(bad.path.clone(), Ok(found.clone())).may_succeed(lineage) {
        return Err(Error::other("it may be a later header, from a rekey or a newer version of Cryptfs"));
    }
    // If only its mode was wrong, it keeps its own slots.
    let bytes = found.and_then(if_sound).map_or(bytes, |(own, _)| own);
    let dir = dir.with_widening(Widening::ToWrite);
    let temp_name = StoredName::new([name.as_bytes(), b".repair", TEMP_SUFFIX.as_bytes()].concat())?;
    let temp = steps.temp_file(&dir, &temp_name, (&status, status.mode & 0o666), |steps, file| {
        steps.write(file, &bytes, 0)
    })?;
    if dir.contains(&name)? {
        keep(steps, location, &dir, &name, bad.paths.stored.parent().unwrap_or(Path::new("")))?;
    }
    steps.run(|| temp.persist(&name))?;
    steps.report(RepairAction::Restored);
    Ok(())
}

/// Sets aside what lies in a header's place. It stays in that folder, since a header that was kept away from the storage
/// must not land there now, damaged or not.
fn keep(
    steps: &mut Steps<'_>,
    location: &Location,
    dir: &Dir,
    name: &StoredName,
    shown_as: &Path,
) -> Result<()> {
    match Quarantine::new(dir, location, shown_as.into()).move_in(steps, dir, name) {
        // A folder that this user may not write to cannot get another parent, and the quarantine's name may be taken too.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotADirectory) => {
            let aside =
                StoredName::new([name.as_bytes(), b".damaged-", random_digits().as_bytes()].concat())?;
            steps.rename(dir, name, dir, &aside, Replace::No)?;
            steps.report(RepairAction::Kept(shown_as.join(aside.as_os_str())));
            Ok(())
        }
        moved => moved,
    }
}
