//! Giving a header a new master key.

use std::sync::Arc;

use cryptfs_format::VolumeKey;

use super::{Dialogue, MAX_RETIRED, Member, Refusal, recipient};
use crate::edit::{Editing, Order};
use crate::{Error, Location};

/// The terms of [`rotate_key`].
pub struct Rotation<'a> {
    /// The slots that the user agrees to give the new key. Any other in the header is refused: whoever is to
    /// be shut out can write one with the old key.
    pub members: &'a [Member],
    /// For plugins.
    pub dialogue: Arc<dyn Dialogue>,
    /// Does all but write, so it finds a missing plugin or a copy that cannot be replaced.
    pub dry_run: bool,
}

/// The header of the new key.
#[derive(Debug)]
pub struct Rotated {
    /// Its slots.
    pub members: Vec<Member>,
    /// Whether the oldest retired key had to make room for `old`.
    pub dropped_oldest: bool,
}

/// Makes the header that of `new`: the next generation, with every slot wrapped anew for its recipient, and
/// `old` among the retired keys.
///
/// The header is replaced before its spare, so that no reader falls back on a key that is newer than the
/// header's. After a crash or an error the same call finishes the change, and later it changes nothing.
pub fn rotate_key(
    location: &Location,
    old: &VolumeKey,
    new: &VolumeKey,
    rotation: &Rotation<'_>,
) -> Result<Rotated, Error> {
    let editing = Editing::begin(location)?;
    let volume = editing.volume();
    let (header, dropped_oldest) = match volume.header_of(new) {
        Ok(done) => (done.clone(), false),
        Err(_) => {
            let header = volume.header_of(old)?;
            if let Some(other) =
                header.members(Some(old)).into_iter().find(|it| !rotation.members.contains(it))
            {
                return Err(Refusal::SlotChanged(other.label).at(&volume.path()));
            }
            let wrap =
                |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, &rotation.dialogue);
            let rotated = header.rotated(old, new, &wrap);
            let rotated =
                rotated.map_err(|(label, error)| Refusal::Wrap(Some(label), error).at(&volume.path()))?;
            (rotated, header.retired_keys(old).len() >= MAX_RETIRED)
        }
    };
    editing.check_replaceable(&header, new)?;
    if !rotation.dry_run {
        editing.replace(&header, Order::HeaderFirst)?;
    }
    Ok(Rotated { members: header.members(Some(new)), dropped_oldest })
}
