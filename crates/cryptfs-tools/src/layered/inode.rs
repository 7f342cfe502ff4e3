//! What takes the descriptor of an inode under a layer: its xattrs, and its pages in the kernel's cache.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};

use cryptfs_format::{attribute, gocryptfs};
use cryptfs_layers::AnyLayer;
use lowerfs::remote;
use lowerfs::xattr::{self, XattrFlags, passes_through};
use wrapfs::Layer;

use super::file::LayeredFile;

impl LayeredFile {
    /// Drops the layer's state and the page cache of a synced file, so that the next reads come from the storage.
    pub(crate) fn drop_caches(&mut self) {
        self.state = Default::default();
        remote::drop_pages(self.as_fd());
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
