//! The questions, warnings and summary of `key merge`.

use std::path::{Path, PathBuf};

use cryptfs_volume::HeaderCopies;
use cryptfs_volume::keys::{MergeCandidate, MergeOutcome, SlotInfo, SlotPresence};

use crate::diagnostic::{Diagnostic, warn};
use crate::open;
use crate::output::slots::{self, quoted};
use crate::output::{Console, escape};
use crate::trust::Fingerprint;

const REKEYED: &str = "has got the new master key, so only a further `cryptfs rekey` shuts its holder out";

pub(super) fn question(slot: &MergeCandidate) -> String {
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
pub(super) fn undecided(open: &[&MergeCandidate], title: &str) -> Diagnostic {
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

pub(super) fn outcome(merged: &MergeOutcome, refused: &[SlotInfo], title: &str) -> String {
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
pub(super) fn warn_of_copies(slots: &[MergeCandidate], merged: &MergeOutcome, wanted: &[SlotInfo]) {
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

pub(super) fn warn_of_ignored(copies: &[PathBuf]) {
    if !copies.is_empty() {
        warn(
            format!("not merged, for being unreadable or of another master key: {}", all_file_names(copies)),
            "files may need that key: move such a copy to another folder, and open them with --header",
        );
    }
}

/// Mentions the files that look like headers and are no conflict copies, except those already `told` of.
pub(super) fn tell_of_other_copies(console: Console, found: &HeaderCopies, told: &[PathBuf]) {
    let backups = Vec::from_iter(found.backups().iter().filter(|path| !told.contains(path)).cloned());
    if !backups.is_empty() {
        let text = format!(
            "taken for backups and left alone: {}; each still opens with its own slots; \
             to merge one, copy it to the header's name with `.conflict1` added",
            all_file_names(&backups)
        );
        console.note(&text);
    }
    open::warn_of_other_headers(found.foreign());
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
