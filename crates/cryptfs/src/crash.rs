//! Mends what a crash has left, before a command writes to a volume.

use cryptfs_tools::replay::replay;
use cryptfs_volume::intent::DeadLog;
use cryptfs_volume::{Key, RootScan, WriteKey};

use crate::diagnostic::{reason, warn};
use crate::output::{Console, count, escape};

/// Replays the intent logs of dead mounts.
///
/// The caller has locked the volume, and made `scan` since then. A failure stops nothing: the files still
/// read, and the next mount tries again.
pub fn mend(console: Console, scan: &RootScan, key: &WriteKey) {
    let (Some(native), dir) = (key.key().native(), escape(key.location().dir())) else { return };
    let on_slow =
        || console.note(&format!("the last mount of {dir} has crashed; looking at the files that it wrote"));
    match DeadLog::find(scan, native).and_then(|logs| replay(key, &logs, on_slow)) {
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

/// Warns of the log of a dead mount. A command that only reads cannot replay it, and reports its files as damaged.
pub fn warn_if_unmended(scan: &RootScan, key: &Key) {
    if key.native().is_some_and(|key| DeadLog::find(scan, key).is_ok_and(|logs| !logs.is_empty())) {
        warn(
            format!(
                "the last mount of {} has crashed, and the files that it was writing count as damaged",
                escape(scan.location().dir())
            ),
            "mount the volume for writing once, which cuts them back to what reached the disk",
        );
    }
}
