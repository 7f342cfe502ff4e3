//! Records the changes that this user makes to a header, so that they are trusted afterwards.

use std::cell::LazyCell;
use std::path::Path;

use cryptfs_volume::keys::{Lineage, SlotInfo};
use cryptfs_volume::{Location, VerifiedHeader, VolumeKey};

use super::observed::{ObservedKey, record_name};
use super::records::Records;
use super::{Fingerprint, TrustStore};
use crate::os::paths;

impl TrustStore {
    /// The location to judge a volume by. If a volume was known at the folder as the user has `typed` it, that counts and
    /// not the `resolved` one, since whoever holds the storage can put a link in a folder's place.
    pub fn known_location(&self, resolved: &Location, typed: &Path) -> Location {
        let typed = std::path::absolute(typed).unwrap_or_default();
        let last_as_typed = || Some(paths::resolve(typed.parent()?).ok()?.join(typed.file_name()?));
        let spellings = [last_as_typed(), Some(typed.components().collect())].into_iter().flatten();
        let records = LazyCell::new(|| self.read(resolved.dir()));
        let mut others = spellings.filter(|dir| dir != resolved.dir()).map(|dir| resolved.with_dir(dir));
        others.find(|other| records.has_location(&record_name(other))).unwrap_or_else(|| resolved.clone())
    }

    /// Changes the records, unless the header is not the key's. `change` gets the record's name too.
    pub(super) fn update(
        &self,
        observed: &ObservedKey<'_>,
        change: impl Fn(&mut Records, &str, Fingerprint, &VerifiedHeader),
    ) {
        // The header is read again under the records' lock, or it could seem to lack a slot that another command has just
        // added and recorded.
        self.edit(observed.known_as.dir(), |records| {
            if let Some(header) = observed.read_again() {
                change(records, &observed.record_name(), observed.fingerprint(), &header);
            }
        });
    }

    /// Records that this user has added or accepted some slots, and removed or declined others.
    pub fn note_slots(&self, observed: &ObservedKey<'_>, added: &[SlotInfo], removed: &[SlotInfo]) {
        self.update(observed, |records, _, key, header| {
            for known in records.of(key, header) {
                for slot in removed.iter().filter_map(Fingerprint::of_slot) {
                    known.slots.remove(&slot);
                    known.removed_slots.insert(slot);
                }
                known.trust(added);
            }
        });
    }

    /// Makes `new` as acceptable as `old`, until [`remember`](Self::remember) or a mount with `new`. Call it
    /// before the header changes.
    pub fn expect_key(&self, location: &Location, old: &VolumeKey, new: &VolumeKey) {
        self.update(&ObservedKey::read(location, old), |records, _, key, header| {
            for known in records.of(key, header) {
                known.expected_keys.insert(Fingerprint::of(new));
            }
        });
    }

    /// If the observed key is an [expected](Self::expect_key) one, makes it the only one. Someone else may have finished
    /// this user's rekey.
    pub fn adopt_expected_key(&self, observed: &ObservedKey<'_>) {
        self.update(observed, |records, name, key, header| {
            if records.of(key, header).any(|known| known.expected_keys.contains(&key)) {
                records.learn(name, key, header);
            }
        });
    }

    /// Makes the header that this user has just written the only trusted one at `location`. The previous key is refused
    /// from now on.
    pub fn remember(&self, location: &Location, key: &VolumeKey) {
        self.update(&ObservedKey::read(location, key), |records, name, key, header| {
            // A header that is rebuilt for such a key must not make it the present one of the other copies.
            if !records.is_left_with(name, key) {
                records.forget_location(name);
                records.learn(name, key, header);
            }
            records.of(key, header).for_each(|known| known.trust(&header.members));
        });
    }

    /// Records that a key which is trusted already has been seen at a location, so that no older one is taken there.
    pub fn note_key(&self, observed: &ObservedKey<'_>) {
        self.update(observed, Records::note_known_key);
    }

    /// Lets any volume be at `location`. What is known of the volume itself stays, for its copies.
    pub fn forget_location(&self, location: &Location) {
        self.edit(location.dir(), |records| records.forget_location(&record_name(location)));
    }

    /// Whether this user has seen the volume of `lineage` at `location`.
    pub fn has_seen_at(&self, location: &Location, lineage: Lineage) -> bool {
        self.read(location.dir()).has_volume_at(&record_name(location), Fingerprint(lineage.volume_id))
    }

    /// The volume ID and generation that this user knows `key` by.
    pub fn lineage_of(&self, location: &Location, key: &VolumeKey) -> Option<Lineage> {
        let (Fingerprint(volume_id), generation) =
            self.read(location.dir()).id_of_key(Fingerprint::of(key))?;
        Some(Lineage { volume_id, generation })
    }
}
