//! Whether other keys share the lower folder.
//!
//! Their attributes on the root look like this key's with a damaged name, and a layer is not told which
//! file an attribute is on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wrapfs::StoredName;

#[derive(Default)]
pub(super) struct Company {
    root_is_known: AtomicBool,
    has_named_key: AtomicBool,
}

impl Company {
    /// Learns from an entry of the root. Of several keys, at least one has a name.
    pub(super) fn see(&self, stored: &StoredName) {
        if stored.as_bytes().strip_prefix(b"cryptfs.").is_some_and(|rest| rest.ends_with(b".toml")) {
            self.has_named_key.store(true, Relaxed);
        }
    }

    /// Says that every entry has been seen.
    pub(super) fn root_is_known(&self) {
        self.root_is_known.store(true, Relaxed);
    }

    /// False until the root has been read, before which no other file can be reached.
    pub(super) fn is_alone(&self) -> bool {
        self.root_is_known.load(Relaxed) && !self.has_named_key.load(Relaxed)
    }
}
