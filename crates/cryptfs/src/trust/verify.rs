//! Compares a key that has just been unlocked, and its slots, with the records. It asks, refuses or warns
//! where they do not trust it.

use std::path::Path;

use cryptfs_volume::keys::SlotInfo;
use cryptfs_volume::{KeyFit, MoveState, RootScan, UnlockMethod, VerifiedHeader};

use super::records::KeyStatus;
use super::{Fingerprint, ObservedKey, TrustStore};
use crate::diagnostic::{Diagnostic, Result, warn};
use crate::output::{escape, slots};
use crate::secret::confirm;

impl TrustStore {
    /// Refuses a key that this user has reason to distrust, unless it is `accepted` or confirmed at a prompt. Then
    /// warns of slots that this user has removed and that are back.
    ///
    /// A recovery key comes from the user and not from the header, so it is refused only for being an old one.
    pub fn verify(
        &self,
        observed: &ObservedKey<'_>,
        scan: RootScan,
        accepted: &[Fingerprint],
        method: UnlockMethod,
    ) -> Result<()> {
        if let Some(header) = self.verify_key(observed, scan, accepted, method)? {
            self.review_slots(observed, header, accepted);
        }
        Ok(())
    }

    /// The same without a look at the slots. Gives the header, unless the key is an old one that was accepted before.
    pub fn verify_key<'a>(
        &self,
        observed: &'a ObservedKey<'_>,
        scan: RootScan,
        accepted: &[Fingerprint],
        method: UnlockMethod,
    ) -> Result<Option<&'a VerifiedHeader>> {
        let (name, key, header) = (observed.record_name(), observed.fingerprint(), observed.header.as_ref());
        let status = self.read(observed.known_as.dir()).status(&name, key, header);
        let is_trusted = matches!(status, KeyStatus::Known | KeyStatus::Excused);
        let fit = if is_trusted { KeyFit::Fits } else { scan.key_fit(observed.key)? };
        // Until a move has ended, all names may be those of its other side.
        let is_moving = !is_trusted && MoveState::check_none(scan.location()).is_err();
        let status = match status {
            // Files under another key show that this is no untouched copy, and that its header was put back.
            KeyStatus::LeftBehind(known) if fit != KeyFit::Fits => KeyStatus::Older(known),
            status => status,
        };
        let is_new = matches!(status, KeyStatus::FirstSight | KeyStatus::Forgotten);
        // The folder must not stay open during a prompt.
        drop(scan);
        let needs_consent = match status {
            KeyStatus::Older(_) => true,
            _ if method == UnlockMethod::RecoveryKey => false,
            KeyStatus::Known | KeyStatus::Excused | KeyStatus::LeftBehind(_) => false,
            KeyStatus::NewKey | KeyStatus::OtherVolume => true,
            KeyStatus::FirstSight | KeyStatus::Forgotten => fit == KeyFit::OpensNone,
        };
        if needs_consent && !accepted.contains(&key) {
            let fit = if is_moving { KeyFit::Fits } else { fit };
            confirm_key(&observed.known_as.subject(), key, status, fit, self.is_login)?;
        }
        if is_new && fit == KeyFit::BesideUnknownKey {
            warn_of_other_names(&observed.known_as.subject(), key);
        }
        match status {
            KeyStatus::Excused => return Ok(None),
            KeyStatus::Older(_) => {
                self.edit(observed.known_as.dir(), |records| records.excuse(&name, key, header))
            }
            KeyStatus::Forgotten => {
                self.edit(observed.known_as.dir(), |records| records.excuse(&name, key, header));
                return Ok(None);
            }
            KeyStatus::Known => self.note_key(observed),
            KeyStatus::LeftBehind(_) => {}
            _ => self.update(observed, |records, name, key, header| {
                if !records.allow_at(name, key) {
                    records.learn(name, key, header);
                }
            }),
        }
        Ok(header)
    }

    /// The slots that this user has removed or changed.
    pub fn removed_slots(&self, observed: &ObservedKey<'_>) -> Vec<Fingerprint> {
        let Some(header) = &observed.header else { return Vec::new() };
        let mut records = self.read(observed.known_as.dir());
        records.of(observed.fingerprint(), header).flat_map(|known| known.removed_slots.clone()).collect()
    }

    /// The slots of `header` that a rekey is to give the new key. Refuses one that this user has not added, found at
    /// first sight, `accepted` or confirmed at a prompt: whoever is being shut out has the present key, and can add a
    /// slot or put a removed one back.
    pub fn members_for_rekey(
        &self,
        observed: &ObservedKey<'_>,
        header: VerifiedHeader,
        accepted: &[Fingerprint],
    ) -> Result<Vec<SlotInfo>> {
        let mut new = self.read(observed.known_as.dir()).unseen_slots(observed.fingerprint(), &header);
        new.retain(|member| !Fingerprint::is_slot_in(member, accepted));
        if !new.is_empty() {
            confirm_slots(&observed.known_as.subject(), &new)?;
            self.note_slots(observed, &new, &[]);
        }
        Ok(header.members)
    }

    /// Under the same key a slot lets in nobody who could not get in before, so this only warns.
    fn review_slots(&self, observed: &ObservedKey<'_>, header: &VerifiedHeader, accepted: &[Fingerprint]) {
        let is_accepted = |member: &SlotInfo| Fingerprint::is_slot_in(member, accepted);
        let named = Vec::from_iter(header.members.iter().filter(|member| is_accepted(member)).cloned());
        if !named.is_empty() {
            self.note_slots(observed, &named, &[]);
        }
        let removed = self.removed_slots(observed);
        if removed.is_empty() {
            return;
        }
        // The header is read after the records, or a slot that another command has just removed would seem to be back.
        let present = observed.read_again();
        for member in &present.as_ref().unwrap_or(header).members {
            if Fingerprint::is_slot_in(member, &removed) && !is_accepted(member) {
                warn_of_returned_slot(&observed.known_as.subject(), member);
            }
        }
    }
}

/// Refuses a key that is not known, and says how to accept it. Only a new key can be confirmed at a prompt, since only
/// that happens in ordinary use. At first sight, call it only for a key that opens no stored name.
fn confirm_key(
    subject: &Path,
    key: Fingerprint,
    status: KeyStatus,
    fit: KeyFit,
    is_login: bool,
) -> Result<()> {
    let subject = escape(subject);
    let opens_none = fit == KeyFit::OpensNone;
    let (line, first) = match status {
        KeyStatus::Known | KeyStatus::Excused | KeyStatus::LeftBehind(_) => return Ok(()),
        KeyStatus::Older(known) => (
            format!(
                "the key of {subject} is of an older generation than {known}, which you have seen before"
            ),
            if opens_none {
                "it opens none of the files there, so an old header has been put back: restore the present one"
            } else {
                "someone who was shut out may have put an old state back: restore the present files and header together; \
                 for a backup, a copy from before the rekey, or a rekey that was undone"
            },
        ),
        KeyStatus::NewKey => (
            format!("{subject} has a new master key, with the fingerprint {key}"),
            if opens_none {
                "it opens none of the files there: let the sync finish, or restore the true header; if a member who ran \
                 `cryptfs rekey` gives you this fingerprint, and the files stay as they are"
            } else {
                "either a member has run `cryptfs rekey`, or the header is forged: ask them for the fingerprint; \
                 if it is the same"
            },
        ),
        KeyStatus::OtherVolume => (
            format!("{subject} holds another volume than it did, whose key has the fingerprint {key}"),
            if opens_none {
                "it opens none of the files there, and may be forged: restore the true header; if this key has no files yet"
            } else {
                "the header may be forged: restore the true one; if you know that the volume was replaced"
            },
        ),
        KeyStatus::FirstSight | KeyStatus::Forgotten => (
            format!(
                "the key in the header of {subject} is new to you, and opens none of the names stored there"
            ),
            "the header may be forged or another volume's: restore the true one; if this key has no files yet",
        ),
    };
    let question =
        format!("{line}.\nIs that the fingerprint that the member who ran `cryptfs rekey` has given you?");
    if status == KeyStatus::NewKey && !opens_none && confirm(&question) == Some(true) {
        return Ok(());
    }
    // Accepting a key that opens none of the files would give an empty view.
    let way = match status {
        KeyStatus::Older(_) if opens_none => return Err(Diagnostic::new(line, first)),
        KeyStatus::NewKey if opens_none => "run `cryptfs import --retired` on it with",
        _ if is_login => "run `cryptfs key list` on it with",
        _ => "pass",
    };
    Err(Diagnostic::new(line, format!("{first}, {way} --accept-key {key}")))
}

/// Asks whether a rekey may give these slots the new key, and refuses otherwise.
fn confirm_slots(subject: &Path, new: &[SlotInfo]) -> Result<()> {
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

fn warn_of_returned_slot(subject: &Path, member: &SlotInfo) {
    let label = slots::quoted(&member.label);
    let line = format!("the slot {label} of {}, which you removed or changed, is back", escape(subject));
    let flag = Fingerprint::of_slot(member).map(|it| format!("; to keep it, pass --accept-key {it}"));
    let hint = "someone may have put an old header back: remove or change it again, then run `cryptfs rekey`";
    warn(line, format!("{hint}{}", flag.unwrap_or_default()));
}

fn warn_of_other_names(subject: &Path, key: Fingerprint) {
    let line =
        format!("the key of {} is new to you, and opens only some of the names there", escape(subject));
    let hint = "it may be from before a `cryptfs rekey`: before you write, check with a member that the fingerprint is";
    warn(line, format!("{hint} {key}"));
}
