//! An open inode under a layer, with its clear contents, link target and xattrs.

use std::io::{Error, ErrorKind, Result};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use cryptfs_format::{attribute, gocryptfs};
use cryptfs_layers::AnyLayer;
use lowerfs::xattr::{self, XattrFlags, passes_through};
use lowerfs::{File, errno, inode, remote};
use wrapfs::internal::read_fully;
use wrapfs::{Layer, LowerFile, Region};

/// Only a file that has just been created may be written, and it must have no synced bytes yet: a power cut may tear
/// any page that is written twice.
pub(crate) struct LayeredFile {
    pub(crate) layer: Arc<AnyLayer>,
    pub(crate) lower: File,
    state: <AnyLayer as Layer>::File,
}

/// Whether a layer has refused what is stored, or the storage has lost it.
pub(crate) fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::InvalidData || errno::is_lost(error)
}

impl LayeredFile {
    pub(super) fn new(layer: &Arc<AnyLayer>, lower: File) -> Self {
        Self { layer: Arc::clone(layer), lower: lower.without_settling(), state: Default::default() }
    }

    /// The same inode as it is stored.
    pub(crate) fn without_layer(self) -> Self {
        Self::new(&AnyLayer::Clear.into(), self.lower)
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        !matches!(*self.layer, AnyLayer::Clear)
    }

    /// Fills `buffer`, or as much of it as the file holds.
    pub(crate) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        read_fully(&*self.layer, &self.state, &self.lower, buffer, offset)
    }

    /// Whether the first page of a regular file authenticates.
    pub(super) fn opens_first_page(&self) -> Result<bool> {
        let mut start = [0; 64];
        self.lower.read_at(&mut start, 0)?;
        // A page of zeros opens with any key.
        if start[gocryptfs::block::HEADER_LEN..].iter().all(|&byte| byte == 0) {
            return Ok(false);
        }
        match self.read(&mut [0], 0) {
            Err(error) if error.kind() == ErrorKind::InvalidData => Ok(false),
            len => Ok(len? == 1),
        }
    }

    pub(crate) fn write(&self, data: &[u8], offset: u64) -> Result<()> {
        self.layer.write(&self.state, &self.lower, data, offset)
    }

    pub(crate) fn set_size(&self, size: u64) -> Result<()> {
        self.layer.set_size(&self.state, &self.lower, size)
    }

    pub(crate) fn find_region(&self, region: Region, offset: u64) -> Result<Option<u64>> {
        self.layer.find_region(&self.state, &self.lower, region, offset)
    }

    pub(crate) fn check_ending(&self, size: u64) -> Result<()> {
        self.layer.check_ending(&self.state, &self.lower, size)
    }

    /// Drops the layer's state and the page cache of a synced file, so that the next reads come from the storage.
    pub(crate) fn drop_caches(&mut self) {
        self.state = Default::default();
        remote::drop_pages(self.as_fd());
    }

    pub(crate) fn link_target(&self) -> Result<Vec<u8>> {
        self.layer.clear_target(&inode::read_link(self)?)
    }

    /// The clear name and value of a stored xattr, or `None` if the layer hides it.
    pub(crate) fn xattr(&self, stored: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let value = xattr::get(self, stored, self.lower.widening())?;
        if passes_through(stored) {
            return Ok(Some((stored.to_vec(), value)));
        }
        let Some(name) = self.layer.clear_attribute_name(stored, &|| Ok(value.clone()))? else {
            return Ok(None);
        };
        self.layer.clear_attribute_value(&name, &value).map(|value| Some((name, value)))
    }

    /// Whether an xattr's stored name has the shape that this layer gives to encrypted ones.
    pub(crate) fn looks_like_encrypted_xattr(&self, stored: &[u8]) -> bool {
        match *self.layer {
            AnyLayer::Native(_) => stored.strip_prefix(b"user.").is_some_and(attribute::looks_stored),
            AnyLayer::Gocryptfs(_) => stored.starts_with(gocryptfs::attribute::STORED_PREFIX.as_bytes()),
            AnyLayer::Clear => false,
        }
    }

    /// Sets an xattr by its clear name.
    pub(crate) fn set_xattr(&self, name: &[u8], value: &[u8]) -> Result<()> {
        let set =
            |name, value| Ok(xattr::set(self, name, value, XattrFlags::empty(), self.lower.widening())?);
        if passes_through(name) {
            return set(name, value);
        }
        let (name, value) =
            (self.layer.stored_attribute_name(name)?, self.layer.stored_attribute_value(name, value)?);
        set(&name, &value)
    }
}

impl AsFd for LayeredFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lower.as_fd()
    }
}
