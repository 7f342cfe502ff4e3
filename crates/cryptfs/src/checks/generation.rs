//! What is said when the header of a volume no longer fits the key in hand.

use std::path::Path;

use cryptfs_volume::RootScan;

use crate::diagnostic::{Diagnostic, Result};
use crate::output::escape;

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

/// Refuses to write under a key that a rekey has replaced, and that a former member may have.
pub fn check_latest(scan: &RootScan) -> Result<()> {
    let Some(later) = scan.headers().lineage().and_then(|own| scan.later_header(own)) else { return Ok(()) };
    Err(Diagnostic::new(
        format!(
            "the volume in {} has been rekeyed, as {} shows, and this is the key from before",
            escape(scan.location().dir()),
            escape(later.file_name().unwrap_or_default())
        ),
        "let the sync finish, and run `cryptfs key merge` if that is a conflict copy; until then, `export` and `mount -o ro` work",
    ))
}
