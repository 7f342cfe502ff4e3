//! `cryptfs rekey`, and `cryptfs import --retired` for what arrives after it.

use cryptfs_tools::convert::{self as moving, Kind, Phase};
use cryptfs_volume::keys::{Rotation, rotate_key};
use cryptfs_volume::{Error as VolumeError, Format, Key, RecoveryKey, Standing, Volume, VolumeKey};

use super::{Ends, Site};
use crate::args::{Import, Move};
use crate::commands::init;
use crate::error::{Result, failure};
use crate::open::Opening;
use crate::output::escape;
use crate::secret::Asking;
use crate::words::slots;
use crate::{checks, output, trust};

/// Moves every file to a new master key.
pub fn run(args: &Move) -> Result<()> {
    let site = Site::enter(&args.volume, &[Kind::Rekey], args.force, args.allow_metadata_loss)?;
    if site.has_phase(Phase::Moved) {
        return Ok(moving::conclude(site.marker, &site.location)?);
    }
    site.check_no_mounts()?;
    let (ends, is_new) = match site.marker.head() {
        None => {
            site.check_merged()?;
            (fresh_ends(unlock_native(&site)?), true)
        }
        Some(head) => match site.unlock_midway(head, &args.volume.secrets)? {
            // The header was never replaced, so the key that was to follow is void.
            Key::Native(old) if head.phase == Phase::Begun && old.master.fingerprint() == head.other => {
                (fresh_ends(old), true)
            }
            lead => (site.ends_midway(head, lead)?, false),
        },
    };
    let (Some(Key::Native(old)), Some(new)) = (&ends.from, &ends.to) else {
        return Err(VolumeError::NotNative { dir: site.location.dir }.into());
    };
    if site.has_phase(Phase::Moving) {
        if Standing::of(&site.location, new).is_none() {
            output::warn("the new key's header is lost", "run `cryptfs key recover` when this has ended");
        }
        return site.run(&ends, || Ok(()));
    }
    // By now a `tee` has opened its file.
    checks::output_outside(&site.location.dir)?;
    let (location, was_begun) = (site.location.clone(), site.has_phase(Phase::Begun));
    let members = match Standing::of(&location, new) {
        Some(standing) => standing.members,
        None if Standing::of(&location, old).is_none() => {
            return Err(failure("the volume's header is lost", "run `cryptfs key recover` first"));
        }
        None => trust::members_for_rekey(&location, old, &args.volume.accept_key)?,
    };
    let dialogue = Asking::new(&args.volume.secrets).dialogue();
    let rotate = |dry_run| {
        rotate_key(&location, old, new, &Rotation { members: &members, dialogue: dialogue.clone(), dry_run })
    };
    rotate(true)?;
    site.run(&ends, || {
        if is_new {
            let void = if was_begun { "The one that the interrupted run showed is void.\n" } else { "" };
            let lead = format!(
                "{void}The volume in {} gets a new master key. Its recovery key is:",
                init::title(&location)
            );
            init::show_recovery_key(&lead, &RecoveryKey::new(new));
        }
        trust::expect(&location, old, new);
        let rotated = rotate(false)?;
        trust::remember(&location, new);
        let members = slots::members(&rotated.members);
        output::done(&format!("\nThese slots open it:\n{members}\n{}", slots::new_fingerprint(new)));
        if rotated.dropped_oldest {
            output::tell("note", "the header has no room for its oldest retired key, which is dropped");
        }
        Ok(())
    })
}

fn fresh_ends(old: VolumeKey) -> Ends {
    Ends { kind: Kind::Rekey, to: Some(old.successor()), from: Some(Key::Native(old)) }
}

fn unlock_native(site: &Site<'_>) -> Result<VolumeKey> {
    let opening = Opening::new(site.args)?;
    let key = (opening.locked.format() == Format::Native).then(|| site.unlock(&opening)).transpose()?;
    let Some(Key::Native(key)) = key else {
        return Err(failure(
            format!("{} is a gocryptfs volume, whose master key cannot change", escape(&site.location.dir)),
            "`cryptfs encrypt` migrates it to a new key, in Cryptfs's own format",
        ));
    };
    Ok(key)
}

/// Moves the files that are under retired keys to the present one.
pub fn import_retired(Import { volume: args, force, allow_metadata_loss, .. }: &Import) -> Result<()> {
    let enter = || Site::enter(args, &[Kind::Retired], *force, *allow_metadata_loss);
    let site = enter()?;
    site.check_no_mounts()?;
    let location = site.location.clone();
    let mut has_moved = site.marker.head().is_some();
    let key = match site.marker.head() {
        None => unlock_native(&site).inspect(|_| drop(site))?,
        Some(head) => {
            let ends = site.ends_midway(head, site.unlock_midway(head, &args.secrets)?)?;
            site.run(&ends, || Ok(()))?;
            ends.to.expect("the target of this move is a volume")
        }
    };
    for retired in Volume::open(&location)?.retired_keys(&key)? {
        if moving::has_files_of(&location, &retired)? {
            let ends = Ends { kind: Kind::Retired, from: Some(Key::Native(retired)), to: Some(key.clone()) };
            enter()?.run(&ends, || Ok(()))?;
            has_moved = true;
        }
    }
    if has_moved {
        let _ =
            output::print("Whoever had a retired key could have written these files, so look them over.\n");
    } else {
        output::done("No files are under a retired key.\n");
    }
    Ok(())
}
