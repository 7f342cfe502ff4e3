//! A temporary folder in which to try what the storage can do.
//!
//! The `tempfile` crate goes by paths, and this folder is made in an open one.

use std::io::{self, ErrorKind};

use lowerfs::{Dir, Status, StoredName, inode};

use crate::names::{is_temp_name, temp_name};

/// Every command passes over a name of this shape, so a folder that a crash leaves is in nobody's way.
const PREFIX: &[u8] = b"cryptfs.toml.try-";

/// Dropping it removes it, with all that it holds.
pub(super) struct ScratchDir {
    parent: Dir,
    name: StoredName,
    pub(super) dir: Dir,
}

impl ScratchDir {
    pub(super) fn within(parent: &Dir) -> io::Result<Self> {
        let name = temp_name(PREFIX);
        parent.create_dir(&name, 0o700)?;
        let open = || {
            let dir = parent.open_dir(&name)?;
            // The umask may have shut the owner out. Storage without modes refuses this, and does not need it.
            if Status::of(&dir)?.mode & 0o700 != 0o700 {
                let _ = inode::set_mode(&dir, 0o700);
            }
            // Another user of `parent` may have swapped it for a folder whose files must stay.
            let is_empty = dir.names()?.next().is_none();
            if is_empty { Ok(dir) } else { Err(io::Error::from(ErrorKind::DirectoryNotEmpty)) }
        };
        let dir = open().inspect_err(|_| _ = parent.remove_dir(&name))?;
        Ok(Self { parent: parent.clone(), name, dir })
    }

    /// Whether the storage takes this name, and lists it as it was given.
    pub(super) fn keeps_name(&self, name: &StoredName) -> io::Result<bool> {
        match self.dir.create_file(name, 0o600).map(drop) {
            Err(error) if is_transient(&error) => return Err(error),
            // File systems have no common error for a name that they do not take.
            Err(_) => return Ok(false),
            Ok(()) => {}
        }
        let listed = self.dir.names()?.collect::<io::Result<Vec<_>>>()?;
        // If the storage knows it by another name only, it goes with the folder.
        let _ = self.dir.remove(name);
        Ok(listed.contains(name))
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        for name in Vec::from_iter(self.dir.names().into_iter().flatten().map_while(Result::ok)) {
            let _ = self.dir.remove(&name);
        }
        let _ = self.parent.remove_dir(&self.name);
    }
}

/// Removes the scratch folders that killed runs have left in `parent`. One that stays does no harm.
pub fn remove_scratch_dirs(parent: &Dir) {
    let names = parent.names().into_iter().flatten().map_while(Result::ok);
    for name in names.filter(|name| is_temp_name(name, PREFIX)) {
        if let Ok(dir) = parent.open_dir(&name) {
            drop(ScratchDir { parent: parent.clone(), name, dir });
        }
    }
}

/// Whether an error may pass, and so says nothing of what the storage can do.
pub(super) fn is_transient(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        StorageFull
            | QuotaExceeded
            | FileTooLarge
            | OutOfMemory
            | ReadOnlyFilesystem
            | NotConnected
            | ConnectionAborted
            | TimedOut
            | StaleNetworkFileHandle
    )
}
