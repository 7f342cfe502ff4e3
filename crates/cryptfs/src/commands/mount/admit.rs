//! What is done with a volume between having its key and serving it.

use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_volume::{Format, Key, KeyName, Landmarks, Location, Volume, neighbour_with};

use crate::args::VolumeArgs;
use crate::checks;
use crate::checks::clear_files::{ClearFiles, retired_files};
use crate::claim::{Claim, Mark};
use crate::control::Bearings;
use crate::control::reach::Reached;
use crate::error::{Context, Error, Result};
use crate::output;
use crate::system::{mounts, paths};
use crate::trust::{self, Sighting};
use crate::words::strays;
use crate::{crash, open};

/// The mount options that matter here.
#[derive(Clone, Copy)]
pub struct Mode {
    pub read_only: bool,
    pub strict: bool,
}

/// A volume that is ready to be served.
pub struct Admitted {
    /// The lower folder, with the key's claim.
    pub lower: OwnedFd,
    /// A recovery key without `--name` can turn out to be a further key's.
    pub name: Option<KeyName>,
    pub bearings: Bearings,
}

/// Refuses what only the gocryptfs format rules out.
pub fn check_format(format: Format, dir: &Path, mode: Mode) -> Result<()> {
    if format == Format::Native {
        return Ok(());
    }
    if mode.strict {
        return Err(Error::StrictNeedsNative(dir.to_owned()));
    }
    match mounts::gocryptfs_writer_of(dir)?.filter(|_| !mode.read_only) {
        Some(view) => Err(Error::MountedByGocryptfs { dir: dir.to_owned(), view }),
        None => Ok(()),
    }
}

/// Claims the volume for `key`, tells of what lies in it unseen, and mends what a crash has left.
pub fn admit(reached: &Reached, key: &Key, args: &VolumeArgs, mode: Mode) -> Result<Admitted> {
    let (location, dir) = (&reached.location, &reached.shown);
    let known = Location { dir: dir.clone(), header: args.header.clone(), name: args.name.clone() };
    let lower = paths::open_folder(&location.dir).context("open", dir)?;
    Claim::new(&lower, Mark::of_key(key)).take(dir)?;
    open::confirm(location, key, args).map_err(|error| reached.reword(error))?;
    let named = match key {
        Key::Native(key) if args.secrets.recovery_key => neighbour_with(location, key),
        _ => None,
    };
    let named = named.unwrap_or_else(|| location.clone());
    let lineage = Volume::open(&named).ok().map(|volume| volume.lineage());
    if !mode.read_only {
        checks::generation::check_latest(&named, dir)?;
    }
    // Only the top and the folders of retired keys are listed, so that a login does not wait.
    let landmarks = Landmarks::of(location, key);
    ClearFiles::find(&lower, &landmarks).warning(dir).inspect(|it| it.show());
    if let Some(line) = retired_files(location, key) {
        output::warn(&reached.reword_line(&line), &strays::how_to_import(&known));
    }
    if let Key::Native(key) = key {
        let place = Location { name: named.name.clone(), ..known };
        trust::settle(Sighting { place: &place, reached: &named, key });
        checks::storage::warn_of_short_names(dir, &lower, key);
        // Strict mode trusts no log, and leaves what a crash has left to `check --repair`.
        if !mode.read_only && !mode.strict {
            crash::mend(&lower, key, dir);
        }
    }
    Ok(Admitted { lower, name: named.name, bearings: Bearings { lineage, landmarks } })
}
