//! `cryptfs rekey`, and `cryptfs import --retired` for what arrives after it.

use clap::Args;
use cryptfs_tools::convert::{self, MoveKind, Phase};
use cryptfs_volume::container;
use cryptfs_volume::keys::{Rotation, SlotInfo, SlotLabel};
use cryptfs_volume::{Format, HeaderPair, ReadKey, RecoveryKey, RootScan, VolumeKey, not_native};

use super::{Conversion, ConversionKeys, ConvertArgs, removal, with_ways_out};
use crate::actions::image;
use crate::actions::init;
use crate::checks;
use crate::container::claim;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, warn};
use crate::open::Unlocker;
use crate::output::{self, escape, slots, volume_title};
use crate::secret::SecretReader;
use crate::trust::{Fingerprint, ObservedKey};
use crate::values;

#[derive(Args)]
pub struct RekeyArgs {
    #[command(flatten)]
    pub common: ConvertArgs,
    /// Remove the slot LABEL, and so shut its holder out (repeatable)
    #[arg(long, value_name = "LABEL", value_parser = values::label)]
    pub remove: Vec<SlotLabel>,
    /// Do not ask before removing the slot that opens the volume, or before --undo lets a member back in
    #[arg(long)]
    pub yes: bool,
    /// Take back an unfinished rekey, and leave the volume with its old key and slots
    #[arg(long)]
    pub undo: bool,
}

/// Moves every file to a new master key, which the slots to `remove` never get.
pub fn rekey(context: &Context, args: &RekeyArgs) -> Result<()> {
    with_ways_out(&args.common, run(context, args))
}

fn run(context: &Context, args: &RekeyArgs) -> Result<()> {
    let (mut conversion, spec) =
        (Conversion::enter(context, &args.common, &[MoveKind::Rekey])?, &args.common.volume);
    if args.undo {
        return conversion.undo(MoveKind::Rekey, &spec.secrets, args.yes);
    }
    let headers = HeaderPair::read(&conversion.location);
    // Labels are checked before the prompt, and again once the key has verified them.
    if let Ok(Some(header)) = headers.active() {
        match conversion.marker.head().map(|head| head.phase) {
            None => drop(removal::select(&args.remove, &header.claimed_members(), &conversion.location)?),
            Some(Phase::Begun) => {}
            Some(_) => removal::check_gone(&args.remove, &header.claimed_members(), &conversion.location)?,
        }
    }
    if conversion.has_phase(Phase::Moved) {
        return convert::conclude(conversion.marker, &conversion.location);
    }
    conversion.check_no_mounts()?;
    let (keys, is_new) = match conversion.marker.head() {
        None => {
            conversion.check_merged()?;
            (fresh_keys(unlock_native(&conversion)?)?, true)
        }
        Some(head) => match conversion.unlock_during_move(head, &spec.secrets)? {
            // The header was never replaced, so the key that was to replace it is void.
            old if head.phase == Phase::Begun && old.key().fingerprint() == head.other => {
                (fresh_keys(old)?, true)
            }
            lead => (conversion.resumed_keys(head, lead)?, false),
        },
    };
    let (Some(from), Some(to)) = (&keys.from, &keys.to) else {
        return Err(not_native(conversion.location.dir()));
    };
    let (old, new) = (from.native()?, to.native()?);
    if conversion.has_phase(Phase::Moving) {
        if HeaderPair::read(&conversion.location).verify(new).is_none() {
            warn("the new key's header is lost", "run `cryptfs key recover` when this has ended");
        }
        return conversion.run(&keys, |_| Ok(()));
    }
    if is_new && container::is_container(&conversion.location) {
        image::read(from, claim::check_unclaimed)?;
    }
    // This comes after the prompt, so that a `tee` in the pipeline has had time to open its file.
    checks::output_outside(conversion.location.dir())?;
    let (location, void) = (conversion.location.clone(), conversion.void_key_note());
    let (members, removed) = members_for(&conversion, args, from, new)?;
    let rotation = Rotation {
        members: &members,
        removed: &removed,
        ui: SecretReader::new(&context.input, &spec.secrets),
    };
    rotation.dry_run(from, to)?;
    conversion.marker.note_removals(&Vec::from_iter(removed.iter().map(|slot| slot.label.clone())))?;
    let known_as = context.trust.known_location(&location, &spec.dir);
    conversion.run(&keys, |request| {
        if is_new {
            let lead = format!(
                "{void}The volume in {} gets a new master key. Its recovery key is:",
                volume_title(&location)
            );
            init::show_recovery_key(context.console, &lead, &RecoveryKey::new(new));
        }
        context.trust.expect_key(&location, old, new);
        let (source, target) = request.source.zip(request.target).expect("a rekey has two keys");
        let rotated = rotation.write(source, target)?;
        context.trust.remember(&location, new);
        context.trust.note_key(&ObservedKey::read(&location, new).known_as(known_as));
        if !removed.is_empty() {
            context.console.done(&format!("\nThese slots are removed:\n{}", slots::members(&removed)));
        }
        let members = slots::members(&rotated.members);
        context.console.done(&format!(
            "\nThese slots open it:\n{members}\nThe new key's fingerprint is {}.\n\
             Other members, and you on other machines, will be asked to confirm it.\n",
            Fingerprint::of(new)
        ));
        if rotated.dropped_oldest {
            output::tell("note", "the header has no room for its oldest retired key, which is dropped");
        }
        Ok(())
    })
}

/// The slots that are to get the `new` key, and those that are to be removed.
fn members_for(
    conversion: &Conversion<'_>,
    args: &RekeyArgs,
    from: &ReadKey,
    new: &VolumeKey,
) -> Result<(Vec<SlotInfo>, Vec<SlotInfo>)> {
    let (Conversion { context, location, .. }, old) = (conversion, from.native()?);
    let scan = RootScan::new(location)?;
    if let Some(rotated) = scan.headers().verify(new) {
        removal::check_gone(&args.remove, &rotated.members, location)?;
        return Ok((rotated.members, Vec::new()));
    }
    if scan.headers().verify(old).is_none() {
        return Err(Diagnostic::new("the volume's header is lost", "run `cryptfs key recover` first"));
    }
    let mut header = scan.header()?.verify(old)?;
    // A run that was interrupted before it replaced the header may have had other flags.
    let mut labels = conversion.marker.removals()?;
    labels.retain(|label| header.members.iter().any(|member| member.label == *label));
    labels.extend(args.remove.iter().cloned());
    let removed = removal::select(&labels, &header.members, location)?;
    if let Some(own) = from.slot().filter(|own| !args.yes && labels.contains(&own.label)) {
        removal::confirm_own(&own.label, location)?;
    }
    header.members.retain(|member| !removed.contains(member));
    let observed = ObservedKey::new(location, scan.headers(), old);
    Ok((context.trust.members_for_rekey(&observed, header, &args.common.volume.accept_key)?, removed))
}

fn fresh_keys(old: ReadKey) -> Result<ConversionKeys> {
    Ok(ConversionKeys { kind: MoveKind::Rekey, to: Some(old.successor()?), from: Some(old) })
}

fn unlock_native(conversion: &Conversion<'_>) -> Result<ReadKey> {
    let unlocker = Unlocker::new(conversion.context, &conversion.args.volume)?;
    if unlocker.volume.format() != Format::Native {
        return Err(Diagnostic::new(
            format!(
                "{} is a gocryptfs volume, whose master key cannot change",
                escape(conversion.location.dir())
            ),
            "`cryptfs encrypt` migrates it to a new key, in Cryptfs's own format",
        ));
    }
    conversion.unlock(&unlocker)
}

/// Moves the files that are under retired keys to the present one.
pub fn import_retired(context: &Context, args: &ConvertArgs) -> Result<()> {
    let enter = || Conversion::enter(context, args, &[MoveKind::Retired]);
    let (conversion, spec) = (enter()?, &args.volume);
    conversion.check_no_mounts()?;
    let location = conversion.location.clone();
    let mut has_moved = conversion.marker.head().is_some();
    let key = match conversion.marker.head() {
        None => unlock_native(&conversion).inspect(|_| drop(conversion))?,
        Some(head) => {
            let keys = conversion.resumed_keys(head, conversion.unlock_during_move(head, &spec.secrets)?)?;
            conversion.run(&keys, |_| Ok(()))?;
            keys.to.expect("the target of this move is a volume")
        }
    };
    for retired in key.retired_keys()? {
        if cryptfs_tools::retired::has_files(&location, retired.key())? {
            let keys = ConversionKeys { kind: MoveKind::Retired, from: Some(retired), to: Some(key.clone()) };
            enter()?.run(&keys, |_| Ok(()))?;
            has_moved = true;
        }
    }
    if has_moved {
        let _ =
            output::print("Whoever had a retired key could have written these files, so look them over.\n");
    } else {
        context.console.done("No files are under a retired key.\n");
    }
    Ok(())
}
