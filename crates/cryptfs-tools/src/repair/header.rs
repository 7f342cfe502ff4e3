//! Restores one copy of the header from the other.

use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, MAX_LEN};
use rustix::fs::{CWD, OFlags};

use super::Change;
use super::keep::Keep;
use super::steps::Steps;
use crate::check::native::header::BadHeader;
use crate::disk;
use cryptfs_volume::Location;
use cryptfs_volume::names::TEMP_SUFFIX;
use lowerfs::parent_of;

/// The sound copy is only read. The other is touched once its replacement is on the disk.
pub(super) fn restore(
    steps: &mut Steps<'_>,
    location: &Location,
    key: &VolumeKey,
    bad: &BadHeader,
    source: &Path,
) -> Result<()> {
    let is_sound =
        |bytes: &Vec<u8>| Header::parse(bytes).is_ok_and(|it| it.verify(key.master.clone()).is_ok());
    let bytes = location.resolve(source).read_small(MAX_LEN)?.filter(is_sound);
    let (bytes, status) = (bytes.ok_or_else(disk::changed)?, source.metadata()?);
    let parent = parent_of(&bad.path).as_os_str().as_bytes();
    let dir = disk::open_quietly(CWD, parent, OFlags::RDONLY | OFlags::DIRECTORY)?;
    let name = bad.path.file_name().unwrap_or_default().as_bytes();
    let draft = [name, b".repair", TEMP_SUFFIX.as_bytes()].concat();
    steps
        .draft(&dir, &draft, (&status, status.mode() & 0o666), |steps, file| steps.write(file, &bytes, 0))?;

    // A header that was kept away from the storage must not land there now, damaged or not.
    let keep = Keep::new(&dir, location, bad.paths.stored.parent().map(Path::to_owned).unwrap_or_default());
    let mut place = || {
        if disk::exists(&dir, name)? {
            keep.take(steps, &dir, name)?;
        }
        steps.replace(&dir, &draft, name)
    };
    let placed = place();
    steps.or_remove(placed, &dir, &draft)?;
    steps.tell(Change::Restored);
    Ok(())
}
