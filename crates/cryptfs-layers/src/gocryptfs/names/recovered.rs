//! The entries that gocryptfs itself hides: a sync tool's conflict copies, and those whose names are lost.
//! They show under the names that the native format would give them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Result;

use cryptfs_format::gocryptfs::name::{self as gocryptfs_name, FolderIv};
use cryptfs_format::name::{conflict_name, looks_like_conflict, looks_made_up};
use lowerfs::ffi::{OsStrExt, OsStringExt};
use wrapfs::StoredName;

use super::GocryptfsNames;
use crate::conflict_index::ConflictIndex;
use crate::gocryptfs::probe::{GocryptfsProbe, may_be_entry};
use crate::made_up::MadeUpIndex;
use crate::probe::{ContentProbe, Ownership, QUICK};
use crate::resolver::Resolved;

#[derive(Default)]
pub(super) struct Recovered {
    /// The encrypted name of each conflict copy's original. A long name's side file goes with the original.
    originals: HashMap<StoredName, Vec<u8>>,
    /// Conflict copies that have a made-up name until the side file of this original arrives.
    awaiting: HashMap<StoredName, Vec<StoredName>>,
    conflicts: ConflictIndex,
    made_up: MadeUpIndex,
}

impl Recovered {
    pub(super) fn note_arrival(&mut self, stored: &StoredName) {
        self.conflicts.note_arrival(stored);
    }

    pub(super) fn forget(&mut self, stored: &StoredName) {
        self.originals.remove(stored);
        self.conflicts.forget(stored);
        self.made_up.forget(stored);
    }
}

/// True for every name that an entry can get here.
pub(super) fn looks_recovered(name: &[u8]) -> bool {
    looks_like_conflict(name) || looks_made_up(name)
}

impl GocryptfsNames<'_> {
    /// Resolves a name that does not decrypt.
    pub(super) fn resolve_unopened(&self, cache: &mut Recovered, stored: &StoredName) -> Result<Resolved> {
        if !may_be_entry(stored) {
            return Ok(Resolved::Reserved);
        }
        if !cache.originals.contains_key(stored) && !cache.made_up.knows(stored) {
            let ownership =
                GocryptfsProbe::new(self.blocks, self.links, QUICK).listed_entry(self.below, stored)?;
            let original = if ownership == Ownership::Foreign { None } else { self.original_of(stored)? };
            if let Some(original) = original {
                cache.originals.insert(stored.clone(), original);
            } else if ownership == Ownership::Ours
                || (ownership == Ownership::Blank && gocryptfs_name::looks_random(stored.as_bytes()))
            {
                for original in gocryptfs_name::originals(stored.as_bytes()) {
                    cache.awaiting.entry(StoredName::new(original)?).or_default().push(stored.clone());
                }
                let stored = stored.as_bytes().escape_ascii();
                tracing::error!(%stored, "an entry has a made-up name, as its own does not decrypt");
            } else {
                if gocryptfs_name::may_be_entry(stored.as_bytes()) {
                    // Not named, as it may be a file that somebody put here in the clear.
                    tracing::error!("an entry is hidden, as its name does not decrypt");
                }
                return Ok(Resolved::Foreign);
            }
        }
        let iv = self.iv()?;
        if let Some(original) =
            cache.originals.get(stored).and_then(|full| self.cipher.decrypt_entry(iv, full).ok())
        {
            cache.conflicts.remember(stored);
            let shown = OsString::from_vec(conflict_name(&original, stored.as_bytes()));
            return Ok(Resolved::ConflictCopy { shown, original: OsString::from_vec(original) });
        }
        let is_taken = |name: &[u8]| self.below.contains(&StoredName::new(self.cipher.seal(iv, name).entry)?);
        Ok(Resolved::Nameless(OsString::from_vec(cache.made_up.name(stored, is_taken)?)))
    }

    fn name_of_copy(&self, iv: FolderIv, stored: &StoredName, original: &[u8]) -> Option<Vec<u8>> {
        Some(conflict_name(&self.cipher.decrypt_entry(iv, original).ok()?, stored.as_bytes()))
    }

    /// The encrypted name that `stored` was named after, if it is a conflict copy.
    fn original_of(&self, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        for original in gocryptfs_name::originals(stored.as_bytes()) {
            let entry = StoredName::new(&*original)?;
            if self.open(self.iv()?, &entry)?.is_some() {
                return Ok(Some(self.state.full_names.lock().get(&entry).cloned().unwrap_or(original)));
            }
        }
        Ok(None)
    }

    /// The entry that shows under `name`, which no entry has as its clear name.
    pub(super) fn recovered_entry(&self, name: &[u8]) -> Result<Option<StoredName>> {
        let (iv, cache) = (self.iv()?, &mut *self.state.recovered.lock());
        if looks_made_up(name) {
            if cache.made_up.lookup(name).is_none() && !cache.made_up.is_complete {
                self.below.for_each(&mut |stored| match self.open(iv, stored)? {
                    None => self.resolve_unopened(cache, stored).map(drop),
                    Some(_) => Ok(()),
                })?;
                cache.made_up.is_complete = true;
            }
            let Some(stored) = cache.made_up.lookup(name) else { return Ok(None) };
            let is_nameless = self.open(iv, &stored)?.is_none() && !cache.originals.contains_key(&stored);
            return Ok((is_nameless && self.below.contains(&stored)?).then_some(stored));
        }
        match self.copy_among(cache.conflicts.lookup(name), cache, name)? {
            None => self.copy_among(cache.conflicts.search(self.below, name)?, cache, name),
            found => Ok(found),
        }
    }

    fn copy_among(
        &self,
        entries: Vec<StoredName>,
        cache: &mut Recovered,
        name: &[u8],
    ) -> Result<Option<StoredName>> {
        for stored in entries {
            if self.below.contains(&stored)?
                && self.open(self.iv()?, &stored)?.is_none()
                && self
                    .resolve_unopened(cache, &stored)?
                    .shown()
                    .is_some_and(|shown| shown.as_bytes() == name)
            {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// The names from here that may lead elsewhere now that `stored` or its side file has changed from outside.
    pub(super) fn invalidate_recovered(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        // A fault of the IV is for the next request to report.
        let Some(iv) = self.iv().ok().filter(|_| may_be_entry(stored)) else { return Ok(Vec::new()) };
        let cache = &mut *self.state.recovered.lock();
        let mut names = cache.made_up.invalidate(stored);
        let original = cache
            .originals
            .get(stored)
            .cloned()
            .map_or_else(|| self.original_of(stored), |it| Ok(Some(it)))?;
        names.extend(original.and_then(|full| self.name_of_copy(iv, stored, &full)));
        if !self.below.contains(stored)? {
            cache.forget(stored);
        }
        // A side file also names the conflict copies of its entry that have come before it.
        for copy in cache.awaiting.remove(stored).unwrap_or_default() {
            if let Some(full) = self.original_of(&copy)? {
                names.extend(
                    cache.made_up.invalidate(&copy).into_iter().chain(self.name_of_copy(iv, &copy, &full)),
                );
                cache.made_up.forget(&copy);
                cache.originals.insert(copy, full);
            } else if cache.made_up.knows(&copy) {
                cache.awaiting.entry(stored.clone()).or_default().push(copy);
            }
        }
        Ok(names)
    }
}
