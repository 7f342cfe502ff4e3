//! Mends what a crash has left, before a command writes to a volume.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cryptfs_volume::{Key, VolumeKey, intent};

use crate::diagnostic::{Diagnostic, reason};
use crate::os::paths;
use crate::output::{Console, count, escape};

/// The caller has the claim on `lower`, whose path is `dir`. A failure stops nothing: the files still
/// read, and the next mount tries again.
pub fn mend(console: Console, lower: &OwnedFd, key: &VolumeKey, dir: &Path) {
    let dir = escape(dir);
    let is_slow =
        || console.note(&format!("the last mount of {dir} has crashed; looking at the files that it wrote"));
    match cryptfs_tools::replay::replay(lower.as_fd(), key, is_slow) {
        Ok(0) => {}
        Ok(files) => console.note(&format!(
            "a crash interrupted the writing of {} in {dir}; what had not reached the disk is missing",
            count(files, "file")
        )),
        Err(error) => console.note(&format!(
            "not all files that a crash left in {dir} could be mended, so the next mount tries again: {}",
            reason(&error)
        )),
    }
}

/// For commands that only read, and so take what a crash has left for damage.
pub fn warn_if_unmended(dir: &Path, key: &Key) {
    let (Key::Native(key), Ok(lower)) = (key, paths::open_folder(dir)) else { return };
    if !intent::crashes(lower.as_fd(), key).is_empty() {
        Diagnostic::new(
            format!(
                "the last mount of {} has crashed, and the files that it was writing count as damaged",
                escape(dir)
            ),
            "mount the volume for writing once, which cuts them back to what reached the disk",
        )
        .warn();
    }
}
