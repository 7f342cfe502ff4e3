//! The questions, refusals and warnings about a key or a slot that the records do not trust.

use std::path::Path;

use cryptfs_volume::keys::SlotInfo;

use super::Fingerprint;
use super::records::KeyStatus;
use crate::diagnostic::{Diagnostic, Result};
use crate::output::{escape, slots};
use crate::secret::confirm;

/// Refuses a key that is not known, and says how to accept it. Only a new key can be confirmed at a prompt, since only
/// that happens in ordinary use. At first sight, call it only for a key that opens no stored name.
pub(super) fn confirm_key(subject: &Path, key: Fingerprint, status: KeyStatus, is_login: bool) -> Result<()> {
    let subject = escape(subject);
    let (line, first) = match status {
        KeyStatus::Known | KeyStatus::Excused => return Ok(()),
        KeyStatus::Older(known) => (
            format!(
                "the key of {subject} is of an older generation than {known}, which you have seen before"
            ),
            "someone who was shut out may have put an old header back: restore the present one; for a backup",
        ),
        KeyStatus::NewKey => (
            format!("{subject} has a new master key, with the fingerprint {key}"),
            "either a member has run `cryptfs rekey`, or the header is forged: ask them for the fingerprint; \
             if it is the same",
        ),
        KeyStatus::OtherVolume => (
            format!("{subject} holds another volume than it did, whose key has the fingerprint {key}"),
            "the header may be forged: restore the true one; if you know that the volume was replaced",
        ),
        KeyStatus::FirstSight => (
            format!(
                "the key in the header of {subject} is new to you, and opens none of the names stored there"
            ),
            "the header may be forged or another volume's: restore the true one; if this key has no files yet",
        ),
    };
    let question =
        format!("{line}.\nIs that the fingerprint that the member who ran `cryptfs rekey` has given you?");
    if status == KeyStatus::NewKey && confirm(&question) == Some(true) {
        return Ok(());
    }
    let way = if is_login { "run `cryptfs key list` on it with" } else { "pass" };
    Err(Diagnostic::new(line, format!("{first}, {way} --accept-key {key}")))
}

/// Asks whether a rekey may give these slots the new key, and refuses otherwise.
pub(super) fn confirm_slots(subject: &Path, new: &[SlotInfo]) -> Result<()> {
    let what = format!("{} has slots that you did not add, or that you had removed", escape(subject));
    if confirm(&format!("{what}:\n{}Give them the new key?", slots::members(new))) == Some(true) {
        return Ok(());
    }
    let labels = Vec::from_iter(new.iter().map(|member| slots::quoted(&member.label)));
    let hint = format!(
        "see `cryptfs key list --verify`, and take them away with `cryptfs key remove`; \
         to give them the new key, pass {}",
        Fingerprint::accept_flags(new)
    );
    Err(Diagnostic::new(format!("{what}: {}", labels.join(", ")), hint))
}

pub(super) fn warn_of_returned_slot(subject: &Path, member: &SlotInfo) {
    let label = slots::quoted(&member.label);
    let line = format!("the slot {label} of {}, which you removed or changed, is back", escape(subject));
    let flag = Fingerprint::of_slot(member).map(|it| format!("; to keep it, pass --accept-key {it}"));
    let hint = "someone may have put an old header back: remove or change it again, then run `cryptfs rekey`";
    Diagnostic::new(line, format!("{hint}{}", flag.unwrap_or_default())).warn();
}

pub(super) fn warn_of_other_names(subject: &Path, key: Fingerprint) {
    let line =
        format!("the key of {} is new to you, and opens only some of the names there", escape(subject));
    let hint = "it may be from before a `cryptfs rekey`: before you write, check with a member that the fingerprint is";
    Diagnostic::new(line, format!("{hint} {key}")).warn();
}
