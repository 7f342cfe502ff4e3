//! `cryptfs decrypt`.

use cryptfs_volume::moving::{self, Kind, Phase};

use super::{Ends, Site};
use crate::args::Move;
use crate::checks::sync_tools;
use crate::error::Result;
use crate::open::Opening;
use crate::trust;

/// Turns a volume into clear files.
pub fn run(args: &Move) -> Result<()> {
    let site = Site::enter(&args.volume, &[Kind::Decrypt], args.force, args.allow_metadata_loss)?;
    if site.has_phase(Phase::Moved) {
        trust::forget(&site.location);
        return Ok(moving::conclude(site.marker, &site.location)?);
    }
    site.check_no_mounts()?;
    sync_tools::check_unsynced(&site.location.dir, args.force)?;
    let ends = match site.marker.head() {
        Some(head) => site.ends_midway(head, site.unlock_midway(head, &args.volume.secrets)?)?,
        None => {
            site.check_no_header_copies()?;
            Ends { kind: Kind::Decrypt, from: Some(site.unlock(&Opening::new(&args.volume)?)?), to: None }
        }
    };
    let location = site.location.clone();
    let result = site.run(&ends, || Ok(()));
    if !location.header_path().exists() {
        trust::forget(&location);
    }
    result
}
