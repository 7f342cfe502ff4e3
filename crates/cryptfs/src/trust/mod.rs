//! Remembering volumes as ssh remembers hosts. `docs/keys.md` has the rules.
//!
//! Whoever knows a recipient can forge a header around a key of their own, and anyone can put an old header
//! back. A revoked member knows the key before, so nothing in the folder can vouch for the next.

mod doubts;
mod fingerprint;
mod records;
mod store;
mod views;

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use cryptfs_volume::keys::{Edited, Lineage, Member};
use cryptfs_volume::{Location, Standing, Volume, VolumeKey, has_names_of_unknown_key, is_stranger_to_names};

use self::doubts::Doubt;
pub use self::fingerprint::Fingerprint;
use self::records::{Records, Verdict};
pub use self::store::TrustStore;
use crate::diagnostic::Result;
use crate::os::paths;
use crate::output::escape;

/// A key that has been had from a volume.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    /// As the user named it.
    pub place: &'a Location,
    /// The same by a path that no view covers.
    pub reached: &'a Location,
    pub key: &'a VolumeKey,
}

impl<'a> Sighting<'a> {
    /// In a folder that no view covers.
    pub fn at(location: &'a Location, key: &'a VolumeKey) -> Self {
        Self { place: location, reached: location, key }
    }
}

/// Links in the folder are the storage's, so only the way to an outside header is resolved.
fn name_of(place: &Location) -> String {
    let Some(header) = &place.header else { return escape(place.header_path()) };
    let header = std::path::absolute(header).unwrap_or_else(|_| header.clone());
    let folder = header.parent().and_then(|folder| paths::resolve(folder).ok()).unwrap_or_default();
    escape(folder.join(header.file_name().unwrap_or_default()))
}

impl TrustStore {
    /// The place to judge a volume by: as the user has `typed` its folder if a volume was known there, since
    /// whoever holds the storage can put a link in a folder's place.
    pub fn place_of(&self, resolved: Location, typed: &Path) -> Location {
        let typed = std::path::absolute(typed).unwrap_or_default();
        let last_as_typed = || Some(paths::resolve(typed.parent()?).ok()?.join(typed.file_name()?));
        let mut others = [last_as_typed(), Some(typed.components().collect())].into_iter().flatten();
        let records = LazyCell::new(|| self.beside(&resolved.dir).read());
        let at = |dir: &PathBuf| Location { dir: dir.clone(), ..resolved.clone() };
        let known = others.find(|dir| *dir != resolved.dir && records.has_place(&name_of(&at(dir))));
        known.as_ref().map_or_else(|| resolved.clone(), at)
    }

    /// Refuses a key that this user has reason to doubt, unless it is `accepted` or confirmed at a prompt. A
    /// recovery key is the user's own word, and is doubted only for being an old one.
    pub fn admit(
        &self,
        sighting: Sighting<'_>,
        accepted: &[Fingerprint],
        is_recovery_key: bool,
    ) -> Result<()> {
        if let Some(standing) = self.admit_key(sighting, accepted, is_recovery_key)? {
            self.review_slots(sighting, &standing, accepted);
        }
        Ok(())
    }

    /// The same without a look at the slots. Gives them, unless the key is an old one that was excused before.
    pub fn admit_key(
        &self,
        sighting: Sighting<'_>,
        accepted: &[Fingerprint],
        is_recovery_key: bool,
    ) -> Result<Option<Standing>> {
        let (place, key) = (name_of(sighting.place), Fingerprint::of(sighting.key));
        let standing = Standing::of(sighting.reached, sighting.key);
        let verdict = self.beside(&sighting.place.dir).read().judge(&place, key, standing.as_ref());
        let doubt = match verdict {
            Verdict::Older(known) => Some(Doubt::Older { known }),
            _ if is_recovery_key => None,
            Verdict::Known | Verdict::Excused => None,
            Verdict::NewKey => Some(Doubt::NewKey),
            Verdict::OtherVolume => Some(Doubt::OtherVolume),
            Verdict::FirstSight => {
                is_stranger_to_names(sighting.reached, sighting.key)?.then_some(Doubt::OpensNone)
            }
        };
        if let Some(doubt) = doubt.filter(|_| !accepted.contains(&key)) {
            doubts::settle_key(&sighting.place.subject(), key, doubt, self.is_login)?;
        }
        if verdict == Verdict::FirstSight
            && doubt.is_none()
            && has_names_of_unknown_key(sighting.reached, sighting.key)?
        {
            doubts::warn_of_other_names(&sighting.place.subject(), key);
        }
        match verdict {
            Verdict::Excused => {}
            Verdict::Older(_) => self
                .beside(&sighting.place.dir)
                .update(|records| records.excuse(&place, key, standing.as_ref())),
            Verdict::Known => self.update(sighting, Records::meet),
            _ => self.update(sighting, |records, place, key, standing| {
                if !records.allow_at(place, key) {
                    records.learn(place, key, standing);
                }
            }),
        }
        Ok(standing.filter(|_| verdict != Verdict::Excused))
    }

    /// The slots that this user has removed or changed.
    pub fn removed_slots(&self, sighting: Sighting<'_>) -> Vec<Fingerprint> {
        let Some(standing) = Standing::of(sighting.reached, sighting.key) else { return Vec::new() };
        let mut records = self.beside(&sighting.place.dir).read();
        records
            .of(Fingerprint::of(sighting.key), &standing)
            .flat_map(|known| known.removed_slots.clone())
            .collect()
    }

    /// Under the same key a slot lets in nobody who could not get in before, so this only warns.
    fn review_slots(&self, sighting: Sighting<'_>, standing: &Standing, accepted: &[Fingerprint]) {
        let is_in = |set: &[Fingerprint], member: &Member| {
            Fingerprint::of_slot(member).is_some_and(|it| set.contains(&it))
        };
        let named: Vec<_> =
            standing.members.iter().filter(|member| is_in(accepted, member)).cloned().collect();
        if !named.is_empty() {
            self.note_slots(sighting, &named, &[]);
        }
        let mut records = self.beside(&sighting.place.dir).read();
        let Some(known) = records.of(Fingerprint::of(sighting.key), standing).next() else { return };
        let removed = Vec::from_iter(known.removed_slots.iter().copied());
        if removed.is_empty() {
            return;
        }
        // Read after the records, or a slot that another command has just removed would seem to be back.
        let present = Standing::of(sighting.reached, sighting.key);
        let members = &present.as_ref().unwrap_or(standing).members;
        for member in members.iter().filter(|member| is_in(&removed, member) && !is_in(accepted, member)) {
            doubts::warn_of_return(&sighting.place.subject(), member);
        }
    }

    fn note_slots(&self, sighting: Sighting<'_>, added: &[Member], removed: &[Member]) {
        self.update(sighting, |records, _, key, standing| {
            for known in records.of(key, standing) {
                for slot in removed.iter().filter_map(Fingerprint::of_slot) {
                    known.slots.remove(&slot);
                    known.removed_slots.insert(slot);
                }
                known.trust(added);
            }
        });
    }

    /// Notes a change that this user has made to the slots.
    pub fn note(&self, sighting: Sighting<'_>, edited: &Edited) {
        self.note_slots(sighting, edited.added.as_slice(), edited.removed.as_slice());
    }

    /// The slots that a rekey is to give the new key, for `Rotation::members`. Refuses one that this user has
    /// not added, found at first sight, `accepted` or confirmed at a prompt: whoever is being shut out has the
    /// present key, and can add a slot or put a removed one back.
    pub fn members_for_rekey(
        &self,
        location: &Location,
        key: &VolumeKey,
        accepted: &[Fingerprint],
    ) -> Result<Vec<Member>> {
        let (sighting, volume) = (Sighting::at(location, key), Volume::open(location)?);
        let standing = Standing { lineage: volume.lineage(), members: volume.members(key)? };
        let mut new = self.beside(&sighting.place.dir).read().unseen_slots(Fingerprint::of(key), &standing);
        new.retain(|member| Fingerprint::of_slot(member).is_none_or(|it| !accepted.contains(&it)));
        if !new.is_empty() {
            doubts::settle_slots(&location.subject(), &new)?;
            self.note_slots(sighting, &new, &[]);
        }
        Ok(standing.members)
    }

    /// Makes `new` as acceptable as `old`, until [`remember`](Self::remember) or a mount with `new`. Call it
    /// before the header changes.
    pub fn expect(&self, location: &Location, old: &VolumeKey, new: &VolumeKey) {
        self.update(Sighting::at(location, old), |records, _, key, standing| {
            for known in records.of(key, standing) {
                known.expected_keys.insert(Fingerprint::of(new));
            }
        });
    }

    /// Takes the header that this user has just written for the only one at its place. The key before is refused
    /// from now on.
    pub fn remember(&self, location: &Location, key: &VolumeKey) {
        self.remember_sighting(Sighting::at(location, key));
    }

    /// The same for a folder that may be covered.
    pub fn remember_sighting(&self, sighting: Sighting<'_>) {
        self.update(sighting, |records, place, key, standing| {
            records.forget(place);
            records.learn(place, key, standing);
            records.of(key, standing).for_each(|known| known.trust(&standing.members));
        });
    }

    /// Ends the wait of [`expect`](Self::expect) if `key` is the new one, since someone else may have finished the rekey.
    pub fn settle(&self, sighting: Sighting<'_>) {
        self.update(sighting, |records, place, key, standing| {
            if records.of(key, standing).any(|known| known.expected_keys.contains(&key)) {
                records.learn(place, key, standing);
            }
        });
    }

    /// Lets any volume be at this place. What is known of the volume itself stays, for its copies.
    pub fn forget(&self, location: &Location) {
        self.beside(&location.dir).update(|records| records.forget(&name_of(location)));
    }

    /// The volume ID and generation that this user knows `key` by.
    pub fn lineage_of(&self, sighting: Sighting<'_>) -> Option<Lineage> {
        let (Fingerprint(volume_id), generation) =
            self.beside(&sighting.place.dir).read().id_of_key(Fingerprint::of(sighting.key))?;
        Some(Lineage { volume_id, generation })
    }

    /// Reads the header anew under the records' lock, or it could seem to lack a slot that has just been noted.
    fn update(&self, sighting: Sighting<'_>, change: impl Fn(&mut Records, &str, Fingerprint, &Standing)) {
        self.beside(&sighting.place.dir).update(|records| {
            if let Some(standing) = Standing::of(sighting.reached, sighting.key) {
                change(records, &name_of(sighting.place), Fingerprint::of(sighting.key), &standing);
            }
        });
    }
}
