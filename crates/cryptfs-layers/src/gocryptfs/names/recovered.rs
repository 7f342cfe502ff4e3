//! The entries that gocryptfs itself hides: a sync tool's conflict copies, and those whose names are lost.
//! They show under the names that the native format would give them.

use std::collections::HashMap;
use std::io::Result;

use cryptfs_format::gocryptfs::name::{self as theirs, FolderIv};
use cryptfs_format::name::{conflict_name, looks_like_conflict, looks_made_up};
use wrapfs::StoredName;

use super::Names;
use crate::conflict_index::ConflictIndex;
use crate::evidence::{Evidence, Examiner};
use crate::gocryptfs::examine::{Search, may_be_entry};
use crate::made_up::MadeUpIndex;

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

impl Names<'_> {
    /// The name for an entry whose own does not decrypt, if it is this key's all the same.
    pub(super) fn recovered_name(&self, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        self.recovered_name_with(&mut self.state.recovered.lock(), stored)
    }

    fn recovered_name_with(&self, known: &mut Recovered, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        if !may_be_entry(stored) {
            return Ok(None);
        }
        if !known.originals.contains_key(stored) && !known.made_up.knows(stored) {
            let evidence = Search::new(self.layer).examine(self.below, stored)?;
            let original = if evidence == Evidence::Foreign { None } else { self.original_of(stored)? };
            if let Some(original) = original {
                known.originals.insert(stored.clone(), original);
            } else if evidence == Evidence::Ours
                || (evidence == Evidence::Blank && theirs::looks_random(stored.as_bytes()))
            {
                for original in theirs::originals(stored.as_bytes()) {
                    known.awaiting.entry(StoredName::new(original)?).or_default().push(stored.clone());
                }
                let stored = stored.as_bytes().escape_ascii();
                tracing::error!(%stored, "an entry has a made-up name, as its own does not decrypt");
            } else {
                if theirs::may_be_entry(stored.as_bytes()) {
                    // Not named, as it may be a file that somebody put here in the clear.
                    tracing::error!("an entry is hidden, as its name does not decrypt");
                }
                return Ok(None);
            }
        }
        let iv = self.iv()?;
        if let Some(name) = known.originals.get(stored).and_then(|full| self.name_of_copy(iv, stored, full)) {
            known.conflicts.remember(stored);
            return Ok(Some(name));
        }
        let is_taken = |name: &[u8]| self.below.contains(&StoredName::new(self.cipher.seal(iv, name).entry)?);
        known.made_up.name(stored, is_taken).map(Some)
    }

    fn name_of_copy(&self, iv: FolderIv, stored: &StoredName, original: &[u8]) -> Option<Vec<u8>> {
        Some(conflict_name(&self.cipher.decrypt_entry(iv, original).ok()?, stored.as_bytes()))
    }

    /// The encrypted name that `stored` was named after, if it is a conflict copy.
    fn original_of(&self, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        for original in theirs::originals(stored.as_bytes()) {
            let entry = StoredName::new(&*original)?;
            if self.open(self.iv()?, &entry)?.is_some() {
                return Ok(Some(self.state.full_names.lock().get(&entry).cloned().unwrap_or(original)));
            }
        }
        Ok(None)
    }

    /// The entry that shows under `name`, which no entry has as its clear name.
    pub(super) fn recovered_entry(&self, name: &[u8]) -> Result<Option<StoredName>> {
        let (iv, known) = (self.iv()?, &mut *self.state.recovered.lock());
        if looks_made_up(name) {
            if known.made_up.recall(name).is_none() && !known.made_up.is_complete {
                self.below.for_each(&mut |stored| match self.open(iv, stored)? {
                    None => self.recovered_name_with(known, stored).map(drop),
                    Some(_) => Ok(()),
                })?;
                known.made_up.is_complete = true;
            }
            let Some(stored) = known.made_up.recall(name) else { return Ok(None) };
            let is_nameless = self.open(iv, &stored)?.is_none() && !known.originals.contains_key(&stored);
            return Ok((is_nameless && self.below.contains(&stored)?).then_some(stored));
        }
        match self.copy_among(known.conflicts.recall(name), known, name)? {
            None => self.copy_among(known.conflicts.search(self.below, name)?, known, name),
            found => Ok(found),
        }
    }

    fn copy_among(
        &self,
        entries: Vec<StoredName>,
        known: &mut Recovered,
        name: &[u8],
    ) -> Result<Option<StoredName>> {
        for stored in entries {
            if self.below.contains(&stored)?
                && self.open(self.iv()?, &stored)?.is_none()
                && self.recovered_name_with(known, &stored)?.is_some_and(|shown| shown == name)
            {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// The names from here that may lead elsewhere now that `stored` or its side file has changed from outside.
    pub(super) fn outdate_recovered(&self, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        // A fault of the IV is for the next request to report.
        let Some(iv) = self.iv().ok().filter(|_| may_be_entry(stored)) else { return Ok(Vec::new()) };
        let known = &mut *self.state.recovered.lock();
        let mut names = known.made_up.outdate(stored);
        let original = known
            .originals
            .get(stored)
            .cloned()
            .map_or_else(|| self.original_of(stored), |it| Ok(Some(it)))?;
        names.extend(original.and_then(|full| self.name_of_copy(iv, stored, &full)));
        if !self.below.contains(stored)? {
            known.forget(stored);
        }
        // A side file also names the conflict copies of its entry that have come before it.
        for copy in known.awaiting.remove(stored).unwrap_or_default() {
            if let Some(full) = self.original_of(&copy)? {
                names.extend(
                    known.made_up.outdate(&copy).into_iter().chain(self.name_of_copy(iv, &copy, &full)),
                );
                known.made_up.forget(&copy);
                known.originals.insert(copy, full);
            } else if known.made_up.knows(&copy) {
                known.awaiting.entry(stored.clone()).or_default().push(copy);
            }
        }
        Ok(names)
    }
}
