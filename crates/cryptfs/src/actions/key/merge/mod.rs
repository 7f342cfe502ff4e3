//! `cryptfs key merge`.

mod report;

use std::io::{self, IsTerminal};

use cryptfs_volume::keys::{HeaderVersions, MergeCandidate, SlotInfo, SlotPresence};
use cryptfs_volume::{Format, LockedVolume, RootScan, UnlockMethod, not_native};

use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::open::VolumeSpec;
use crate::output::volume_title;
use crate::secret::{NamedSecrets, SecretReader, confirm_without_default};
use crate::trust::{Fingerprint, ObservedKey};

/// Makes one header of a sync tool's conflict copies. The header itself may be missing.
pub fn merge(context: &Context, spec: &VolumeSpec) -> Result<()> {
    let Context { console, input, trust } = context;
    let (location, method) = (&super::locate(spec)?, spec.secrets.method());
    let known_as = trust.known_location(location, &spec.dir);
    let title = volume_title(&known_as);
    let header_copies = || RootScan::new(location).and_then(|scan| scan.header_copies()).unwrap_or_default();
    let scan = RootScan::new(location)?;
    if LockedVolume::open(&scan, UnlockMethod::Slots).is_ok_and(|it| it.format() != Format::Native) {
        return Err(not_native(known_as.dir()));
    }
    let Some(versions) = HeaderVersions::read(&scan)? else {
        console.done(&format!("The header of {title} has no conflict copies.\n"));
        report::tell_of_other_copies(*console, &scan.header_copies().unwrap_or_default(), &[]);
        return Ok(());
    };
    drop(scan);
    let merge =
        versions.unlock(&SecretReader::new(input, &spec.secrets).about(&known_as.subject()), method)?;
    let source = location.with_header(Some(merge.source().into())).with_name(None);
    let scan = RootScan::new(&source)?;
    let observed = ObservedKey::new(&source, scan.headers(), merge.key()).known_as(known_as.clone());
    trust.verify_key(&observed, scan, &spec.accept_key, method)?;

    if merge.has_nothing_to_merge() {
        console.done(&format!("Nothing was merged into the header of {title}.\n"));
        report::tell_of_other_copies(*console, &header_copies(), &[]);
        report::warn_of_ignored(&merge.ignored());
        return Ok(());
    }

    let (wanted, refused) =
        choose_slots(merge.slots(), &trust.removed_slots(&observed), &spec.accept_key, &title)?;
    // The passphrase files hold the secrets of a slot, so a plugin's question must not read them.
    let merged = merge.finish(&wanted, &SecretReader::new(input, &NamedSecrets::default()))?;
    trust.note_slots(&ObservedKey::read(location, merge.key()).known_as(known_as), &merged.taken, &refused);
    console.done(&report::outcome(&merged, &refused, &title));
    report::warn_of_copies(merge.slots(), &merged, &wanted);
    // Where no original was left, only the new header tells which of the copies are another volume's.
    let (found, mut ignored) = (header_copies(), merge.ignored());
    ignored.retain(|path| !found.foreign().contains(path));
    report::tell_of_other_copies(*console, &found, &merged.set_aside);
    report::warn_of_ignored(&ignored);
    Ok(())
}

/// Chooses the slots of the merged header. A slot that not all versions have stays only if this user says so.
///
/// Gives the slots that are wanted, and those of the present key that this user has removed or declines now.
fn choose_slots(
    slots: &[MergeCandidate],
    removed: &[Fingerprint],
    accepted: &[Fingerprint],
    title: &str,
) -> Result<(Vec<SlotInfo>, Vec<SlotInfo>)> {
    let (mut wanted, mut refused, mut undecided) = (Vec::new(), Vec::new(), Vec::new());
    for slot @ MergeCandidate { member, presence, .. } in slots {
        match presence {
            _ if Fingerprint::is_slot_in(member, accepted) => wanted.push(member.clone()),
            SlotPresence::Retired => {}
            _ if Fingerprint::is_slot_in(member, removed) => refused.push(member.clone()),
            SlotPresence::All => wanted.push(member.clone()),
            SlotPresence::Some | SlotPresence::SinceRekey => undecided.push(slot),
        }
    }
    if !undecided.is_empty() && !io::stdin().is_terminal() {
        return Err(report::undecided(&undecided, title));
    }
    for slot in undecided {
        let keeps = confirm_without_default(&report::question(slot)).ok_or_else(|| {
            Diagnostic::new(
                format!("there was no answer, so the header of {title} and its copies are unchanged"),
                "run the command again, and answer y or n for each slot",
            )
        })?;
        if keeps { &mut wanted } else { &mut refused }.push(slot.member.clone());
    }
    Ok((wanted, refused))
}
