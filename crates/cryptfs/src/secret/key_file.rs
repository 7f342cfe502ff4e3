//! Reading key files, and refusing those that would not do for a new slot.

use std::fs::File;
use std::path::Path;

use cryptfs_volume::Location;
use cryptfs_volume::keys::{KeyFile, KeyFileError};

use super::MIN_CHARACTERS;
use crate::diagnostic::{Diagnostic, IoResultExt, Result, warn};
use crate::os::mounts::{self, MountEntry};
use crate::os::paths;
use crate::output::escape;

pub(super) fn read_key_file(path: &Path) -> Result<KeyFile> {
    match KeyFile::from_reader(File::open(path).or_cannot("read", path)?) {
        Ok(file) => Ok(file),
        Err(KeyFileError::Unreadable(error)) => Err(error).or_cannot("read", path),
        Err(fault) => {
            let line = format!("cannot use {} as a key file: {fault}", escape(path));
            Err(Diagnostic::new(line, "check that this is the right file"))
        }
    }
}

/// In the lower folder, a key file would lie unencrypted beside the header. In a view, it would be needed to
/// reach itself.
fn lies_in_volume(path: &Path, dir: &Path) -> Result<bool> {
    let path = paths::resolve(path)?;
    let shows_it = |view: &MountEntry| view.is_view_of(dir) && path.starts_with(&view.point);
    Ok(path.starts_with(dir) || mounts::views()?.iter().any(shows_it))
}

/// A key file for a new slot of the volume at `location`.
pub fn new_key_file(path: &Path, location: &Location, allow_short: bool) -> Result<KeyFile> {
    if [location.header_path(), location.spare_path()].iter().any(|copy| paths::is_same(copy, path)) {
        let line = format!("the key file {} is the header, which is about to change", escape(path));
        return Err(Diagnostic::new(line, "name a file that stays as it is"));
    }
    if lies_in_volume(path, location.dir())? {
        let line = format!("the key file {} lies in the volume that it is to open", escape(path));
        return Err(Diagnostic::new(line, "keep it outside the encrypted folder and its view"));
    }
    let file = read_key_file(path)?;
    if !path.is_file() {
        warn(
            format!("the key file {} is a pipe or a device", escape(path)),
            "the slot opens only with the very same bytes: make sure that you can get them again",
        );
    }
    if file.byte_count() < MIN_CHARACTERS as u64 && !allow_short {
        let line = format!("the key file {} has fewer than {MIN_CHARACTERS} bytes", escape(path));
        let hint = "make one with `head -c 32 /dev/urandom > FILE`, or pass --allow-short-passphrase";
        return Err(Diagnostic::new(line, hint));
    }
    Ok(file)
}
