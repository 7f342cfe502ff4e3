//! An open folder under a layer, which maps between the clear and the stored names in it.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::sync::Arc;

use cryptfs_layers::{AnyLayer, NameResolver, Resolved};
use lowerfs::ffi::OsStrExt;
use lowerfs::{Dir, FileType, MAX_NAME_LEN, StoredName, Widening, is_valid_name};
use rustix::fs::OFlags;
use rustix::io::Errno;
use wrapfs::Layer;

use super::file::LayeredFile;

/// What the layer has learned of a folder. It holds no descriptor.
pub(crate) type LayerDirState = Arc<<AnyLayer as Layer>::Folder>;

/// Clones share the descriptor and the layer's state.
#[derive(Clone)]
pub(crate) struct LayeredDir {
    pub(crate) layer: Arc<AnyLayer>,
    pub(crate) lower: Dir,
    pub(crate) state: LayerDirState,
}

impl LayeredDir {
    /// Another folder under the same layer.
    pub(crate) fn with(&self, lower: Dir, state: LayerDirState) -> Self {
        Self { layer: Arc::clone(&self.layer), lower, state }
    }

    /// The folder's own inode, for its metadata.
    pub(crate) fn as_file(&self) -> LayeredFile {
        LayeredFile::new(&self.layer, self.lower.as_file())
    }

    /// Whether it is the top of its tree, as the layer understands that.
    pub(crate) fn is_root(&self) -> bool {
        self.lower.name().is_none()
    }

    /// What the layer takes `stored` for. Unless the tree is read-only, this fails if the layer has made a name up for
    /// a side file that cannot be read, since a move would lose the true name for good. A hidden entry does not move.
    pub(crate) fn resolve(&self, stored: &StoredName) -> Result<Resolved> {
        match self.layer.resolve(&self.state, &self.lower, stored)? {
            Resolved::Nameless(_) if self.lower.widening() == Widening::Always => {
                self.layer.resolve_strictly(&self.state, &self.lower, stored)
            }
            resolved => Ok(resolved),
        }
    }

    /// The name that a view shows the entry under.
    pub(crate) fn clear_name(&self, stored: &StoredName) -> Result<Option<OsString>> {
        Ok(self.layer.resolve(&self.state, &self.lower, stored)?.shown().filter(|name| is_usable(name)))
    }

    pub(crate) fn stored_name(&self, clear: &OsStr) -> Result<StoredName> {
        if !is_usable(clear) {
            return Err(if clear.len() > MAX_NAME_LEN { Errno::NAMETOOLONG } else { Errno::INVAL }.into());
        }
        self.layer.stored_name(&self.state, &self.lower, clear)
    }

    pub(crate) fn is_litter(&self, stored: &StoredName) -> Result<bool> {
        self.layer.is_litter(&self.state, &self.lower, stored)
    }

    pub(crate) fn open_dir(&self, stored: &StoredName) -> Result<Self> {
        Ok(self.with(self.lower.open_dir(stored)?, LayerDirState::default()))
    }

    /// Opens an entry that has been seen to be of this kind: a regular file for reading, and others with `O_PATH`.
    pub(crate) fn open(&self, stored: &StoredName, kind: FileType) -> Result<LayeredFile> {
        let lower = match kind {
            FileType::RegularFile => self.lower.open_file(stored, OFlags::RDONLY)?,
            _ => self.lower.open_path(stored)?,
        };
        Ok(LayeredFile::new(&self.layer, lower))
    }

    /// Opens an entry of any kind with `O_PATH`, which takes no permission on it.
    pub(crate) fn open_path(&self, stored: &StoredName) -> Result<LayeredFile> {
        Ok(LayeredFile::new(&self.layer, self.lower.open_path(stored)?))
    }
}

/// Whether the kernel takes `name` as one component, so that it cannot lead out of a folder.
pub(super) fn is_usable(name: &OsStr) -> bool {
    name.len() <= MAX_NAME_LEN && is_valid_name(name.as_bytes())
}
