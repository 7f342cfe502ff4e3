//! Where this user last mounted each volume.

use std::path::{Path, PathBuf};

use cryptfs_volume::keys::Lineage;
use cryptfs_volume::{HeaderPair, Location, gocryptfs};

use super::observed::{in_dir, record_name};
use super::records::LastView;
use super::{Fingerprint, TrustStore};
use crate::os::mounts;

impl TrustStore {
    /// The separate view that this user last gave the volume, here or at a place that it has left. A copy inherits none:
    /// work on a backup would pass for work on the original.
    pub fn last_view(&self, location: &Location) -> Option<PathBuf> {
        let mut views = self.file_for(location.dir()).read().views;
        let is_separate = |last: &LastView| last.view != last.dir;
        let last = views.remove(&record_name(location)).or_else(|| {
            let id = Some(id_of(location)?);
            let has_left = |last: &LastView| {
                let earlier = in_dir(location, &last.dir);
                id_of(&earlier) != id && !mounts::is_covered(earlier.dir()).unwrap_or(true)
            };
            views.into_values().find(|last| last.volume == id && is_separate(last) && has_left(last))
        });
        last.filter(is_separate).map(|last| last.view.into())
    }

    /// `view` is resolved. `lineage` is that of the header, if the caller has read it.
    pub fn note_view(&self, location: &Location, view: &Path, lineage: Option<Lineage>) {
        let volume = lineage.map(|it| Fingerprint(it.volume_id)).or_else(|| id_of(location));
        let last = LastView { dir: location.dir().into(), volume, view: view.into() };
        self.file_for(location.dir())
            .update(|records| _ = records.views.insert(record_name(location), last.clone()));
    }

    /// For a new volume, which has no history.
    pub fn forget_view(&self, location: &Location) {
        self.file_for(location.dir()).update(|records| _ = records.views.remove(&record_name(location)));
    }
}

/// The ID in a native header, or the IV of a gocryptfs volume's top folder.
fn id_of(location: &Location) -> Option<Fingerprint> {
    let native = HeaderPair::read(location).lineage().map(|it| it.volume_id);
    native.or_else(|| gocryptfs::root_iv(location)).map(Fingerprint)
}
