//! Adding, replacing and removing slots.
//!
//! The key and the slot were found before the header's lock was taken, since that can take a prompt. So each
//! change looks for its slot again, and is made to the header as it is by then.

use cryptfs_format::header::{Header, SlotAccess, SlotIndex, SlotInfo, SlotLabel};
use cryptfs_format::{Passphrase, VolumeKey};

use super::edit::HeaderEdit;
use super::recipient;
use crate::header::WriteOrder;
use crate::unlock::{key_of_slot, open_slot};
use crate::{Error, Location, PluginUi, ReadKey, RootScan, SlotError, WriteKey};

/// The slots that a change has made and taken away.
#[derive(Debug, Default)]
pub struct SlotChange {
    /// The new slot.
    pub added: Option<SlotInfo>,
    /// The slot that is gone.
    pub removed: Option<SlotInfo>,
}

/// Where a new slot goes.
#[derive(Clone, Copy)]
pub enum SlotPosition<'a> {
    /// After the others, under this label or one that its kind gives.
    Last(Option<&'a SlotLabel>),
    /// In the place of this one, and under its label.
    Over(&'a SlotInfo),
}

/// Gives `access` a slot.
pub fn put_slot(
    key: &WriteKey,
    position: SlotPosition<'_>,
    access: &SlotAccess,
    ui: &impl PluginUi,
) -> Result<SlotChange, Error> {
    // A plugin may prompt, so the key is wrapped before the lock is taken.
    let (native, before) = (key.native()?, RootScan::new(key.location())?.header()?);
    let wrap = |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, ui);
    let slot = before.written_with(native)?.new_slot(native, access, &wrap);
    let slot = slot.map_err(|error| SlotError::Wrap(None, error).at(before.path()))?;
    change(key, |header, members| {
        // The slot's recipient is sealed for this volume's ID.
        if header.lineage() != before.lineage() {
            return Err(SlotError::OtherKey);
        }
        let is_free = |label: &SlotLabel| members.iter().all(|member| member.label != *label);
        let (index, label) = match position {
            SlotPosition::Over(old) => (Some(index_of(old, members)?), old.label.clone()),
            SlotPosition::Last(Some(label)) if is_free(label) => (None, label.clone()),
            SlotPosition::Last(Some(label)) => return Err(SlotError::LabelTaken(label.clone())),
            SlotPosition::Last(None) => {
                (None, labels_for(access).find(is_free).expect("there is no end of them"))
            }
        };
        // With two slots for one public key, removing one would only seem to shut its holder out.
        let is_twin = |member: &&SlotInfo| matches!(&member.holders[..], [(_, Some(known))] if access.public_key() == Some(known));
        if let Some(twin) = members.iter().find(is_twin) {
            return Err(SlotError::AlreadyMember(twin.label.clone()));
        }
        header.with_slot(native, index, &label, &slot).map_err(SlotError::Full)
    })
}

/// Takes a slot away, unless it is the last.
pub fn remove_slot(key: &WriteKey, slot: &SlotInfo) -> Result<SlotChange, Error> {
    let native = key.native()?;
    change(key, |header, members| {
        header
            .without_slot(native, index_of(slot, members)?)
            .ok_or_else(|| SlotError::LastSlot(slot.label.clone()))
    })
}

/// Gives the slot that `old` opens to `new`, with the same label and cost. Other slots stay. It unlocks under the
/// header's lock, so of several changes at once only one finds `old` right.
///
/// After a crash or an error, either `old` or `new` opens the volume, and the same call finishes the
/// change. So it also succeeds if only `new` opens the volume.
pub fn change_passphrase(
    location: &Location,
    old: &Passphrase,
    new: &Passphrase,
) -> Result<(ReadKey, SlotChange), Error> {
    let edit = HeaderEdit::begin(location)?;
    let (opened, is_done) = match open_slot(&edit.header, old) {
        Err(Error::WrongPassphrase { .. }) => (open_slot(&edit.header, new)?, true),
        opened => (opened?, false),
    };
    let (slot, header) = (opened.0, &edit.header.unverified);
    let key = key_of_slot(&edit.scan, &edit.header, opened)?;
    let changed = if is_done { header.clone() } else { header.with_passphrase(key.native()?, slot, new)? };
    let change = finish(&edit, &changed, key.native()?)?;
    Ok((key, change))
}

fn change(
    key: &WriteKey,
    make: impl FnOnce(&Header, &[SlotInfo]) -> Result<Header, SlotError>,
) -> Result<SlotChange, Error> {
    let (edit, key) = (HeaderEdit::begin(key.location())?, key.native()?);
    let header = edit.header.written_with(key)?;
    let changed =
        make(header, &header.slot_infos(Some(key))).map_err(|cause| cause.at(edit.header.path()))?;
    finish(&edit, &changed, key)
}

fn finish(edit: &HeaderEdit<'_>, changed: &Header, key: &VolumeKey) -> Result<SlotChange, Error> {
    edit.replace(changed, key, WriteOrder::SpareFirst)?;
    let (before, after) = (edit.header.unverified.slot_infos(Some(key)), changed.slot_infos(Some(key)));
    let only_in = |one: &[SlotInfo], other: &[SlotInfo]| one.iter().find(|it| !other.contains(it)).cloned();
    Ok(SlotChange { added: only_in(&after, &before), removed: only_in(&before, &after) })
}

fn index_of(slot: &SlotInfo, members: &[SlotInfo]) -> Result<SlotIndex, SlotError> {
    let index = members.iter().position(|member| member == slot);
    index.map(SlotIndex).ok_or_else(|| SlotError::SlotChanged(slot.label.clone()))
}

fn labels_for(access: &SlotAccess) -> impl Iterator<Item = SlotLabel> {
    let kind = access.kind();
    (1..).filter_map(move |number| {
        SlotLabel::new(&if number == 1 { kind.into() } else { format!("{kind}-{number}") })
    })
}
