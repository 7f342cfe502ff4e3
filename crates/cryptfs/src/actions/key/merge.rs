//! `cryptfs key merge`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use cryptfs_volume::keys::{HeaderVersions, MergeCandidate, MergeOutcome, SlotInfo, SlotPresence};
use cryptfs_volume::{Format, HeaderCopies, LockedVolume, RootScan, UnlockMethod, not_native};

use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, warn};
use crate::open::{self, VolumeSpec};
use crate::output::slots::{self, quoted};
use crate::output::{Console, escape, volume_title};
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
        tell_of_other_copies(*console, &scan.header_copies().unwrap_or_default(), &[]);
        return Ok(());
    };
    drop(scan);
    let reader = SecretReader::new(input, &spec.secrets).about(&known_as.subject());
    let merge = reader.try_each(|reader| versions.clone().unlock(reader, method))?;
    let source = location.with_header(Some(merge.source().into())).with_name(None);
    let scan = RootScan::new(&source)?;
    let observed = ObservedKey::new(&source, scan.headers(), merge.key()).known_as(known_as.clone());
    trust.verify_key(&observed, scan, &spec.accept_key, method)?;

    if merge.has_nothing_to_merge() {
        console.done(&format!("Nothing was merged into the header of {title}.\n"));
        tell_of_other_copies(*console, &header_copies(), &[]);
        warn_of_ignored(&merge.ignored());
        return Ok(());
    }

    let (wanted, refused) =
        choose_slots(merge.slots(), &trust.removed_slots(&observed), &spec.accept_key, &title)?;
    // The passphrase files hold the secrets of a slot, so a plugin's question must not read them.
    let merged = merge.finish(&wanted, &SecretReader::new(input, &NamedSecrets::default()))?;
    trust.note_slots(&ObservedKey::read(location, merge.key()).known_as(known_as), &merged.taken, &refused);
    console.done(&outcome(&merged, &refused, &title));
    warn_of_copies(merge.slots(), &merged, &wanted);
    // Where no original was left, only the new header tells which of the copies are another volume's.
    let (found, mut ignored) = (header_copies(), merge.ignored());
    ignored.retain(|path| !found.foreign.contains(path));
    tell_of_other_copies(*console, &found, &merged.set_aside);
    warn_of_ignored(&ignored);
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
        return Err(undecided_slots(&undecided, title));
    }
    for slot in undecided {
        let keeps = confirm_without_default(&question(slot)).ok_or_else(|| {
            Diagnostic::new(
                format!("there was no answer, so the header of {title} and its copies are unchanged"),
                "run the command again, and answer y or n for each slot",
            )
        })?;
        if keeps { &mut wanted } else { &mut refused }.push(slot.member.clone());
    }
    Ok((wanted, refused))
}

const REKEYED: &str = "has got the new master key, so only a further `cryptfs rekey` shuts its holder out";

fn question(slot: &MergeCandidate) -> String {
    let mut text = format!(
        "This slot of {} was added on one side, or removed on the other:\n{}",
        file_name(&slot.found_in),
        slots::members(std::slice::from_ref(&slot.member))
    );
    if slot.has_opened {
        text += "It is the one that your secret has just opened.\n";
    }
    if slot.presence == SlotPresence::SinceRekey {
        text += &format!("A version from before a rekey lacks it. It {REKEYED}.\n");
    }
    text + "Keep it?"
}

/// The refusal where there is nobody to ask.
fn undecided_slots(open: &[&MergeCandidate], title: &str) -> Diagnostic {
    let is_rekeyed = open.iter().any(|slot| slot.presence == SlotPresence::SinceRekey);
    let rekey = if is_rekeyed {
        format!("a slot that was removed during a rekey {REKEYED}; ")
    } else {
        String::new()
    };
    Diagnostic::new(
        format!("these slots of {title} were added on one side, or removed on the other: {}", labels(open)),
        format!(
            "{rekey}run this at a terminal to decide on each; a script keeps them all, and then drops any with \
             `cryptfs key remove`: pass {}",
            Fingerprint::accept_flags(open.iter().map(|slot| &slot.member))
        ),
    )
}

fn outcome(merged: &MergeOutcome, refused: &[SlotInfo], title: &str) -> String {
    let mut text =
        format!("Merged the header of {title}. Its slots are:\n{}", slots::members(&merged.members));
    if !refused.is_empty() {
        text += &format!(
            "Left out, as you have removed or declined them:\n{}\
             They have had the present master key, so only a further `cryptfs rekey` shuts their holders out.\n",
            slots::members(refused)
        );
    }
    if !merged.deleted.is_empty() {
        text += &format!("Deleted {}.\n", all_file_names(&merged.deleted));
    }
    text
}

/// Warns of the copies that authenticate, and that the merge has not deleted.
fn warn_of_copies(slots: &[MergeCandidate], merged: &MergeOutcome, wanted: &[SlotInfo]) {
    if !merged.set_aside.is_empty() {
        warn(
            format!(
                "set aside, for having a slot that was left out or a name that a backup could have: {}",
                all_file_names(&merged.set_aside)
            ),
            "each still opens with all of its slots: delete it, or move it to where only you can read it",
        );
    }
    if !merged.left.is_empty() {
        let is_left_out =
            |slot: &&MergeCandidate| slot.presence == SlotPresence::Retired && !wanted.contains(&slot.member);
        let (old, names) = (Vec::from_iter(slots.iter().filter(is_left_out)), all_file_names(&merged.left));
        warn(
            format!("left out these slots from before a rekey: {}; not merged: {names}", labels(&old)),
            format!(
                "the rekey may have been meant to shut them out; if so, delete the copies; \
                 else merge again with their flags: {}",
                Fingerprint::accept_flags(old.iter().map(|slot| &slot.member))
            ),
        );
    }
}

fn warn_of_ignored(copies: &[PathBuf]) {
    if !copies.is_empty() {
        warn(
            format!("not merged, for being unreadable or of another master key: {}", all_file_names(copies)),
            "files may need that key: move such a copy to another folder, and open them with --header",
        );
    }
}

/// Mentions the files that look like headers and are no conflict copies, except those already `told` of.
fn tell_of_other_copies(console: Console, found: &HeaderCopies, told: &[PathBuf]) {
    let backups = Vec::from_iter(found.backups.iter().filter(|path| !told.contains(path)).cloned());
    if !backups.is_empty() {
        let text = format!(
            "taken for backups and left alone: {}; each still opens with its own slots; \
             to merge one, copy it to the header's name with `.conflict1` added",
            all_file_names(&backups)
        );
        console.note(&text);
    }
    open::warn_of_other_headers(&found.foreign);
}

/// Lists the labels. Slots that share one are told apart by the file that they are in.
fn labels(slots: &[&MergeCandidate]) -> String {
    let label = |slot: &&MergeCandidate| {
        let label = quoted(&slot.member.label);
        if slots.iter().filter(|other| other.member.label == slot.member.label).count() == 1 {
            return label;
        }
        let opened = if slot.has_opened { ", opened by your secret" } else { "" };
        format!("{label} (in {}{opened})", file_name(&slot.found_in))
    };
    Vec::from_iter(slots.iter().map(label)).join(", ")
}

fn file_name(path: &Path) -> String {
    escape(path.file_name().unwrap_or_default())
}

fn all_file_names(paths: &[PathBuf]) -> String {
    Vec::from_iter(paths.iter().map(|path| file_name(path))).join(", ")
}
