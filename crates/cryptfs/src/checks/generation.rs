//! Finds the signs that a volume has moved on to a later key than the one in hand.

use std::path::{Path, PathBuf};

use cryptfs_volume::keys::Lineage;
use cryptfs_volume::{Location, Lookalikes, Volume};

use crate::diagnostic::{Diagnostic, Result};
use crate::output::escape;

/// The header, spare or conflict copy that a `rekey` has written since the key of `own`. Nothing vouches for it, so
/// this may only be a reason to stop writing.
pub fn later_header(location: &Location, own: Lineage) -> Option<PathBuf> {
    // A header that was rebuilt has a new ID, and counts from 1 again.
    let is_later =
        |found: Lineage| found.generation > if found.volume_id == own.volume_id { own.generation } else { 1 };
    let lineage = |path: &PathBuf| {
        let alone = Location { header: Some(path.clone()), name: None, dir: location.dir.clone() };
        Volume::open(&alone).map(|volume| volume.lineage())
    };
    let mut copies =
        [location.header_path(), location.spare_path()].into_iter().chain(Lookalikes::of(location).conflicts);
    copies.find(|path| lineage(path).is_ok_and(is_later))
}

/// The warning for a mounted volume in `dir` whose header has got another volume's ID.
pub fn header_replaced(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!(
            "the header of {} is another volume's now, so what this view stores may not open again",
            escape(dir)
        ),
        "unless `cryptfs key recover` did that, copy your files out of the view now, \
         or restore the header before you unmount",
    )
}

/// Refuses to write under a key that a former member may have. `dir` is for messages.
pub fn check_latest(location: &Location, dir: &Path) -> Result<()> {
    let Some(later) = Volume::open(location).ok().and_then(|own| later_header(location, own.lineage()))
    else {
        return Ok(());
    };
    Err(Diagnostic::new(
        format!(
            "the volume in {} has been rekeyed, as {} shows, and this is the key from before",
            escape(dir),
            escape(later.file_name().unwrap_or_default())
        ),
        "let the sync finish, and run `cryptfs key merge` if that is a conflict copy; until then, `export` and `mount -o ro` work",
    ))
}
