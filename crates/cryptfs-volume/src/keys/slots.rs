//! Adding, replacing and removing slots.
//!
//! The key and the slot were found before the header's lock was taken, since that can take a prompt. So each
//! change looks for its slot again, and is made to the header as it is by then.

use std::sync::Arc;

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, SlotIndex};

use super::{Access, Dialogue, Member, Refusal, SlotLabel, recipient};
use crate::edit::edit;
use crate::{Error, Location, Volume};

/// The slots that a change has made and taken away.
#[derive(Debug, Default)]
pub struct Edited {
    /// The new slot.
    pub added: Option<Member>,
    /// The slot that is gone.
    pub removed: Option<Member>,
}

impl Edited {
    pub fn between(before: &Header, after: &Header, key: &VolumeKey) -> Self {
        let (before, after) = (before.members(Some(key)), after.members(Some(key)));
        let only_in = |one: &[Member], other: &[Member]| one.iter().find(|it| !other.contains(it)).cloned();
        Self { added: only_in(&after, &before), removed: only_in(&before, &after) }
    }
}

/// Where a new slot goes.
#[derive(Clone, Copy)]
pub enum Placing<'a> {
    /// After the others, under this label or one that its kind gives.
    Last(Option<&'a SlotLabel>),
    /// In the place of this one, and under its label.
    Over(&'a Member),
}

/// Gives `access` a slot.
pub fn put_slot(
    location: &Location,
    key: &VolumeKey,
    placing: Placing<'_>,
    access: &Access,
    dialogue: &Arc<dyn Dialogue>,
) -> Result<Edited, Error> {
    let volume = Volume::open(location)?;
    let wrap = |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, dialogue);
    let slot = volume.header_of(key)?.new_slot(key, access, &wrap);
    let slot = slot.map_err(|error| Refusal::Wrap(None, error).at(&volume.path()))?;
    let lineage = volume.lineage();
    change(location, key, |header, members| {
        // The slot's recipient is sealed for this volume's ID.
        if header.lineage() != lineage {
            return Err(Refusal::OtherKey);
        }
        let is_free = |label: &SlotLabel| members.iter().all(|member| member.label != *label);
        let (place, label) = match placing {
            Placing::Over(old) => (Some(place_of(old, members)?), old.label.clone()),
            Placing::Last(Some(label)) if is_free(label) => (None, label.clone()),
            Placing::Last(Some(label)) => return Err(Refusal::LabelTaken(label.clone())),
            Placing::Last(None) => (None, labels_for(access).find(is_free).expect("there is no end of them")),
        };
        // Or removing one of the two would seem to shut its holder out.
        let is_twin = |member: &&Member| matches!(&member.holders[..], [(_, Some(known))] if access.public_key() == Some(known));
        if let Some(twin) = members.iter().find(is_twin) {
            return Err(Refusal::AlreadyMember(twin.label.clone()));
        }
        header.with_slot(key, place, &label, &slot).map_err(Refusal::Full)
    })
}

/// Takes a slot away, unless it is the last.
pub fn remove_slot(location: &Location, key: &VolumeKey, slot: &Member) -> Result<Edited, Error> {
    change(location, key, |header, members| {
        header
            .without_slot(key, place_of(slot, members)?)
            .ok_or_else(|| Refusal::LastSlot(slot.label.clone()))
    })
}

fn change(
    location: &Location,
    key: &VolumeKey,
    make: impl FnOnce(&Header, &[Member]) -> Result<Header, Refusal>,
) -> Result<Edited, Error> {
    let edited = edit(location, |volume| {
        let header = volume.header_of(key)?;
        let changed =
            make(header, &header.members(Some(key))).map_err(|refusal| refusal.at(&volume.path()))?;
        Ok((changed, key.clone()))
    });
    Ok(edited?.1)
}

fn place_of(slot: &Member, members: &[Member]) -> Result<SlotIndex, Refusal> {
    let place = members.iter().position(|member| member == slot);
    place.map(SlotIndex).ok_or_else(|| Refusal::SlotChanged(slot.label.clone()))
}

fn labels_for(access: &Access) -> impl Iterator<Item = SlotLabel> {
    let kind = access.kind();
    (1..).filter_map(move |number| {
        SlotLabel::new(&if number == 1 { kind.into() } else { format!("{kind}-{number}") })
    })
}
