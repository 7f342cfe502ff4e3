//! Mends what a crash has left, before a command writes to a volume.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cryptfs_volume::{VolumeKey, intent};

use crate::error::reason;
use crate::output::{self, count, escape};

/// The caller has the claim on `lower`, whose path is `dir`. A failure stops nothing: the files still
/// read, and the next mount tries again.
pub fn mend(lower: &OwnedFd, key: &VolumeKey, dir: &Path) {
    let dir = escape(dir);
    let is_slow =
        || output::note(&format!("the last mount of {dir} has crashed; looking at the files that it wrote"));
    match intent::replay(lower.as_fd(), key, is_slow) {
        Ok(0) => {}
        Ok(files) => output::note(&format!(
            "a crash interrupted the writing of {} in {dir}; what had not reached the disk is missing",
            count(files, "file")
        )),
        Err(error) => output::note(&format!(
            "not all files that a crash left in {dir} could be mended, so the next mount tries again: {}",
            reason(&error)
        )),
    }
}
