//! An open entry: its contents and its metadata.

use std::io::Result;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use lowerfs::errno::NO_ATTRIBUTE;
use lowerfs::xattr::{self, XattrFlags, passes_through};
use lowerfs::{File, Status, Widening, inode, locks, remote, storage};
use rustix::fs::Timestamps;
use rustix::io::Errno;
use wrapfs::internal::read_fully;
use wrapfs::{Layer, LowerFile, Region, Settle};

/// A stored entry under a layer. Only a file that [`Folder::make`](super::Folder::make) has made can be
/// written, and it must have no synced bytes yet: a power cut may tear any page that is written twice.
pub struct Entry<L: Layer> {
    layer: Arc<L>,
    below: Unsettled,
    state: L::File,
}

impl<L: Layer> Entry<L> {
    pub(super) fn new(layer: Arc<L>, file: File) -> Self {
        Self { layer, below: Unsettled(file), state: L::File::default() }
    }

    /// The layer that it is read through.
    pub fn layer(&self) -> &Arc<L> {
        &self.layer
    }

    /// Lends out what a call of the layer on this file takes.
    pub fn with_layer<T>(&self, call: impl FnOnce(&L, &L::File, &dyn LowerFile) -> T) -> T {
        call(&self.layer, &self.state, &self.below)
    }

    /// Its status, with the stored size.
    pub fn status(&self) -> Result<Status> {
        Ok(Status::of(self.as_fd())?)
    }

    /// The same, not from the kernel's cache. SMB needs that for the true count of links.
    pub fn fresh_status(&self) -> Result<Status> {
        Ok(Status::fresh(self.as_fd())?)
    }

    /// Fills `buffer`, or as much of it as the file holds.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        read_fully(&*self.layer, &self.state, &self.below, buffer, offset)
    }

    /// As [`Layer::write`].
    pub fn write(&self, data: &[u8], offset: u64) -> Result<()> {
        self.layer.write(&self.state, &self.below, data, offset)
    }

    /// As [`Layer::set_size`].
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.layer.set_size(&self.state, &self.below, size)
    }

    /// As [`Layer::find_region`].
    pub fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        self.layer.find_region(&self.state, &self.below, region, offset)
    }

    /// As `fsync`, for a regular file.
    pub fn sync(&self) -> Result<()> {
        self.below.sync(false)
    }

    /// Drops what the layer and the kernel remember of a synced file, so that reads come from the storage.
    pub fn forget(&mut self) {
        self.state = L::File::default();
        remote::drop_pages(self.as_fd());
    }

    /// Whether a program has this regular file open or mapped for writing, as far as the kernel tells.
    pub fn has_writers(&self) -> bool {
        // A network file system gives the same answer whenever its server has granted nothing.
        locks::try_read_lease(self.as_fd()) == Err(Errno::AGAIN)
            && storage::is_remote(self.as_fd()) != Ok(true)
    }

    /// A link's clear target.
    pub fn target(&self) -> Result<Vec<u8>> {
        self.layer.clear_target(&inode::read_link(self)?)
    }

    /// The stored names of its attributes.
    pub fn stored_attribute_names(&self) -> Result<Vec<Vec<u8>>> {
        Ok(xattr::names(self)?)
    }

    /// The clear name and value of a stored attribute, or `None` if the layer hides it.
    pub fn attribute(&self, stored: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let value = xattr::get(self, stored, self.file().widening())?;
        if passes_through(stored) {
            return Ok(Some((stored.to_vec(), value)));
        }
        let Some(name) = self.layer.clear_attribute_name(stored, &|| Ok(value.clone()))? else {
            return Ok(None);
        };
        self.layer.clear_attribute_value(&name, &value).map(|value| Some((name, value)))
    }

    /// Sets an attribute by its clear name, and gives the stored one.
    pub fn set_attribute(&self, name: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        if passes_through(name) {
            xattr::set(self, name, value, XattrFlags::empty(), self.file().widening())?;
            return Ok(name.to_vec());
        }
        let (stored, value) =
            (self.layer.stored_attribute_name(name)?, self.layer.stored_attribute_value(name, value)?);
        xattr::set(self, &stored, &value, XattrFlags::empty(), self.file().widening())?;
        Ok(stored)
    }

    /// Removes an attribute by its stored name, if it is there.
    pub fn remove_attribute(&self, stored: &[u8]) -> Result<()> {
        match xattr::remove(self, stored, self.file().widening()) {
            Err(NO_ATTRIBUTE | Errno::NOTSUP) => Ok(()),
            // Only the owner may remove an ACL, and the kernel checks that before it looks for one.
            Err(Errno::PERM) if xattr::get(self, stored, Widening::Never) == Err(NO_ATTRIBUTE) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Sets the owner, the group or both.
    pub fn set_owner(&self, user: Option<u32>, group: Option<u32>) -> Result<()> {
        Ok(inode::set_owner(self, user, group)?)
    }

    /// Sets the mode of anything but a link.
    pub fn set_mode(&self, mode: u32) -> Result<()> {
        Ok(inode::set_mode(self.as_fd(), mode)?)
    }

    /// Sets both times.
    pub fn set_times(&self, times: &Timestamps) -> Result<()> {
        Ok(inode::set_times(self, Some(times.last_access), Some(times.last_modification))?)
    }

    pub(super) fn file(&self) -> &File {
        &self.below.0
    }
}

impl<L: Layer> AsFd for Entry<L> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.below.0.as_fd()
    }
}

/// A file that never waits for the disk before it is written.
struct Unsettled(File);

impl LowerFile for Unsettled {
    fn size(&self) -> Result<u64> {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.0.read_at(buffer, offset)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        self.0.write_at(data, offset)
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.0.set_size(size)
    }

    fn reserve(&self, range: Range<u64>) -> Result<()> {
        self.0.reserve(range)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.0.punch_hole(range)
    }

    fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        self.0.find_region(region, offset)
    }

    fn settle(&self, _: Range<u64>, _: Settle) -> Result<()> {
        Ok(())
    }

    fn sync(&self, data_only: bool) -> Result<()> {
        self.0.sync(data_only)
    }
}
