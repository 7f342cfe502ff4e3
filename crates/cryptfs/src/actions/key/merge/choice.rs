//! Chooses the slots of the merged header. A slot that not all versions have stays only if this user says so.

use std::io::{self, IsTerminal};

use cryptfs_volume::keys::{MergeCandidate, SlotInfo, SlotPresence};

use super::report;
use crate::diagnostic::{Diagnostic, Result};
use crate::secret::confirm_without_default;
use crate::trust::Fingerprint;

/// The slots that are wanted, and those of the present key that this user has removed or declines now.
pub(super) fn choose_slots(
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
