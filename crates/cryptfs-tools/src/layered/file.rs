//! An open inode under a layer, with its clear contents and link target.

use std::io::{Error, ErrorKind, Result};
use std::sync::Arc;

use cryptfs_format::gocryptfs;
use cryptfs_layers::AnyLayer;
use lowerfs::{File, errno, inode};
use wrapfs::{Layer, LowerFile, Region, read_fully};

/// Only a file that has just been created may be written, and it must have no synced bytes yet: a power cut may tear
/// any page that is written twice.
pub(crate) struct LayeredFile {
    pub(crate) layer: Arc<AnyLayer>,
    pub(crate) lower: File,
    pub(super) state: <AnyLayer as Layer>::File,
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

    pub(crate) fn link_target(&self) -> Result<Vec<u8>> {
        self.layer.clear_target(&inode::read_link(&self.lower)?)
    }
}
