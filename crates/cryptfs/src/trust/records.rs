//! A user's records of volumes, and the rules that judge a key by them. There is no I/O here.
//!
//! The names of the fields are those in `volumes.json`. A location's `name` is the path of its header.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use cryptfs_volume::VerifiedHeader;
use cryptfs_volume::keys::SlotInfo;
use serde::{Deserialize, Serialize};

use super::Fingerprint;

type Set = BTreeSet<Fingerprint>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Records {
    /// By volume ID.
    volumes: BTreeMap<Fingerprint, VolumeRecord>,
    /// By the path of the header. A forger can choose a new ID, but not the path that the user names.
    places: BTreeMap<String, LocationRecord>,
    /// By the path of the header.
    #[serde(default)]
    pub(super) views: BTreeMap<String, LastView>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LastView {
    pub(super) dir: OsString,
    /// Its ID, by which it is recognised after its folder has been moved.
    pub(super) volume: Option<Fingerprint>,
    pub(super) view: OsString,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct VolumeRecord {
    pub(super) generation: u64,
    key: Fingerprint,
    /// The new keys of this user's own unfinished rekeys.
    pub(super) expected_keys: Set,
    former_keys: Set,
    /// The slots that a rekey may give the next key without asking.
    pub(super) slots: Set,
    /// The slots that this user has removed or changed.
    pub(super) removed_slots: Set,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct LocationRecord {
    /// The IDs of the volumes that may be here. There are several if backup disks are mounted here in turn.
    volumes: Set,
    /// An older key that was accepted here on purpose, such as a backup's.
    excused_key: Option<Fingerprint>,
    /// By volume ID, the key that was the present one here when a copy of the volume elsewhere got another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    own_keys: BTreeMap<Fingerprint, OwnKey>,
    /// The user has forgotten a volume here, and records that others need could still speak against it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_forgotten: bool,
}

/// The key of one copy of a volume.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct OwnKey {
    key: Fingerprint,
    generation: u64,
}

/// What the records say of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyStatus {
    /// It is the present or an expected key of a volume that may be at this location.
    Known,
    /// It is an old key that the user has accepted at this location.
    Excused,
    /// It is the latest key that was seen at this location. A copy elsewhere has since come to this generation.
    LeftBehind(u64),
    /// Neither the volume nor the location has a record.
    FirstSight,
    /// The user has forgotten what was at this location, and the records of a copy elsewhere would refuse or warn.
    Forgotten,
    /// The volume has been seen in this later generation.
    Older(u64),
    /// The volume is known, and has another key than before.
    NewKey,
    /// The location has had another volume.
    OtherVolume,
}

impl VolumeRecord {
    pub(super) fn trust(&mut self, members: &[SlotInfo]) {
        for slot in members.iter().filter_map(Fingerprint::of_slot) {
            self.removed_slots.remove(&slot);
            self.slots.insert(slot);
        }
    }

    fn has(&self, key: Fingerprint) -> bool {
        self.key == key || self.expected_keys.contains(&key)
    }
}

impl Records {
    pub(super) fn status(&self, name: &str, key: Fingerprint, header: Option<&VerifiedHeader>) -> KeyStatus {
        let location = self.places.get(name);
        if !location.is_some_and(|location| location.is_forgotten) {
            return self.status_at(location, key, header);
        }
        let has_removed_slot = |known: &VolumeRecord| {
            known.has(key) && header.is_some_and(|it| !known.removed_slots.is_disjoint(&slots_of(it)))
        };
        match self.status_at(None, key, header) {
            KeyStatus::Known if !self.volumes.values().any(has_removed_slot) => KeyStatus::Known,
            KeyStatus::FirstSight => KeyStatus::FirstSight,
            _ => KeyStatus::Forgotten,
        }
    }

    fn status_at(
        &self,
        location: Option<&LocationRecord>,
        key: Fingerprint,
        header: Option<&VerifiedHeader>,
    ) -> KeyStatus {
        let is_here = |id| location.is_none_or(|location| location.volumes.contains(id));
        if location.is_some_and(|location| location.excused_key == Some(key)) {
            return KeyStatus::Excused;
        }
        let own_key = |id: &Fingerprint| location?.own_keys.get(id);
        let is_own = |id: &Fingerprint| own_key(id).is_some_and(|own| own.key == key);
        // The undo of a rekey expects a former key.
        if self.volumes.iter().any(|(id, known)| known.expected_keys.contains(&key) && is_here(id)) {
            return KeyStatus::Known;
        }
        if let Some((_, known)) = self.volumes.iter().find(|(id, known)| is_own(id) && known.key != key) {
            return KeyStatus::LeftBehind(known.generation);
        }
        // The header's lineage does not count here: a revoked member can write any ID and generation under the old key.
        if let Some((id, known)) = self.volumes.iter().find(|(_, known)| known.former_keys.contains(&key)) {
            return KeyStatus::Older(own_key(id).map_or(0, |own| own.generation).max(known.generation));
        }
        if let Some((id, known)) = self.volumes.iter().find(|(id, known)| known.key == key && is_here(id)) {
            // The copy that was rekeyed last need not be the one that is furthest ahead.
            return match own_key(id).filter(|own| own.key != key) {
                Some(own) if own.generation > known.generation => KeyStatus::Older(own.generation),
                Some(own) if own.generation == known.generation => KeyStatus::NewKey,
                _ => KeyStatus::Known,
            };
        }
        let lineage = header.map(|it| (Fingerprint(it.lineage.volume_id), it.lineage.generation));
        match lineage.as_ref().and_then(|(id, generation)| Some((id, *generation, self.volumes.get(id)?))) {
            Some((id, generation, _)) if own_key(id).is_some_and(|own| generation >= own.generation) => {
                KeyStatus::NewKey
            }
            Some((_, generation, known)) if generation < known.generation => {
                KeyStatus::Older(known.generation)
            }
            Some((id, ..)) if is_here(id) => KeyStatus::NewKey,
            None if location.is_none() => KeyStatus::FirstSight,
            _ => KeyStatus::OtherVolume,
        }
    }

    /// Whether the volume with this ID may be at the location.
    pub(super) fn has_volume_at(&self, name: &str, id: Fingerprint) -> bool {
        self.places.get(name).is_some_and(|location| location.volumes.contains(&id))
    }

    /// Records `key` as the volume's present one. All its slots are trusted only at first sight: another
    /// member's rekey may have carried over one that was slipped in or put back.
    pub(super) fn learn(&mut self, name: &str, key: Fingerprint, header: &VerifiedHeader) {
        let (id, mut slots) = (Fingerprint(header.lineage.volume_id), slots_of(header));
        let (mut former_keys, mut removed_slots) = (Set::new(), Set::new());
        let before = self.volumes.get(&id).map(|known| known.key);
        let is_same_volume = |known: &VolumeRecord| Some(known.key) == before || known.has(key);
        for known in self.volumes.values().filter(|known| is_same_volume(known)) {
            former_keys.extend(known.former_keys.iter().chain([&known.key]));
            removed_slots.extend(&known.removed_slots);
            slots.retain(|slot| known.slots.contains(slot));
        }
        former_keys.remove(&key);
        let (generation, expected_keys) = (header.lineage.generation, Set::new());
        let learnt = VolumeRecord { generation, key, expected_keys, former_keys, slots, removed_slots };
        for (id, known) in self.volumes.iter_mut().filter(|(_, known)| is_same_volume(known)) {
            // Other locations may hold copies that the rekey has not touched.
            let own = OwnKey { key: known.key, generation: known.generation };
            for location in self.places.values_mut().filter(|it| own.key != key && it.volumes.contains(id)) {
                if location.excused_key.is_none_or(|excused| !known.former_keys.contains(&excused)) {
                    location.own_keys.entry(*id).or_insert(own);
                }
            }
            known.clone_from(&learnt);
        }
        self.volumes.insert(id, learnt);
        self.allow_at(name, key);
        self.seen_at(name).excused_key = None;
    }

    /// Records a known key at this location. Slots that have gone are forgotten, and new ones are not trusted.
    pub(super) fn note_known_key(&mut self, name: &str, key: Fingerprint, header: &VerifiedHeader) {
        let (id, present) = (Fingerprint(header.lineage.volume_id), slots_of(header));
        self.of(key, header).for_each(|known| known.slots.retain(|slot| present.contains(slot)));
        // A header that was rebuilt elsewhere has a new ID, and counts from 1 again.
        if let Some(known) = self.volumes.values().find(|known| known.has(key)) {
            let rebuilt = VolumeRecord { generation: header.lineage.generation, ..known.clone() };
            self.volumes.entry(id).or_insert(rebuilt);
        }
        self.allow_at(name, key);
    }

    /// Allows the volumes that are known with this key at this location too. Gives whether there are any.
    pub(super) fn allow_at(&mut self, name: &str, key: Fingerprint) -> bool {
        let ids: Set = self.volumes.iter().filter(|(_, known)| known.has(key)).map(|(id, _)| *id).collect();
        let location = self.seen_at(name);
        location.own_keys.retain(|id, _| !ids.contains(id));
        location.volumes.extend(&ids);
        !ids.is_empty()
    }

    /// Records that the user has accepted an old key at this location.
    pub(super) fn excuse(&mut self, name: &str, key: Fingerprint, header: Option<&VerifiedHeader>) {
        let location = self.seen_at(name);
        location.volumes.extend(header.map(|it| Fingerprint(it.lineage.volume_id)));
        location.excused_key = Some(key);
    }

    /// Whether `key` is the one that a copy at this location was [left](KeyStatus::LeftBehind) with.
    pub(super) fn is_left_with(&self, name: &str, key: Fingerprint) -> bool {
        matches!(self.status(name, key, None), KeyStatus::LeftBehind(_))
    }

    pub(super) fn has_location(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    /// The record of a location at which a key has just been accepted.
    fn seen_at(&mut self, name: &str) -> &mut LocationRecord {
        let location = self.places.entry(name.into()).or_default();
        location.is_forgotten = false;
        location
    }

    pub(super) fn forget_location(&mut self, name: &str) {
        self.places.remove(name);
    }

    /// Makes the next key at this location a first sight. `present` is the ID of the volume that lies there, if any does.
    ///
    /// A volume's own record stays while another location has a copy of it, so that the copy stays protected.
    pub(super) fn forget(&mut self, name: &str, present: Option<Fingerprint>) {
        let LocationRecord { volumes: here, mut own_keys, .. } = self.places.remove(name).unwrap_or_default();
        let mut ids = match present {
            Some(id) if here.contains(&id) => Set::from([id]),
            _ => here.iter().copied().chain(present).collect(),
        };
        // A header that was rebuilt has the same key under a further ID.
        let keys = Set::from_iter(ids.iter().filter_map(|id| Some(self.volumes.get(id)?.key)));
        ids.extend(self.volumes.iter().filter(|(_, known)| keys.contains(&known.key)).map(|(id, _)| *id));
        let has_copy = self.places.values().any(|location| !location.volumes.is_disjoint(&ids));
        if !has_copy {
            self.volumes.retain(|id, _| !ids.contains(id));
        }
        self.views.remove(name);
        // These take turns with it at this location.
        let volumes = &here - &ids;
        own_keys.retain(|id, _| volumes.contains(id));
        if has_copy || !volumes.is_empty() {
            self.places.insert(
                name.into(),
                LocationRecord { volumes, own_keys, excused_key: None, is_forgotten: true },
            );
        }
    }

    /// The records with this key, else that of the header's volume. A member can give the header any ID, so
    /// the records of one key must all be changed alike.
    pub(super) fn of(
        &mut self,
        key: Fingerprint,
        header: &VerifiedHeader,
    ) -> impl Iterator<Item = &mut VolumeRecord> + use<'_> {
        let is_known = self.volumes.values().any(|known| known.has(key));
        let id = Fingerprint(header.lineage.volume_id);
        let fits = move |other, known: &VolumeRecord| if is_known { known.has(key) } else { other == id };
        self.volumes.iter_mut().filter(move |(other, known)| fits(**other, known)).map(|(_, known)| known)
    }

    /// The slots that a rekey must ask about. Without a record there is nothing to compare them with.
    pub(super) fn unseen_slots(&mut self, key: Fingerprint, header: &VerifiedHeader) -> Vec<SlotInfo> {
        let Some(known) = self.of(key, header).next() else { return Vec::new() };
        let is_seen =
            |member: &SlotInfo| Fingerprint::of_slot(member).is_some_and(|it| known.slots.contains(&it));
        header.members.iter().filter(|member| !is_seen(member)).cloned().collect()
    }

    /// The volume ID and generation of a present or expected key.
    pub(super) fn id_of_key(&self, key: Fingerprint) -> Option<(Fingerprint, u64)> {
        let (id, known) = self.volumes.iter().find(|(_, known)| known.has(key))?;
        Some((*id, known.generation.saturating_add((known.key != key).into())))
    }
}

fn slots_of(header: &VerifiedHeader) -> Set {
    header.members.iter().filter_map(Fingerprint::of_slot).collect()
}
