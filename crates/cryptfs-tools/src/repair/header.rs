//! Restores one copy of the header from the other.

use std::io::{ErrorKind, Result};
use std::path::Path;

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, MAX_LEN};
use cryptfs_volume::diagnostic::{Cause, Diagnostic};
use cryptfs_volume::names::TEMP_SUFFIX;
use cryptfs_volume::{HeaderLock, Location};
use lowerfs::{LowerFolder, StoredName, Widening};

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
    let is_sound =
        |bytes: &Vec<u8>| Header::parse(bytes).is_ok_and(|it| it.verify(key.master.clone()).is_ok());
    let source = location.resolve(source);
    let (bytes, status) =
        (source.read_small(MAX_LEN)?.filter(is_sound).ok_or_else(changed)?, source.status()?);
    let (dir, name) = location.resolve(&bad.path).open_parent()?;
    let dir = dir.with_widening(Widening::ToWrite);
    let temp_name = StoredName::new([name.as_bytes(), b".repair", TEMP_SUFFIX.as_bytes()].concat())?;
    let temp = steps.temp_file(&dir, &temp_name, (&status, status.mode & 0o666), |steps, file| {
        steps.write(file, &bytes, 0)
    })?;
    if dir.contains(&name)? {
        // A header that was kept away from the storage must not land there now, damaged or not.
        let shown_as = bad.paths.stored.parent().map(Path::to_owned).unwrap_or_default();
        Quarantine::new(&dir, location, shown_as).move_in(steps, &dir, &name)?;
    }
    steps.run(|| temp.persist(&name))?;
    steps.report(RepairAction::Restored);
    Ok(())
}
