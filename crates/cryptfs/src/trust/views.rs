//! Where this user last mounted each volume.

use std::path::{Path, PathBuf};

use cryptfs_volume::{HeaderPair, Location, gocryptfs};

use super::observed::record_name;
use super::records::LastView;
use super::{Fingerprint, TrustStore};
use crate::os::mounts;

impl TrustStore {
    /// The separate view that this user last gave the volume, here or at a place that it has left. A copy inherits none:
    /// work on a backup would pass for work on the original.
    pub fn last_view(&self, location: &Location) -> Option<PathBuf> {
        let mut views = self.read(location.dir()).views;
        let is_separate = |last: &LastView| last.view != last.dir;
        let last = views.remove(&record_name(location)).or_else(|| {
            let id = Some(id_of(location)?);
            views
                .into_values()
                .find(|last| last.volume == id && is_separate(last) && has_left(location, last))
        });
        last.filter(is_separate).map(|last| last.view.into())
    }

    /// `view` is resolved.
    pub fn note_view(&self, location: &Location, view: &Path) {
        let last = LastView { dir: location.dir().into(), volume: id_of(location), view: view.into() };
        self.edit(location.dir(), |records| _ = records.views.insert(record_name(location), last.clone()));
    }

    /// For a new volume, which has no history.
    pub fn forget_view(&self, location: &Location) {
        self.edit(location.dir(), |records| _ = records.views.remove(&record_name(location)));
    }
}

/// Whether the volume of `last` is no longer in the folder that it was mounted from.
pub(super) fn has_left(location: &Location, last: &LastView) -> bool {
    let earlier = location.with_dir(&last.dir);
    id_of(&earlier) != last.volume && !mounts::is_covered(earlier.dir()).unwrap_or(true)
}

/// The ID in a native header, or the IV of a gocryptfs volume's top folder.
pub(super) fn id_of(location: &Location) -> Option<Fingerprint> {
    let native = HeaderPair::read(location).lineage().map(|it| it.volume_id);
    native.or_else(|| gocryptfs::root_iv(location)).map(Fingerprint)
}
