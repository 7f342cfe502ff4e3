//! Whether other keys share the lower folder.
//!
//! Their xattrs on the root look like this key's with a damaged name, and a layer is not told which inode an xattr is
//! on. So such an xattr is logged as damage only if there is no other key.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wrapfs::StoredName;

#[derive(Default)]
pub(super) struct OtherKeys {
    root_is_scanned: AtomicBool,
    has_named_key: AtomicBool,
}

impl OtherKeys {
    /// Learns from an entry of the root. Of several keys, at least one has a header called `cryptfs.NAME.toml`.
    pub(super) fn observe(&self, stored: &StoredName) {
        if stored.as_bytes().strip_prefix(b"cryptfs.").is_some_and(|rest| rest.ends_with(b".toml")) {
            self.has_named_key.store(true, Relaxed);
        }
    }

    /// Says that every entry of the root has been observed.
    pub(super) fn finish_scan(&self) {
        self.root_is_scanned.store(true, Relaxed);
    }

    /// False until the root has been scanned, before which no other file can be reached.
    pub(super) fn are_ruled_out(&self) -> bool {
        self.root_is_scanned.load(Relaxed) && !self.has_named_key.load(Relaxed)
    }
}
