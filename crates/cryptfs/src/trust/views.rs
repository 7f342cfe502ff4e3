//! Where this user last had each volume shown.

use std::path::{Path, PathBuf};

use cryptfs_volume::{Location, Volume, gocryptfs};

use super::records::LastView;
use super::{Fingerprint, TrustStore, name_of};
use crate::os::mounts;

impl TrustStore {
    /// The separate view that this user last gave the volume, here or at a place that it has left. A copy inherits none:
    /// work on a backup would pass for work on the original.
    pub fn last_view(&self, location: &Location) -> Option<PathBuf> {
        let mut views = self.beside(&location.dir).read().views;
        let is_separate = |last: &LastView| last.view != last.dir;
        let last = views.remove(&name_of(location)).or_else(|| {
            let id = Some(id_of(location)?);
            let has_left = |last: &LastView| {
                let place = Location { dir: last.dir.clone().into(), ..location.clone() };
                id_of(&place) != id && !mounts::is_covered(&place.dir).unwrap_or(true)
            };
            views.into_values().find(|last| last.volume == id && is_separate(last) && has_left(last))
        });
        last.filter(is_separate).map(|last| last.view.into())
    }

    /// `view` is resolved.
    pub fn note_view(&self, location: &Location, view: &Path) {
        let last = LastView { dir: location.dir.clone().into(), volume: id_of(location), view: view.into() };
        self.beside(&location.dir)
            .update(|records| _ = records.views.insert(name_of(location), last.clone()));
    }

    /// For a new volume, which has no history.
    pub fn forget_view(&self, location: &Location) {
        self.beside(&location.dir).update(|records| _ = records.views.remove(&name_of(location)));
    }
}

/// The ID in a native header, or the IV of a gocryptfs volume's top folder.
fn id_of(location: &Location) -> Option<Fingerprint> {
    let native = Volume::open(location).ok().map(|volume| volume.lineage().volume_id);
    native.or_else(|| gocryptfs::root_iv(&location.dir)).map(Fingerprint)
}
