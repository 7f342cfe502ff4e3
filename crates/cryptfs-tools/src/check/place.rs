//! Where an entry lies, at any depth.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Paths;
use crate::disk;

/// An entry's two names, and its folder. The root has no folder, and both its names are `.`.
pub(crate) struct Place {
    pub(crate) parent: Option<Arc<Place>>,
    pub(crate) stored: Vec<u8>,
    pub(crate) clear: Vec<u8>,
}

impl Place {
    pub(crate) fn root() -> Arc<Self> {
        Arc::new(Self { parent: None, stored: b".".into(), clear: b".".into() })
    }

    pub(crate) fn child(self: &Arc<Self>, stored: Vec<u8>, clear: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { parent: Some(self.clone()), stored, clear })
    }

    pub(crate) fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    pub(crate) fn paths(&self) -> Paths {
        let way = self.way();
        let path = |name: fn(&Self) -> &[u8]| -> PathBuf {
            way.iter().map(|place| OsStr::from_bytes(name(place))).collect()
        };
        Paths { clear: Some(path(|place| &place.clear)), stored: path(|place| &place.stored) }
    }

    /// Opens this folder one name at a time, since its path may be too long for the kernel.
    pub(crate) fn open(&self, root: &File) -> Result<File> {
        self.way().iter().try_fold(root.try_clone()?, |dir, place| disk::open_folder(&dir, &place.stored))
    }

    /// The places from the top down to this one. The root appears only in its own way.
    fn way(&self) -> Vec<&Self> {
        let above = |place: &&Self| -> bool { !place.is_root() };
        let mut way: Vec<_> =
            std::iter::successors(Some(self), |place| place.parent.as_deref().filter(above)).collect();
        way.reverse();
        way
    }
}

impl Drop for Place {
    /// The derived drop would recurse once for each level.
    fn drop(&mut self) {
        let mut next = self.parent.take();
        while let Some(mut place) = next.and_then(Arc::into_inner) {
            next = place.parent.take();
        }
    }
}
