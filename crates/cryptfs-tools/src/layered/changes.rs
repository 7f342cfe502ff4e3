//! Creates and removes entries under a layer.

use std::ffi::OsStr;
use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::path::PathBuf;

use cryptfs_format::name::FolderId;
use cryptfs_volume::{Location, WriteKey, diagnostic};
use lowerfs::{FileType, Status, StoredName, is_one_inode};
use rustix::io::Errno;
use wrapfs::{Durability, Layer};

use super::dir::LayeredDir;
use super::file::LayeredFile;
use super::tree::LayeredTree;

impl LayeredDir {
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

/// A folder that a copy may write to. It lies among clear files or in the volume of a [`WriteKey`], since there is
/// no other way to open one.
#[derive(Clone, derive_more::Deref)]
pub(crate) struct TargetDir {
    /// The path of its tree, for messages.
    pub(crate) tree_path: PathBuf,
    /// As [`LayeredTree::root_id`].
    pub(crate) root_id: Option<FolderId>,
    #[deref]
    dir: LayeredDir,
}

impl TargetDir {
    /// Opens the root of a tree. `key` is `None` for clear files.
    pub(crate) fn root(location: &Location, key: Option<&WriteKey>) -> diagnostic::Result<Self> {
        let tree = LayeredTree::open(location, key.map(|key| key.key()))?;
        Ok(Self { tree_path: tree.path, root_id: tree.root_id, dir: tree.root })
    }

    /// Opens the folder with this clear name, after creating it durably if it is missing.
    pub(crate) fn open_or_create_dir(&self, name: &OsStr, mode: u32) -> Result<Self> {
        let stored = self.stored_name(name)?;
        if self.lower.status_of(&stored)?.is_none() {
            self.before_create(name, &stored, Durability::Synced)?;
            self.lower.create_dir(&stored, mode)?;
        }
        let dir = self.open_dir(&stored)?;
        // An earlier run may have ended between the `mkdir` and the side files.
        if dir.lower.names()?.next().is_none() {
            dir.furnish(Durability::Synced)?;
        }
        self.lower.sync().map(|()| Self { dir, ..self.clone() })
    }
}
