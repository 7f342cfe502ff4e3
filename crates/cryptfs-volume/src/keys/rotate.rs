//! Giving a header a new master key.

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, MAX_RETIRED, SlotInfo};

use super::recipient;
use super::slots::{HeaderEdit, slot_changed};
use crate::diagnostic::Result;
use crate::header::WriteOrder;
use crate::{PluginUi, ReadKey, VolumeHeader, WriteKey};

/// A change of the master key in a header.
pub struct Rotation<'a, Ui> {
    /// The slots that the user agrees to give the new key. Any other in the header is refused: whoever is to
    /// be shut out can write one with the old key.
    pub members: &'a [SlotInfo],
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
        let header = present.written_with(old)?;
        if let Some(other) = header.slot_infos(Some(old)).into_iter().find(|it| !self.members.contains(it)) {
            return Err(slot_changed(present.path(), &other.label));
        }
        let wrap = |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, &self.ui);
        let rotated = header.rotated(old, new, &wrap);
        let rotated =
            rotated.map_err(|(label, error)| recipient::cannot_wrap(present.path(), Some(&label), &error))?;
        Ok((rotated, header.retired_keys(old).len() >= MAX_RETIRED))
    }
}
