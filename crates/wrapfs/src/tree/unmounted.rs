//! What those who drive a tree without the kernel need.

use std::ffi::OsString;
use std::io::Result;
use std::path::Path;

use lowerfs::{Dir, Widening};

use super::{DirStream, Invalidation, ListingDetail, NodeId, Tree, TreeOptions};
use crate::Layer;

impl<L: Layer> Tree<L> {
    pub(crate) fn unmounted(
        layer: L,
        lower: &Path,
        shared: bool,
        invalidate: impl Fn(Invalidation) + Send + Sync + 'static,
    ) -> Result<Self> {
        // With so few cached descriptors, directories must be found again by name all the time.
        let options = TreeOptions { shared, noatime: false, max_cached_dirs: 2, holds_images: false };
        Self::new(Some(layer), Dir::open(lower, Widening::Never)?.open_for_reading()?, options, invalidate)
    }

    /// A directory's clear names.
    pub(crate) fn names(&self, dir: NodeId) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        self.list(dir, &mut DirStream::default(), 0, ListingDetail::Attributes, &mut |listed| {
            if let Some(attrs) = listed.attrs {
                names.push(listed.name.to_owned());
                self.forget(attrs.id, 1);
            }
            true
        })?;
        Ok(names)
    }
}

#[cfg(feature = "testkit")]
mod model_test {
    use std::collections::HashSet;
    use std::io::Result;

    use crate::tree::dir_ref::DirRef;
    use crate::tree::{NodeId, Tree};
    use crate::{Layer, LowerFolder, StoredName};

    impl<L: Layer> Tree<L> {
        pub(crate) fn node_count(&self) -> usize {
            self.sb.inodes.count()
        }

        pub(crate) fn stored_names(&self, dir: NodeId) -> Result<HashSet<StoredName>> {
            let mut names = HashSet::new();
            DirRef::open(&self.sb, self.sb.inodes.live(dir)?)?.for_each(&mut |name| {
                names.insert(name.clone());
                Ok(())
            })?;
            Ok(names)
        }

        /// Tells the layer of a change from outside as the watch does, for an entry that has no node.
        pub(crate) fn stored_entry_changed(&self, dir: NodeId, stored: &StoredName) -> Result<()> {
            let dir = DirRef::open(&self.sb, self.sb.inodes.live(dir)?)?;
            dir.changed_outside(stored).map(|names| dir.invalidate_dentries(names))
        }
    }
}
