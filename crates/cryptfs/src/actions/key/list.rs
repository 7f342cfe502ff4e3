//! `cryptfs key list`.

use cryptfs_volume::keys::{Lineage, Member};
use cryptfs_volume::{Location, Volume};

use super::{UnlockedVolume, with_volume};
use crate::context::Context;
use crate::diagnostic::Result;
use crate::open::{self, VolumeSpec};
use crate::trust::Fingerprint;

/// The slots of a volume.
pub struct SlotList {
    pub location: Location,
    pub lineage: Lineage,
    pub members: Vec<Member>,
    /// The master key's fingerprint. It is there if the volume was unlocked, and then the list is authenticated.
    pub fingerprint: Option<Fingerprint>,
}

/// Needs no secret, unless it is to `verify` the list or one is named.
pub fn list(context: &Context, spec: &VolumeSpec, verify: bool) -> Result<SlotList> {
    with_volume(context, spec, |opening| {
        let wants_key = verify || spec.secrets.names_any() || !spec.accept_key.is_empty();
        let unlocked = wants_key.then(|| UnlockedVolume::of(opening)).transpose()?;
        let volume = Volume::open(unlocked.as_ref().map_or(&opening.reached, |it| &it.reached))?;
        let (location, members, fingerprint) = match unlocked {
            Some(it) => (it.place, volume.members(&it.key)?, Some(Fingerprint::of(&it.key))),
            None => {
                open::warn_of_spare(volume.spare_in_use());
                (opening.location.clone(), volume.claimed_members(), None)
            }
        };
        Ok(SlotList { location, lineage: volume.lineage(), members, fingerprint })
    })
}
