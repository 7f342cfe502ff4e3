//! A folder that a copy may write to.

use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::path::PathBuf;

use cryptfs_format::name::FolderId;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::{Location, WriteKey};
use lowerfs::Durability;

use super::dir::LayeredDir;
use super::tree::LayeredTree;

/// It lies among clear files or in the volume of a [`WriteKey`], since there is no other way to open one.
#[derive(Clone)]
pub(crate) struct TargetDir {
    /// The path of its tree, for messages.
    pub(crate) tree_path: PathBuf,
    /// As [`LayeredTree::root_id`].
    pub(crate) root_id: Option<FolderId>,
    dir: LayeredDir,
}

impl TargetDir {
    /// Opens the root of a tree. `key` is `None` for clear files.
    pub(crate) fn root(location: &Location, key: Option<&WriteKey>) -> Result<Self> {
        let tree = LayeredTree::open(location, key.map(|key| key.key()))?;
        Ok(Self { tree_path: tree.path, root_id: tree.root_id, dir: tree.root })
    }

    /// Opens the folder with this clear name, after creating it durably if it is missing.
    pub(crate) fn open_or_create_dir(&self, name: &OsStr, mode: u32) -> io::Result<Self> {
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

impl Deref for TargetDir {
    type Target = LayeredDir;

    fn deref(&self) -> &LayeredDir {
        &self.dir
    }
}
