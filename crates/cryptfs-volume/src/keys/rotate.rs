//! Giving a header a new master key, and taking that back.

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, MAX_RETIRED, SlotIndex, SlotInfo, SlotLabel};

use super::recipient;
use super::slots::{HeaderEdit, last_slot, slot_changed};
use crate::diagnostic::Result;
use crate::header::{WriteOrder, publish};
use crate::{HeaderPair, PluginUi, ReadKey, VolumeHeader, WriteKey};

/// A change of the master key in a header.
pub struct Rotation<'a, Ui> {
    /// The slots that the user agrees to give the new key. Any other in the header is refused: whoever is to
    /// be shut out can write one with the old key.
    pub members: &'a [SlotInfo],
    /// The slots that go with the old key.
    pub removed: &'a [SlotInfo],
    /// For plugins.
    pub ui: Ui,
}

/// The header of the new key.
#[derive(Debug)]
pub struct RotationOutcome {
    /// Its slots.
    pub members: Vec<SlotInfo>,
    /// Whether the oldest retired key had to make room for the old one.
    pub dropped_oldest: bool,
}

impl<Ui: PluginUi> Rotation<'_, Ui> {
    /// Does all that [`write`](Self::write) does but write, and so finds a missing plugin or a copy that cannot be replaced.
    pub fn dry_run(&self, old: &ReadKey, new: &ReadKey) -> Result<()> {
        let (edit, new) = (HeaderEdit::begin(old.location())?, new.native()?);
        edit.writer.check_replaceable(&self.rotated(&edit.header, old.native()?, new)?.0, new)
    }

    /// Makes the header that of `new`: the next generation, with every slot wrapped anew for its recipient, and
    /// `old` among the retired keys.
    ///
    /// The header is replaced before its spare, so that no reader falls back on a key that is newer than the
    /// header's. After a crash or an error the same call finishes the change, and later it changes nothing.
    pub fn write(&self, old: &WriteKey, new: &WriteKey) -> Result<RotationOutcome> {
        let (edit, new) = (HeaderEdit::begin(old.location())?, new.native()?);
        let (header, dropped_oldest) = self.rotated(&edit.header, old.native()?, new)?;
        edit.replace(&header, new, WriteOrder::HeaderFirst)?;
        Ok(RotationOutcome { members: header.slot_infos(Some(new)), dropped_oldest })
    }

    /// The header of `new`, and whether it has lost the oldest retired key.
    fn rotated(&self, present: &VolumeHeader, old: &VolumeKey, new: &VolumeKey) -> Result<(Header, bool)> {
        if let Ok(done) = present.written_with(new) {
            return Ok((done.clone(), false));
        }
        let mut header = present.written_with(old)?.clone();
        for (index, slot) in header.slot_infos(Some(old)).iter().enumerate().rev() {
            if self.removed.contains(slot) {
                let without = header.without_slot(old, SlotIndex(index));
                header = without.ok_or_else(|| last_slot(present.path(), &slot.label))?;
            } else if !self.members.contains(slot) {
                return Err(slot_changed(present.path(), &slot.label));
            }
        }
        let wrap = |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, &self.ui);
        let rotated = header.rotated(old, new, &wrap);
        let rotated =
            rotated.map_err(|(label, error)| recipient::cannot_wrap(present.path(), Some(&label), &error))?;
        Ok((rotated, header.retired_keys(old).len() >= MAX_RETIRED))
    }
}

/// The header of the old key, ready to be put back in the place of the new key's.
pub struct RotationUndo(Header);

impl RotationUndo {
    /// `saved` is the text of the header from before the rotation. Without it, the present slots are wrapped for `old`.
    pub fn prepare(old: &ReadKey, new: &ReadKey, saved: Option<&[u8]>, ui: &impl PluginUi) -> Result<Self> {
        let (location, old, new) = (old.location(), old.native()?, new.native()?);
        let is_lost = HeaderPair::read(location).active()?.is_none();
        let saved = saved.and_then(|text| Header::parse(text).ok());
        if let Some(saved) = saved.as_ref().filter(|_| is_lost) {
            return Ok(Self(saved.clone()));
        }
        let edit = HeaderEdit::begin(location)?;
        if let Ok(done) = edit.header.written_with(old) {
            return Ok(Self(done.clone()));
        }
        let present = edit.header.written_with(new)?;
        edit.writer.check_replaceable(present, new)?;
        let wrap = |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, ui);
        let header = saved.map_or_else(|| present.unrotated(old, new, &wrap), Ok);
        header
            .map(Self)
            .map_err(|(label, error)| recipient::cannot_wrap(edit.header.path(), Some(&label), &error))
    }

    /// The labels of the slots that this header has and that of `new` lacks. If that is lost, they are all of its slots.
    pub fn returning(&self, old: &ReadKey, new: &ReadKey) -> Result<Vec<SlotLabel>> {
        let headers = HeaderPair::read(old.location());
        // An undo that has put the old header back already brings nobody further.
        let present = headers.verify(new.native()?).or(headers.verify(old.native()?));
        let is_present = |slot: &SlotInfo| present.iter().flat_map(|it| &it.members).any(|it| it == slot);
        let slots = self.0.slot_infos(Some(old.native()?));
        Ok(slots.into_iter().filter(|slot| !is_present(slot)).map(|slot| slot.label).collect())
    }

    /// The spare is replaced first, so a crash leaves what a crash of [`Rotation::write`] can, and either call may follow.
    pub fn write(&self, old: &WriteKey, new: &WriteKey) -> Result<()> {
        let (location, new) = (old.location(), new.native()?);
        if HeaderPair::read(location).active()?.is_none() {
            return publish(location, &self.0);
        }
        let edit = HeaderEdit::begin(location)?;
        if edit.header.written_with(old.native()?).is_ok() {
            return Ok(());
        }
        edit.writer.check_replaceable(edit.header.written_with(new)?, new)?;
        edit.writer.replace(&self.0, edit.header.path(), WriteOrder::SpareFirst)
    }
}
