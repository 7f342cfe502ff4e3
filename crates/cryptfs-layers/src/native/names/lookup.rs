//! From a clear name to the stored one.

use std::io::Result;
use std::time::Duration;

use cryptfs_format::name::{self, FolderId};
use lowerfs::ffi::OsStrExt;
use wrapfs::StoredName;

use super::{FolderCache, NativeNames};
use crate::native::side_files::side_file;

/// A conflict copy that gets the clear name when its rival is removed still answers to its conflict name for this long.
/// `rm -r` and `mv *` go by the listing that they began with.
const FORMER_NAME_TIME: Duration = Duration::from_secs(600);

impl NativeNames<'_> {
    /// The entry that has the clear name, or the one to create for it.
    pub(in crate::native) fn stored(&self, name: &[u8]) -> Result<StoredName> {
        let cache = &mut *self.scanned()?;
        let id = self.new_entry_id(cache);
        let may_be_copy = name::looks_like_conflict(name);
        let may_be_made_up = name::looks_made_up(name);
        if (cache.ids.len() > 1 || may_be_copy || may_be_made_up)
            && let Some(entry) = self.first_entry(&cache.ids, name)?
        {
            return Ok(entry);
        }
        if may_be_copy && let Some(copy) = self.conflict_copy(cache, name)? {
            return Ok(copy);
        }
        if may_be_made_up && let Some(nameless) = self.nameless_entry(cache, name)? {
            return Ok(nameless);
        }
        self.seal(cache, id, name)
    }

    /// A conflict name holds only a hash of the stored name, so an entry that has not been seen is searched for.
    fn conflict_copy(&self, cache: &mut FolderCache, name: &[u8]) -> Result<Option<StoredName>> {
        for stored in cache.conflicts.lookup(name) {
            if self.below.contains(&stored)? && self.answers_to(cache, &stored, name)? {
                return Ok(Some(stored));
            }
        }
        for stored in cache.conflicts.search(self.below, name)? {
            if self.answers_to(cache, &stored, name)? {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    fn answers_to(&self, cache: &mut FolderCache, stored: &StoredName, name: &[u8]) -> Result<bool> {
        let takes_former = cache.last_removal.is_some_and(|time| time.elapsed() < FORMER_NAME_TIME);
        Ok(self.resolve_in(cache, stored)?.shown().is_some_and(|shown| {
            shown.as_bytes() == name
                || (takes_former && name::conflict_name(shown.as_bytes(), stored.as_bytes()) == name)
        }))
    }

    fn seal(&self, cache: &mut FolderCache, id: FolderId, name: &[u8]) -> Result<StoredName> {
        let sealed = self.cipher.seal(id, name);
        let stored = StoredName::new(sealed.entry)?;
        if let (Some(rest), Some(side)) = (sealed.rest, side_file(&stored)?)
            && self.below.contains(&stored)?
        {
            cache.side_files.contents.insert(side, rest);
        }
        Ok(stored)
    }
}
