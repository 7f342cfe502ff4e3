//! `cryptfs decrypt`.

use std::io::{self, IsTerminal};

use clap::Args;
use cryptfs_tools::convert::{self, MoveKind, Phase};
use cryptfs_volume::{Location, container};

use super::{Conversion, ConversionKeys, ConvertArgs, with_ways_out};
use crate::actions::files::writable;
use crate::checks::sync_tools;
use crate::container::refusals;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::open::Unlocker;
use crate::output::{command_line, escape};
use crate::secret::confirm;

#[derive(Args)]
pub struct DecryptArgs {
    #[command(flatten)]
    pub common: ConvertArgs,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
    /// Take back an unfinished decrypt, and leave the volume as it was
    #[arg(long)]
    pub undo: bool,
}

/// Turns a volume into clear files. With `yes` it does not ask.
pub fn decrypt(context: &Context, args: &DecryptArgs) -> Result<()> {
    with_ways_out(&args.common, run(context, args))
}

fn run(context: &Context, DecryptArgs { common, yes, undo }: &DecryptArgs) -> Result<()> {
    let (conversion, spec) = (Conversion::enter(context, common, &[MoveKind::Decrypt])?, &common.volume);
    if *undo {
        return conversion.undo(MoveKind::Decrypt, &spec.secrets, *yes);
    }
    if conversion.has_phase(Phase::Moved) {
        forget(context, &conversion.location)?;
        return convert::conclude(conversion.marker, &conversion.location);
    }
    conversion.check_no_mounts()?;
    sync_tools::check_unsynced(conversion.location.dir(), common.force)?;
    let keys = match conversion.marker.head() {
        Some(head) => conversion.resumed_keys(head, conversion.unlock_during_move(head, &spec.secrets)?)?,
        None => {
            conversion.check_no_header_copies()?;
            let unlocker = Unlocker::new(context, spec)?;
            if !yes && io::stdin().is_terminal() {
                // Unlocking looks for a mount again, since the question may stand open for long.
                writable::check_unmounted(unlocker.location(), unlocker.volume.format(), spec)?;
                ask(&conversion.location)?;
            }
            ConversionKeys { kind: MoveKind::Decrypt, from: Some(conversion.unlock(&unlocker)?), to: None }
        }
    };
    let location = conversion.location.clone();
    let result = conversion.run(&keys, |_| Ok(()));
    if location.resolve(&location.header_path()).status().is_err() {
        forget(context, &location)?;
    }
    result
}

/// Drops what is left of a volume whose files are all clear.
fn forget(context: &Context, location: &Location) -> Result<()> {
    context.trust.forget_location(location);
    refusals::note_image(context.console, location);
    container::unmark(location)
}

/// To a newcomer, the command's name and its prompt for the passphrase look like unlocking.
fn ask(location: &Location) -> Result<()> {
    let (dir, mount) = (escape(location.dir()), command_line("mount", location));
    let header = if location.outside_header().is_none() { ", and deletes the volume's key" } else { "" };
    let question = format!(
        "This removes the encryption of {dir} for good. It stores every file there as clear text{header}.\n\
         To use the files and keep them encrypted, run `{mount}` instead.\nRemove the encryption?"
    );
    match confirm(&question) {
        Some(true) => Ok(()),
        _ => {
            Err(Diagnostic::new(format!("{dir} stays encrypted"), format!("to use its files, run `{mount}`")))
        }
    }
}
