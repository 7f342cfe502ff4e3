//! Drives a layer without a mount, for tests that need to choose each call.

use std::ffi::OsString;
use std::io::Result;
use std::ops::Range;
use std::path::Path;

use lowerfs::entry::RenameFlags;
use rustix::io::Errno;

use crate::Layer;
use crate::tree::{AccessMode, NodeId, Tree};

/// Makes the calls that a mount would make in the root of a lower folder, one request at a time.
pub struct Driver<L: Layer>(Tree<L>);

/// A file that is open for reading and writing.
pub struct DriverFile<'a, L: Layer> {
    tree: &'a Tree<L>,
    id: NodeId,
}

impl<L: Layer> Driver<L> {
    /// Starts on what is stored in `lower`. `shared` is as in [`MountOptions`](crate::MountOptions).
    pub fn new(layer: L, lower: &Path, shared: bool) -> Result<Self> {
        Tree::unmounted(layer, lower, shared, drop).map(Self)
    }

    /// The clear names.
    pub fn names(&self) -> Result<Vec<OsString>> {
        self.0.names(NodeId::ROOT)
    }

    /// Makes a new file.
    pub fn create(&self, name: &str) -> Result<DriverFile<'_, L>> {
        let id = self.0.create(NodeId::ROOT, name.as_ref(), 0o644, AccessMode::Write)?.id;
        Ok(DriverFile { tree: &self.0, id })
    }

    /// Opens a file that exists.
    pub fn open(&self, name: &str) -> Result<DriverFile<'_, L>> {
        let id = self.0.lookup(NodeId::ROOT, name.as_ref())?.ok_or(Errno::NOENT)?.id;
        self.0.open(id, AccessMode::Write, None).inspect_err(|_| self.0.forget(id, 1))?;
        Ok(DriverFile { tree: &self.0, id })
    }

    /// Renames, replacing what has the name `to`.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.rename((NodeId::ROOT, from.as_ref()), (NodeId::ROOT, to.as_ref()), RenameFlags::empty())
    }

    /// Deletes a file.
    pub fn unlink(&self, name: &str) -> Result<()> {
        self.0.unlink(NodeId::ROOT, name.as_ref())
    }

    /// Syncs the folder.
    pub fn sync(&self) -> Result<()> {
        self.0.sync_dir(NodeId::ROOT)
    }
}

impl<L: Layer> DriverFile<'_, L> {
    /// The clear size.
    pub fn size(&self) -> Result<u64> {
        Ok(self.tree.getattr(self.id)?.status.size)
    }

    /// The bytes of a range, as far as the file reaches.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let len = self.tree.read(self.id, &mut bytes, range.start)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// Writes all of `data`.
    pub fn write(&self, data: &[u8], offset: u64) -> Result<()> {
        self.tree.write(self.id, data, offset)
    }

    /// Cuts or lengthens the file.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.tree.set_size(self.id, size)
    }

    /// Turns a range into zeros.
    pub fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.tree.punch_hole(self.id, range)
    }

    /// As `fsync`.
    pub fn sync(&self) -> Result<()> {
        self.tree.sync(self.id, false)
    }
}

impl<L: Layer> Drop for DriverFile<'_, L> {
    fn drop(&mut self) {
        self.tree.close(self.id, AccessMode::Write);
        self.tree.forget(self.id, 1);
    }
}
