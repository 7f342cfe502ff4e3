//! The slots that `cryptfs rekey --remove` takes away.

use std::io::{self, IsTerminal};

use cryptfs_volume::Location;
use cryptfs_volume::keys::{SlotInfo, SlotLabel, last_slot};

use crate::diagnostic::{Diagnostic, Result};
use crate::output::escape;
use crate::output::slots::{labelled, quoted};
use crate::secret::confirm;

/// The slots with these labels. Refuses a label that none has, and the removal of all.
pub(super) fn select(
    labels: &[SlotLabel],
    members: &[SlotInfo],
    location: &Location,
) -> Result<Vec<SlotInfo>> {
    for label in labels {
        labelled(label, members, location)?;
    }
    let removed = Vec::from_iter(members.iter().filter(|member| labels.contains(&member.label)).cloned());
    match removed.last() {
        Some(last) if removed.len() == members.len() => Err(last_slot(&location.header_path(), &last.label)),
        _ => Ok(removed),
    }
}

/// Asks before the slot that has opened the volume is removed, and refuses without a terminal.
pub(super) fn confirm_own(own: &SlotLabel, location: &Location) -> Result<()> {
    let what =
        format!("{} is the slot with which you have opened {}", quoted(own), escape(location.subject()));
    let question = format!(
        "{what}.\nFrom now on you will need another slot or the new recovery key, also to finish or undo this rekey.\n\
         Remove it?"
    );
    if confirm(&question) == Some(true) {
        return Ok(());
    }
    let hint = match io::stdin().is_terminal() {
        true => "nothing has changed",
        false => "pass --yes to remove it all the same, or open the volume with a slot that stays",
    };
    Err(Diagnostic::new(what, hint))
}

/// The slots of an unfinished rekey are settled once its header is written, so each of `labels` must be gone by then.
pub(super) fn check_gone(labels: &[SlotLabel], members: &[SlotInfo], location: &Location) -> Result<()> {
    match members.iter().find(|member| labels.contains(&member.label)) {
        None => Ok(()),
        Some(member) => Err(Diagnostic::new(
            format!(
                "the unfinished rekey of {} has given the slot {} the new key already",
                escape(location.dir()),
                quoted(&member.label)
            ),
            "finish that rekey without this --remove, or take it back with --undo; then run this command again",
        )),
    }
}
