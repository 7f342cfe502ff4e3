//! `cryptfs key list`.

use cryptfs_volume::keys::{Lineage, SlotInfo};
use cryptfs_volume::{Location, VerifiedHeader};

use super::{open_native, verified_header};
use crate::context::Context;
use crate::diagnostic::Result;
use crate::open::{self, VolumeSpec};
use crate::trust::Fingerprint;

/// The slots of a volume.
pub struct SlotList {
    pub location: Location,
    pub lineage: Lineage,
    pub members: Vec<SlotInfo>,
    /// The master key's fingerprint. It is there if the volume was unlocked, and then the list is authenticated.
    pub fingerprint: Option<Fingerprint>,
}

/// Needs no secret, unless it is to `verify` the list or one is named.
pub fn list(context: &Context, spec: &VolumeSpec, verify: bool) -> Result<SlotList> {
    let unlocker = open_native(context, spec)?;
    let wants_key = verify || spec.secrets.names_any() || !spec.accept_key.is_empty();
    if let Some(header) = unlocker.volume.header().filter(|_| !wants_key) {
        open::warn_of_spare(header.spare_in_use());
        let (lineage, members) = (header.lineage(), header.claimed_members());
        return Ok(SlotList { location: unlocker.location().clone(), lineage, members, fingerprint: None });
    }
    let key = unlocker.unlock()?;
    let VerifiedHeader { lineage, members } = verified_header(&key)?;
    let fingerprint = Some(Fingerprint::of(key.native()?));
    Ok(SlotList { location: key.location().clone(), lineage, members, fingerprint })
}
