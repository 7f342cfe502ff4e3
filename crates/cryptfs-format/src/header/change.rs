//! Changes to a header's slots and master key. The key that each takes must have been verified against that header.

use toml::{Table, Value};
use zeroize::Zeroizing;

use super::envelope::{DERIVED_ONLY, Wrap};
use super::{
    Header, HeaderCap, HeaderError, MAX_LEN, RETIRED, RecipientCipher, SlotAccess, SlotHolder, SlotIndex,
    SlotLabel, WrapError,
};
use crate::kdf::{Factors, OutOfMemory};
use crate::key::SubkeyPurpose;
use crate::recovery_key::{self, PARTS_LEN};
use crate::siv::{NONCE_LEN, Siv, TAG_LEN};
use crate::{Passphrase, VolumeKey, encoding, random};

/// The most retired keys that a header keeps. Past it, the oldest goes.
pub const MAX_RETIRED: usize = 64;
pub(super) const MAX_RETIRED_LEN: usize = NONCE_LEN + TAG_LEN + MAX_RETIRED * PARTS_LEN;
/// The bytes that a new slot must leave free for a later rekey, whose wrapped and retired keys take more room.
const RESERVE: usize = 32 << 10;

/// A slot that has its key and lacks only a label and a place.
pub struct NewSlot(Table);

impl NewSlot {
    pub(super) fn labelled(&self, label: &SlotLabel) -> Value {
        let mut values = self.0.clone();
        values.insert("label".into(), label.as_str().into());
        values.into()
    }

    pub(super) fn new(
        key: &VolumeKey,
        id: [u8; 16],
        access: &SlotAccess,
        wrap: Wrap,
    ) -> Result<Self, WrapError> {
        access.write(&key.master, &RecipientCipher::new(&key.master, id), wrap).map(Self)
    }
}

impl Header {
    /// Wraps the key for a further slot of this header.
    pub fn new_slot(&self, key: &VolumeKey, access: &SlotAccess, wrap: Wrap) -> Result<NewSlot, WrapError> {
        NewSlot::new(key, self.volume_id, access, wrap)
    }

    /// This header with `slot` in the place of another, or after the last.
    pub fn with_slot(
        &self,
        key: &VolumeKey,
        place: Option<SlotIndex>,
        label: &SlotLabel,
        slot: &NewSlot,
    ) -> Result<Self, HeaderCap> {
        within_caps(self.with_slots(key, |slots| match place {
            Some(SlotIndex(index)) => slots[index] = slot.labelled(label),
            None => slots.push(slot.labelled(label)),
        }))
    }

    /// One of its slots, for another header of the same volume and key.
    pub fn slot(&self, SlotIndex(index): SlotIndex) -> NewSlot {
        NewSlot(self.values["slot"][index].as_table().expect("the fields have been checked").clone())
    }

    /// One of its slots, wrapped anew for a header of the same volume and the key `new`.
    pub fn slot_for(
        &self,
        key: &VolumeKey,
        SlotIndex(index): SlotIndex,
        new: &VolumeKey,
        wrap: Wrap,
    ) -> Result<NewSlot, WrapError> {
        let access = self.slots[index].access(&RecipientCipher::new(&key.master, self.volume_id))?;
        self.new_slot(new, &access, wrap)
    }

    /// This header with these slots and no others. The error is `None` if this version can open none of them.
    pub fn with_only(
        &self,
        key: &VolumeKey,
        new: &[(SlotLabel, NewSlot)],
    ) -> Result<Self, Option<HeaderCap>> {
        let labelled = new.iter().map(|(label, slot)| slot.labelled(label));
        match self.with_slots(key, |slots| *slots = labelled.collect()) {
            _ if new.is_empty() => Err(None),
            Ok(header) if header.envelopes().next().is_none() => Err(None),
            header => Ok(within_caps(header)?),
        }
    }

    /// This header without one slot, unless that leaves none which this version can open.
    pub fn without_slot(&self, key: &VolumeKey, SlotIndex(index): SlotIndex) -> Option<Self> {
        let header = self.with_slots(key, |slots| drop(slots.remove(index))).ok()?;
        Some(header).filter(|header| header.envelopes().next().is_some())
    }

    /// This header with `passphrase` in the slot that [`open_slot`](Self::open_slot) gave, which keeps its
    /// label and cost.
    pub fn with_passphrase(
        &self,
        key: &VolumeKey,
        SlotIndex(index): SlotIndex,
        passphrase: &Passphrase,
    ) -> Result<Self, OutOfMemory> {
        let old = &self.slots[index];
        let cost = old.envelopes[0].derivation.expect("a passphrase has opened it").cost;
        let access = SlotAccess::of(SlotHolder::derived(&Factors::Passphrase(passphrase.clone()), cost)?);
        let slot = self.new_slot(key, &access, DERIVED_ONLY).expect("X25519 can wrap any key");
        let header = self.with_slots(key, |slots| slots[index] = slot.labelled(&old.label));
        Ok(header.expect("the slot is like the one before"))
    }

    fn with_slots(&self, key: &VolumeKey, change: impl FnOnce(&mut Vec<Value>)) -> Result<Self, HeaderError> {
        let mut values = self.values.clone();
        change(values["slot"].as_array_mut().expect("the fields have been checked"));
        Self::sealed(values, &key.master)
    }

    /// The next generation: `new` in every slot, and `old` among the retired keys. An error names the slot
    /// that it could not be wrapped for.
    pub fn rotated(
        &self,
        old: &VolumeKey,
        new: &VolumeKey,
        wrap: Wrap,
    ) -> Result<Self, (SlotLabel, WrapError)> {
        let retired = [vec![old.clone()], self.retired_keys(old)].concat();
        self.rewrapped(old, new, self.generation + 1, &retired, wrap)
    }

    /// The generation before: the latest retired key, `old`, in every slot in the place of `new`.
    pub fn unrotated(
        &self,
        old: &VolumeKey,
        new: &VolumeKey,
        wrap: Wrap,
    ) -> Result<Self, (SlotLabel, WrapError)> {
        let (generation, retired) = (self.generation.saturating_sub(1).max(1), self.retired_keys(new));
        self.rewrapped(new, old, generation, retired.get(1..).unwrap_or_default(), wrap)
    }

    fn rewrapped(
        &self,
        old: &VolumeKey,
        new: &VolumeKey,
        generation: u64,
        retired_keys: &[VolumeKey],
        wrap: Wrap,
    ) -> Result<Self, (SlotLabel, WrapError)> {
        let mut slots = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let wrapped = self.slot_for(old, SlotIndex(index), new, wrap);
            slots.push(wrapped.map_err(|error| (slot.label.clone(), error))?.labelled(&slot.label));
        }
        let mut retired = Zeroizing::new(Vec::with_capacity(MAX_RETIRED * PARTS_LEN));
        for key in retired_keys.iter().take(MAX_RETIRED) {
            retired.extend_from_slice(recovery_key::parts_of(key).as_slice());
        }
        let cipher = Siv::new(&new.master, SubkeyPurpose::RETIRED_KEYS);
        let retired = cipher.seal_with_nonce(&self.volume_id, random::public(), &retired);

        let mut values = self.values.clone();
        values["slot"] = slots.into();
        // A member could set the highest generation number. That must not block the rekey that shuts them out.
        values["generation"] = i64::try_from(generation).unwrap_or(i64::MAX).into();
        values["cipher"] = new.cipher.to_string().into();
        values["name_limit"] = new.name_limit.get().into();
        match retired_keys {
            [] => values.remove(RETIRED),
            _ => values.insert(RETIRED.into(), encoding::encode(&retired).into()),
        };
        Self::sealed(values, &new.master).map_err(|_| (self.slots[0].label.clone(), WrapError::TooLarge))
    }

    /// The keys of earlier generations, the latest first.
    pub fn retired_keys(&self, key: &VolumeKey) -> Vec<VolumeKey> {
        let cipher = Siv::new(&key.master, SubkeyPurpose::RETIRED_KEYS);
        let clear =
            Zeroizing::new(cipher.open_with_nonce(&self.volume_id, &self.retired).unwrap_or_default());
        clear.chunks(PARTS_LEN).filter_map(recovery_key::from_parts).collect()
    }
}

/// A changed header, unless it is past a cap or leaves too little room for a rekey.
fn within_caps(changed: Result<Header, HeaderError>) -> Result<Header, HeaderCap> {
    match changed {
        Ok(header) if header.to_text().len() <= MAX_LEN - RESERVE => Ok(header),
        Err(HeaderError::OverCap(cap)) => Err(cap),
        _ => Err(HeaderCap::Size),
    }
}
