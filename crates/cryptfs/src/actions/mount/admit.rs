//! The steps between having the key and serving the volume: the claim, the warnings, and crash recovery.

use std::os::fd::OwnedFd;

use cryptfs_volume::{Key, KeyName, Landmarks, Location, Volume, neighbour_with};

use super::options::WriteMode;
use crate::checks::clear_files::{how_to_import, retired_files, warn_of_clear_files_at_top};
use crate::claim::{Claim, Mark};
use crate::context::Context;
use crate::control::Bearings;
use crate::control::reach::Reached;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::open::{self, VolumeSpec};
use crate::os::paths;
use crate::trust::Sighting;
use crate::{checks, crash};

/// A volume that is ready to be served.
pub struct AdmittedVolume {
    /// The lower folder, with the key's claim.
    pub lower: OwnedFd,
    /// A recovery key without `--name` can turn out to be a further key's.
    pub name: Option<KeyName>,
    pub bearings: Bearings,
}

/// Claims the volume for `key`, warns of stored files that the view will not show, and mends what a crash has left.
pub(super) fn admit(
    context: &Context,
    reached: &Reached,
    key: &Key,
    spec: &VolumeSpec,
    mode: WriteMode,
) -> Result<AdmittedVolume> {
    let (location, dir) = (&reached.location, &reached.shown);
    let known = Location { dir: dir.clone(), header: spec.header.clone(), name: spec.name.clone() };
    let lower = paths::open_folder(&location.dir).or_cannot("open", dir)?;
    Claim::new(&lower, Mark::of_key(key)).take(context.console, dir)?;
    open::confirm(location, key, spec).map_err(|error| reached.reword(error))?;
    let named = match key {
        Key::Native(key) if spec.secrets.recovery_key => neighbour_with(location, key),
        _ => None,
    };
    let named = named.unwrap_or_else(|| location.clone());
    let lineage = Volume::open(&named).ok().map(|volume| volume.lineage());
    if !mode.read_only {
        checks::generation::check_latest(&named, dir)?;
    }
    // Only the top and the folders of retired keys are listed, so that a login does not wait.
    let landmarks = Landmarks::of(location, key);
    warn_of_clear_files_at_top(dir, &lower, &landmarks);
    if let Some(line) = retired_files(location, key) {
        Diagnostic::new(reached.reword_line(&line), how_to_import(&known)).warn();
    }
    if let Key::Native(key) = key {
        let place = Location { name: named.name.clone(), ..known };
        context.trust.settle(Sighting { place: &place, reached: &named, key });
        checks::storage::warn_of_short_names(dir, &lower, key);
        // Strict mode does not trust the intent log, and leaves what a crash has left to `check --repair`.
        if !mode.read_only && !mode.strict {
            crash::mend(context.console, &lower, key, dir);
        }
    }
    Ok(AdmittedVolume { lower, name: named.name, bearings: Bearings { lineage, landmarks } })
}
