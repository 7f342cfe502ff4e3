//! What those who drive a tree without the kernel need.

use std::ffi::OsString;
use std::fs::File;
use std::io::Result;
use std::path::Path;

use super::{Detail, Listing, NodeId, Notice, Settings, Tree};
use crate::Layer;

impl<L: Layer> Tree<L> {
    pub(crate) fn unmounted(
        layer: L,
        lower: &Path,
        shared: bool,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self> {
        // So few that folders must be found again by name all the time.
        let settings = Settings { shared, keep_atime: false, max_cached_folders: 2 };
        Self::new(Some(layer), File::open(lower)?.into(), settings, notify)
    }

    /// A folder's clear names.
    pub(crate) fn names(&self, folder: NodeId) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        self.list(folder, &mut Listing::default(), 0, Detail::Entries, &mut |listed| {
            if let Some(entry) = listed.entry {
                names.push(listed.name.to_owned());
                self.forget(entry.id, 1);
            }
            true
        })?;
        Ok(names)
    }
}

#[cfg(feature = "testkit")]
mod outside {
    use std::collections::HashSet;
    use std::io::Result;

    use crate::tree::{NodeId, Tree};
    use crate::{Layer, LowerFolder, StoredName};

    impl<L: Layer> Tree<L> {
        pub(crate) fn stored_names(&self, folder: NodeId) -> Result<HashSet<StoredName>> {
            let mut names = HashSet::new();
            self.folder(self.node(folder)?)?.for_each(&mut |name| {
                names.insert(name.clone());
                Ok(())
            })?;
            Ok(names)
        }

        /// As the watch would report it.
        pub(crate) fn stored_entry_changed(&self, folder: NodeId, stored: &StoredName) -> Result<()> {
            self.entry_changed(&self.folder(self.node(folder)?)?, stored, false)
        }
    }
}
