//! Compares a key that has just been unlocked, and its slots, with the records.

use cryptfs_volume::keys::SlotInfo;
use cryptfs_volume::{KeyFit, RootScan, UnlockMethod, VerifiedHeader};

use super::distrust;
use super::records::{KeyStatus, Records};
use super::{Fingerprint, ObservedKey, TrustStore};
use crate::diagnostic::Result;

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
        let fit = if status == KeyStatus::FirstSight { scan.key_fit(observed.key)? } else { KeyFit::Fits };
        // The folder must not stay open during a prompt.
        drop(scan);
        let needs_consent = match status {
            KeyStatus::Older(_) => true,
            _ if method == UnlockMethod::RecoveryKey => false,
            KeyStatus::Known | KeyStatus::Excused => false,
            KeyStatus::NewKey | KeyStatus::OtherVolume => true,
            KeyStatus::FirstSight => fit == KeyFit::OpensNone,
        };
        if needs_consent && !accepted.contains(&key) {
            distrust::confirm_key(&observed.known_as.subject(), key, status, self.is_login)?;
        }
        if fit == KeyFit::BesideUnknownKey {
            distrust::warn_of_other_names(&observed.known_as.subject(), key);
        }
        match status {
            KeyStatus::Excused => return Ok(None),
            KeyStatus::Older(_) => {
                self.edit(observed.known_as.dir(), |records| records.excuse(&name, key, header))
            }
            KeyStatus::Known => self.update(observed, Records::note_known_key),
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
            distrust::confirm_slots(&observed.known_as.subject(), &new)?;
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
                distrust::warn_of_returned_slot(&observed.known_as.subject(), member);
            }
        }
    }
}
