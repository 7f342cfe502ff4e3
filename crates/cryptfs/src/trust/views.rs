//! Where this user last had each volume shown.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cryptfs_volume::keys::Lineage;
use cryptfs_volume::{Location, Volume};
use serde::{Deserialize, Serialize};

use super::store::Store;
use super::{Fingerprint, name_of};

/// By the path of the header.
pub(super) type Views = BTreeMap<String, LastView>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LastView {
    /// The ID of a native volume, by which it is known after a move or a restore.
    volume: Option<Fingerprint>,
    /// `None` if it covered the volume's folder.
    view: Option<OsString>,
}

/// The separate view that this user last gave the volume at this place or, if it is new here, at another.
pub fn last_view(location: &Location) -> Option<PathBuf> {
    let mut views = Store::beside(&location.dir).read().views;
    let last = views.remove(&name_of(location)).or_else(|| {
        let id = Fingerprint(Volume::open(location).ok()?.lineage().volume_id);
        views.into_values().find(|last| last.volume == Some(id) && last.view.is_some())
    });
    last?.view.map(Into::into)
}

/// `view` is resolved.
pub fn note_view(location: &Location, lineage: Option<Lineage>, view: &Path) {
    let volume = lineage.map(|lineage| Fingerprint(lineage.volume_id));
    let last = LastView { volume, view: (view != location.dir).then(|| view.into()) };
    Store::beside(&location.dir).update(|records| _ = records.views.insert(name_of(location), last.clone()));
}

/// For a new volume, which has no history.
pub fn forget_view(location: &Location) {
    Store::beside(&location.dir).update(|records| _ = records.views.remove(&name_of(location)));
}
