//! `cryptfs decrypt`.

use std::io::{self, IsTerminal};

use cryptfs_tools::convert::{self as moving, Kind, Phase};
use cryptfs_volume::Location;

use super::{Ends, Site};
use crate::args::Decrypt;
use crate::checks::sync_tools;
use crate::commands::offline::writable;
use crate::error::{Result, failure};
use crate::open::Opening;
use crate::output::escape;
use crate::secret::confirm;
use crate::trust;
use crate::words::strays::command;

/// Turns a volume into clear files.
pub fn run(Decrypt { common: args, yes }: &Decrypt) -> Result<()> {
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
            let opening = Opening::new(&args.volume)?;
            if !yes && io::stdin().is_terminal() {
                writable::check_unmounted(&opening.location, opening.locked.format(), &args.volume)?;
                ask(&site.location)?;
            }
            Ends { kind: Kind::Decrypt, from: Some(site.unlock(&opening)?), to: None }
        }
    };
    let location = site.location.clone();
    let result = site.run(&ends, || Ok(()));
    if !location.header_path().exists() {
        trust::forget(&location);
    }
    result
}

/// To a newcomer, the command's name and its prompt for the passphrase look like unlocking.
fn ask(location: &Location) -> Result<()> {
    let (dir, mount) = (escape(&location.dir), command("mount", location));
    let header = if location.header.is_none() { ", and deletes the volume's key" } else { "" };
    let question = format!(
        "This removes the encryption of {dir} for good. It stores every file there as clear text{header}.\n\
         To use the files and keep them encrypted, run `{mount}` instead.\nRemove the encryption?"
    );
    match confirm(&question) {
        Some(true) => Ok(()),
        _ => Err(failure(format!("{dir} stays encrypted"), format!("to use its files, run `{mount}`"))),
    }
}
