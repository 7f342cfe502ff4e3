//! What makes a native volume a container: a marker in the root, and an image among its files.
//!
//! The marker needs no key, so a command can refuse before it asks for one. It is not authenticated. Without it the
//! volume is an ordinary one that shows its image, and with a forged one a mount finds no image, so neither loses a byte.

use std::ffi::OsStr;
use std::io;

use cryptfs_format::name::{FolderId, NameCipher};
use lowerfs::ffi::OsStrExt;
use lowerfs::{Dir, StoredName, known_name};
use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Result};
use crate::names::{is_stored_entry, temp_copy_name};
use crate::{Key, Location};

/// The clear name of the image, in the root.
pub const IMAGE_NAME: &str = "container.ext4";
/// The clear name of the folder beside it, for what Cryptfs keeps about the image.
pub const STATE_DIR: &str = ".cryptfs";

/// For whoever comes across the marker. No program reads this.
const MARKER_TEXT: &str = "This volume is a container: it holds one ext4 image, which `cryptfs mount` shows as a folder.\n\
                           Keep this file with the others.\n";

/// Whether the volume has the marker. One whose folder cannot be searched has not.
pub fn is_container(location: &Location) -> bool {
    let path = location.dir().join(location.container_name().as_os_str());
    location.resolve(&path).link_status().is_ok()
}

/// Durably writes the marker.
#[cfg(target_os = "linux")]
pub fn mark(location: &Location) -> Result<()> {
    use lowerfs::{LowerFile, Status, TempFile, inode};

    let root = location.root()?;
    let write = || {
        let (temp, folder) = (TempFile::create(&root, temp_copy_name())?, Status::of(&root)?);
        temp.file().write_at(MARKER_TEXT.as_bytes(), 0)?;
        // This works for root alone, whose file would stop the backup of the folder's owner.
        let _ = inode::set_owner(temp.file(), Some(folder.uid), Some(folder.gid));
        temp.sync()?.persist(&location.container_name())
    };
    write().map_err(Diagnostic::at(location.dir()))
}

/// Removes the marker, if there is one.
#[cfg(target_os = "linux")]
pub fn unmark(location: &Location) -> Result<()> {
    if !is_container(location) {
        return Ok(());
    }
    location.root()?.remove(&location.container_name()).map_err(Diagnostic::at(location.dir()))
}

/// The stored names of a container's own entries. They are no secret, so a daemon can hand them out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerNames {
    image: Vec<u8>,
    state: Vec<u8>,
}

/// How many of a key's entries lie beside the image, where the container's view cannot show them.
#[derive(Clone, Copy, Debug, Default)]
pub struct BesideImage {
    /// Conflict copies of the image.
    pub copies: u64,
    /// Any other files and folders.
    pub others: u64,
}

impl ContainerNames {
    /// The names under `key`, if the volume is a container.
    pub fn of(location: &Location, key: &Key) -> Option<Self> {
        let key = key.native().filter(|_| is_container(location))?;
        let cipher = NameCipher::new(&key.master, key.name_limit);
        let stored = |name: &str| cipher.seal(cipher.root_id(), name.as_bytes()).entry.into();
        Some(Self { image: stored(IMAGE_NAME), state: stored(STATE_DIR) })
    }

    /// The image's stored name.
    pub fn image(&self) -> &OsStr {
        OsStr::from_bytes(&self.image)
    }

    /// Searches the root.
    pub fn beside_image(&self, root: &Dir) -> io::Result<BesideImage> {
        let mut found = BesideImage::default();
        let size = |name: &StoredName| Some(root.status_of(name).ok()??.size);
        let image_size = size(&known_name(self.image.clone()));
        // A sync tool adds to the stored name. The daemon's own copy has another one, and only its size tells.
        let is_copy =
            |name: &StoredName| name.as_bytes().starts_with(&self.image) || size(name) == image_size;
        for name in root.names()? {
            match name? {
                name if !self.is_of_same_key(&name) || name.as_bytes() == self.image => {}
                name if is_copy(&name) => found.copies += 1,
                name => found.others += u64::from(name.as_bytes() != self.state),
            }
        }
        Ok(found)
    }

    fn is_of_same_key(&self, name: &StoredName) -> bool {
        is_stored_entry(name) && FolderId::claimed_by(name.as_bytes()) == FolderId::claimed_by(&self.image)
    }
}
