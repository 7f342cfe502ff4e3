//! Entries that are this key's although their names do not open. They show under made-up names.

use std::ffi::OsString;
use std::io::Result;

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN};
use cryptfs_format::rescue;
use lowerfs::ffi::OsStringExt;
use wrapfs::StoredName;

use super::{FolderCache, NativeNames};
use crate::native::side_files::{is_side_file_or_copy, side_file};
use crate::probe::{ContentProbe, Ownership};
use crate::resolver::{Resolved, is_fault_of_one_file};

/// After so many entries with one folder ID have held nothing of ours, the ID is another key's, and
/// its other entries are not opened.
const MAX_FOREIGN: usize = 3;

impl NativeNames<'_> {
    /// Resolves a name that does not authenticate.
    pub(super) fn resolve_unopened(&self, cache: &mut FolderCache, stored: &StoredName) -> Result<Resolved> {
        if let Some(hidden) = hidden_by_name(stored) {
            return Ok(hidden);
        }
        if !cache.made_up.knows(stored) {
            let claimed = FolderId::claimed_by(stored.as_bytes());
            if claimed.is_some_and(|id| id == self.derived_id() || cache.has_id(id)) {
                // No stored file with contents is as short as a side file.
                if side_file(stored)?.is_none() && !self.small_contents(stored)?.is_empty() {
                    return Ok(Resolved::SideFile);
                }
            } else if !self.is_ours(cache, claimed, stored)? {
                return Ok(Resolved::Foreign);
            }
            if !self.may_await_side_file(stored)? {
                let stored = stored.as_bytes().escape_ascii();
                tracing::error!(%stored, "an entry has a made-up name, as its own does not authenticate");
            }
        }
        let FolderCache { ids, made_up, .. } = cache;
        let name = made_up.name(stored, |name| Ok(self.first_entry(ids, name)?.is_some()))?;
        Ok(Resolved::Nameless(OsString::from_vec(name)))
    }

    /// The entry that `name` was made up for. It has only its true name once that is known.
    pub(super) fn nameless_entry(&self, cache: &mut FolderCache, name: &[u8]) -> Result<Option<StoredName>> {
        if cache.made_up.lookup(name).is_none() && !cache.made_up.is_complete {
            self.below.for_each(&mut |stored| self.resolve_in(cache, stored).map(drop))?;
            cache.made_up.is_complete = true;
        }
        let Some(stored) = cache.made_up.lookup(name) else { return Ok(None) };
        Ok((self.below.contains(&stored)? && self.open(cache, &stored)?.is_none()).then_some(stored))
    }

    /// The made-up names that may lead elsewhere now that `stored` or its side file has changed from outside.
    pub(super) fn invalidate_made_up(
        &self,
        cache: &mut FolderCache,
        stored: &StoredName,
    ) -> Result<Vec<Vec<u8>>> {
        if hidden_by_name(stored).is_some() {
            return Ok(Vec::new());
        }
        let index = &mut cache.made_up;
        let names = index.invalidate(stored);
        if index.knows(stored) && !self.below.contains(stored)? {
            index.forget(stored);
        }
        Ok(names)
    }

    /// Goes by the contents of an entry whose name begins with none of the folder's IDs.
    fn is_ours(
        &self,
        cache: &mut FolderCache,
        claimed: Option<FolderId>,
        stored: &StoredName,
    ) -> Result<bool> {
        if claimed.and_then(|id| cache.foreign.get(&id)).is_some_and(|found| found.len() >= MAX_FOREIGN) {
            return Ok(false);
        }
        Ok(match self.probe.listed_entry(self.below, stored)? {
            Ownership::Ours => true,
            Ownership::Foreign => {
                // An entry that is still arriving is probed at each listing, and must count once.
                if let Some(found) = claimed.map(|id| cache.foreign.entry(id).or_default())
                    && !found.contains(stored)
                {
                    found.push(stored.clone());
                }
                false
            }
            // An empty entry has only its name to go by, and that helps only if the damage lies in the folder ID.
            Ownership::Blank => cache.ids.iter().chain([&self.derived_id()]).any(|&id| {
                rescue::with_folder_id(stored.as_bytes(), id)
                    .is_some_and(|name| self.cipher.open(&name).is_ok())
            }),
        })
    }

    /// A sync tool may not have brought the side file yet, or only just have created it.
    fn may_await_side_file(&self, stored: &StoredName) -> Result<bool> {
        side_file(stored)?.map_or(Ok(false), |side| Ok(self.small_contents(&side)?.is_empty()))
    }

    /// The contents of `stored`, or nothing unless it is a readable file as small as a side file.
    pub(super) fn small_contents(&self, stored: &StoredName) -> Result<Vec<u8>> {
        match self.below.read_side_file(stored, MAX_REST_LEN) {
            Err(error) if is_fault_of_one_file(&error) => Ok(Vec::new()),
            contents => Ok(contents?.unwrap_or_default()),
        }
    }
}

/// What `stored` is, if its name alone rules out that it is an entry.
fn hidden_by_name(stored: &StoredName) -> Option<Resolved> {
    match stored.as_bytes() {
        bytes if is_side_file_or_copy(bytes) => Some(Resolved::SideFile),
        bytes if name::is_litter(bytes) => Some(Resolved::Litter),
        bytes => name::is_never_an_entry(bytes).then_some(Resolved::Reserved),
    }
}
