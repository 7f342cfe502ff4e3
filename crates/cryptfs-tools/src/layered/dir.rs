//! An open folder under a layer, which maps between the clear and the stored names in it.

use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cryptfs_layers::{AnyLayer, NameResolver, Resolved};
use lowerfs::{Dir, FileType, MAX_NAME_LEN, Status, StoredName, Widening, is_one_inode, is_valid_name};
use rustix::fs::OFlags;
use rustix::io::Errno;
use wrapfs::{Durability, Layer};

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

    /// Writes the side file that an entry needs. With `Unsynced`, the caller must sync before the entry appears.
    pub(crate) fn before_create(
        &self,
        clear: &OsStr,
        stored: &StoredName,
        durability: Durability,
    ) -> Result<()> {
        self.layer.before_create(&self.state, &self.lower.with_durability(durability), clear, stored)
    }

    /// Removes the side file of an entry that has gone.
    pub(crate) fn after_remove(&self, stored: &StoredName) -> Result<()> {
        self.layer.after_remove(&self.state, &self.lower, stored).map(drop)
    }

    /// Removes the subfolder `dir` with its litter, unless it holds anything else, and says whether it has. Side files may
    /// go only once the entries that needed them are durably gone, which `needs_sync` sees to.
    pub(crate) fn remove_dir(&self, stored: &StoredName, dir: &Self, needs_sync: bool) -> Result<bool> {
        let mut has_litter = false;
        for name in dir.lower.names()? {
            if !dir.is_litter(&name?)? {
                return Ok(false);
            }
            has_litter = true;
        }
        if has_litter {
            if needs_sync {
                dir.lower.sync()?;
            }
            for name in dir.lower.names()? {
                let name = name?;
                if dir.is_litter(&name)? {
                    dir.lower.remove(&name)?;
                }
            }
        }
        match self.lower.remove_dir(stored) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// Writes the side files that a new folder needs.
    pub(crate) fn furnish(&self, durability: Durability) -> Result<()> {
        self.layer.furnish_folder(&self.state, &self.lower.with_durability(durability))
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

    /// Creates and opens an entry of the kind of `like`, which only its owner can use. A symbolic link gets `target`.
    pub(crate) fn create(&self, stored: &StoredName, like: &Status, target: &[u8]) -> Result<LayeredFile> {
        match like.kind {
            FileType::RegularFile => {
                return Ok(LayeredFile::new(&self.layer, self.lower.create_file(stored, 0o600)?));
            }
            FileType::Symlink => self.lower.create_symlink(stored, &self.layer.stored_target(target)?)?,
            kind => self.lower.create_special(stored, kind, 0o600, like.special_device)?,
        }
        // Another user of the folder may have swapped the entry for a file that must not get a new owner.
        let file = self.open(stored, like.kind)?;
        let found = Status::of(&file)?;
        if found.kind == like.kind && found.links == 1 { Ok(file) } else { Err(Errno::EXIST.into()) }
    }

    /// Whether `stored` is a name of `file`'s inode, as far as the kernel can say.
    ///
    /// It uses `O_PATH`, since SMB refuses to open one hard link while another is open.
    pub(crate) fn is_name_of(&self, stored: &StoredName, file: &LayeredFile) -> Result<bool> {
        let named = self.lower.open_path(stored)?;
        Ok(Status::of(&named)?.identity == Status::of(file)?.identity
            && is_one_inode(named.as_fd(), file.as_fd()) == Some(true))
    }
}

/// Whether the kernel takes `name` as one component, so that it cannot lead out of a folder.
pub(super) fn is_usable(name: &OsStr) -> bool {
    name.len() <= MAX_NAME_LEN && is_valid_name(name.as_bytes())
}
