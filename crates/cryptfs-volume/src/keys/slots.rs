//! Adding, replacing and removing slots.
//!
//! The key and the slot were found before the header's lock was taken, since that can take a prompt. So each
//! change looks for its slot again, and is made to the header as it is by then.

use std::path::Path;

use cryptfs_format::header::{Header, HeaderCap, MAX_SLOTS, SlotAccess, SlotIndex, SlotInfo, SlotLabel};
use cryptfs_format::{Passphrase, VolumeKey};

use super::recipient::{self, cannot_wrap};
use crate::diagnostic::{Cause, Diagnostic, Result, escape, quoted};
use crate::header::{HeaderWriter, WriteOrder, other_key};
use crate::unlock::{key_of_slot, open_slot};
use crate::{Format, Location, PluginUi, ReadKey, RootScan, VolumeHeader, WriteKey, not_native};

/// The slots that a change has made and taken away.
#[derive(Debug, Default)]
pub struct SlotChange {
    /// The new slots.
    pub added: Vec<SlotInfo>,
    /// The slots that are gone.
    pub removed: Vec<SlotInfo>,
}

/// Where a new slot goes.
#[derive(Clone, Copy)]
pub enum SlotPosition<'a> {
    /// After the others, under this label or one that its kind gives.
    Last(Option<&'a SlotLabel>),
    /// After the others, under this label or, if that is taken, the same with a number added.
    LastLike(&'a SlotLabel),
    /// In the place of this one, and under its label.
    Over(&'a SlotInfo),
}

/// The header, read under its lock so that it can be replaced. Other writers wait while this exists,
/// so its owner must not prompt.
pub(super) struct HeaderEdit<'a> {
    /// Made after the lock was taken.
    scan: RootScan,
    pub(super) header: VolumeHeader,
    pub(super) writer: HeaderWriter<'a>,
}

impl<'a> HeaderEdit<'a> {
    pub(super) fn begin(location: &'a Location) -> Result<Self> {
        // These errors say what is missing better than that of a lock which cannot be taken.
        let before = RootScan::new(location)?;
        if before.format()? != Format::Native {
            return Err(not_native(location.dir()));
        }
        before.header()?;
        drop(before);
        let (writer, scan) = (HeaderWriter::lock(location)?, RootScan::new(location)?);
        Ok(Self { header: scan.header()?, scan, writer })
    }

    /// Replaces both copies with `new`, which `key` has written.
    pub(super) fn replace(&self, new: &Header, key: &VolumeKey, order: WriteOrder) -> Result<()> {
        self.writer.check_replaceable(new, key)?;
        self.writer.replace(new, self.header.path(), order)
    }
}

/// Gives `access` a slot.
pub fn put_slot(
    key: &WriteKey,
    position: SlotPosition<'_>,
    access: &SlotAccess,
    ui: &impl PluginUi,
) -> Result<SlotChange> {
    // A plugin may prompt, so the key is wrapped before the lock is taken.
    let (native, before) = (key.native()?, RootScan::new(key.location())?.header()?);
    let wrap = |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, ui);
    let slot = before.written_with(native)?.new_slot(native, access, &wrap);
    let slot = slot.map_err(|error| cannot_wrap(before.path(), None, &error))?;
    change(key, |path, header, members| {
        // The slot's recipient is sealed for this volume's ID.
        if header.lineage() != before.lineage() {
            return Err(other_key(path));
        }
        let is_free = |label: &SlotLabel| members.iter().all(|member| member.label != *label);
        let (index, label) = match position {
            SlotPosition::Over(old) => (Some(index_of(path, old, members)?), old.label.clone()),
            SlotPosition::Last(Some(label)) if is_free(label) => (None, label.clone()),
            SlotPosition::Last(Some(label)) => return Err(label_taken(path, label)),
            SlotPosition::Last(None) => (None, free_label(access.kind(), is_free)),
            SlotPosition::LastLike(label) => (None, free_label(label.as_str(), is_free)),
        };
        // With two slots for one public key, removing one would only seem to shut its holder out.
        let is_twin = |member: &&SlotInfo| matches!(&member.holders[..], [(_, Some(known))] if access.public_key() == Some(known));
        if let Some(twin) = members.iter().find(is_twin) {
            return Err(Diagnostic::new(
                format!("this public key has the slot {} of {} already", quoted(&twin.label), escape(path)),
                "there is nothing to add; `cryptfs key list --verify` shows the public keys",
            ));
        }
        header.with_slot(native, index, &label, &slot).map_err(|cap| header_full(path, cap))
    })
}

/// Takes a slot away, unless it is the last.
pub fn remove_slot(key: &WriteKey, slot: &SlotInfo) -> Result<SlotChange> {
    let native = key.native()?;
    change(key, |path, header, members| {
        header
            .without_slot(native, index_of(path, slot, members)?)
            .ok_or_else(|| last_slot(path, &slot.label))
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
) -> Result<(ReadKey, SlotChange)> {
    let edit = HeaderEdit::begin(location)?;
    let (opened, is_done) = match open_slot(&edit.header, old) {
        Err(error) if matches!(error.cause, Some(Cause::WrongPassphrase)) => {
            (open_slot(&edit.header, new)?, true)
        }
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
    make: impl FnOnce(&Path, &Header, &[SlotInfo]) -> Result<Header>,
) -> Result<SlotChange> {
    let (edit, key) = (HeaderEdit::begin(key.location())?, key.native()?);
    let header = edit.header.written_with(key)?;
    let changed = make(edit.header.path(), header, &header.slot_infos(Some(key)))?;
    finish(&edit, &changed, key)
}

fn finish(edit: &HeaderEdit<'_>, changed: &Header, key: &VolumeKey) -> Result<SlotChange> {
    edit.replace(changed, key, WriteOrder::SpareFirst)?;
    let (before, after) = (edit.header.unverified.slot_infos(Some(key)), changed.slot_infos(Some(key)));
    let (mut added, mut removed) = (after.clone(), before.clone());
    added.retain(|slot| !before.contains(slot));
    removed.retain(|slot| !after.contains(slot));
    Ok(SlotChange { added, removed })
}

fn index_of(path: &Path, slot: &SlotInfo, members: &[SlotInfo]) -> Result<SlotIndex> {
    let index = members.iter().position(|member| member == slot);
    index.map(SlotIndex).ok_or_else(|| slot_changed(path, &slot.label))
}

/// The first of `stem`, `stem-2`, `stem-3` and so on that is free. A long stem is cut to make room for the number.
fn free_label(stem: &str, is_free: impl Fn(&SlotLabel) -> bool) -> SlotLabel {
    let label = |number| {
        let suffix = if number == 1 { String::new() } else { format!("-{number}") };
        SlotLabel::new(
            &[&stem[..stem.floor_char_boundary(SlotLabel::MAX_LEN - suffix.len())], &suffix].concat(),
        )
    };
    (1..).filter_map(label).find(is_free).expect("there is no end of them")
}

/// The header at `path` has a slot with this label already.
pub fn label_taken(path: &Path, label: &SlotLabel) -> Diagnostic {
    Diagnostic::new(
        format!("{} has a slot {} already", escape(path), quoted(label)),
        "choose another --label, or replace that slot with `cryptfs key change`",
    )
}

/// No other slot would be left in the header at `path`.
pub fn last_slot(path: &Path, label: &SlotLabel) -> Diagnostic {
    Diagnostic::new(
        format!("{} is the last slot that opens {}", quoted(label), escape(path)),
        "add another first with `cryptfs key add`, or replace it with `cryptfs key change`",
    )
}

/// Another slot would take the header at `path` past `cap`.
pub fn header_full(path: &Path, cap: HeaderCap) -> Diagnostic {
    let path = escape(path);
    let message = match cap {
        HeaderCap::Slots => format!("{path} would have more than {MAX_SLOTS} slots and shares"),
        _ => format!("{path} would exceed the limit on {cap}"),
    };
    Diagnostic::new(message, "make room with `cryptfs key remove`")
}

/// The slot was added, changed or removed while the command ran.
pub(super) fn slot_changed(path: &Path, label: &SlotLabel) -> Diagnostic {
    Diagnostic::new(
        format!("another program has changed the slot {} of {}", quoted(label), escape(path)),
        "look at `cryptfs key list`, then run the command again",
    )
}
