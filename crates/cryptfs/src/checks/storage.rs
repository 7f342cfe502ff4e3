//! Chooses a new volume's name limit from what its storage can do, and says what the storage lacks.

use std::path::Path;

use cryptfs_volume::storage::{self, Capabilities, CrashRisk};
use cryptfs_volume::{NameLimit, RootScan, VolumeKey};

use crate::diagnostic::{Diagnostic, Result, warn};
use crate::output::{Console, escape};

/// The name limit for a new volume in `dir`, on this `storage`. Says what the storage lacks,
/// and warns if synced data may not survive a power cut on it.
pub fn name_limit(
    console: Console,
    dir: &Path,
    storage: Capabilities,
    asked: Option<NameLimit>,
) -> Result<NameLimit> {
    let subject = format!("the storage of {}", escape(dir));
    let (longest, limit) = (storage.longest_name, asked.unwrap_or(storage.name_limit()));
    let short_names = format!("{subject} takes names of only {longest} bytes");
    if usize::from(limit.get()) > longest {
        return Err(Diagnostic::new(
            format!("{short_names}, so --name-limit {} is too high", limit.get()),
            format!("leave the flag out, and the limit will be {}", storage.name_limit().get()),
        ));
    }
    if asked.is_none() && limit != NameLimit::MAX {
        let line = format!("{short_names}, so the name limit is {}; a view still takes 255", limit.get());
        console.note(&line);
    }
    if !storage.lacks.is_empty() {
        console.note(&format!("{subject} lacks these, and so will a view: {}", storage.lacks.join(", ")));
    }
    if let Some(risk) = storage.crash_risk {
        warn(
            format!("{subject} {}, so a power cut can destroy data that was synced", describe(risk)),
            "keep a backup, or choose ext4 or XFS with 4 KiB blocks, a journal and default mount options",
        );
    }
    Ok(limit)
}

/// Warns if the volume has been copied to storage whose names are too short for it.
pub fn warn_of_short_names(scan: &RootScan, key: &VolumeKey) {
    if let Some(len) = storage::refused_name_len(scan.root(), key) {
        warn(
            format!(
                "the storage of {} refuses names of {len} bytes, which this volume uses: files with long names \
                 cannot be made, and may be missing from this copy",
                escape(scan.location().dir())
            ),
            "make a new volume there with `cryptfs init`, which picks a limit that fits, and `cryptfs import` \
             a view of the original",
        );
    }
}

fn describe(risk: CrashRisk) -> String {
    match risk {
        CrashRisk::SmallBlocks(bytes) => format!("has blocks of only {bytes} bytes"),
        CrashRisk::NoJournal => "writes no journal".into(),
        CrashRisk::NoFlushes => "is mounted with nobarrier".into(),
        CrashRisk::InMemory => "is in memory".into(),
    }
}
