//! Entries that are this key's although their names do not open. They show under made-up names.

use std::collections::BTreeMap;
use std::io::Result;

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN};
use cryptfs_format::rescue;
use wrapfs::StoredName;

use super::{Known, Names};
use crate::evidence::Evidence;
use crate::is_fault_of_one_file;
use crate::made_up::MadeUpIndex;
use crate::native::side_files::{is_side_file_or_copy, side_file};

/// After so many entries with one folder ID have held nothing of ours, the ID is another key's, and
/// its other entries are not opened.
const STRIKES: usize = 3;

#[derive(Default)]
pub(super) struct Nameless {
    pub(super) index: MadeUpIndex,
    /// The first entries under each unknown ID that were found foreign.
    strikes: BTreeMap<FolderId, Vec<StoredName>>,
}

impl Names<'_> {
    /// The name for an entry whose own does not open, if it is this key's all the same.
    pub(super) fn made_up_name(&self, known: &mut Known, stored: &StoredName) -> Result<Option<Vec<u8>>> {
        if !may_be_entry(stored) {
            return Ok(None);
        }
        if !known.nameless.index.knows(stored) {
            if !self.is_ours(known, stored)? {
                return Ok(None);
            }
            if !self.may_await_side_file(stored)? {
                let stored = stored.as_bytes().escape_ascii();
                tracing::error!(%stored, "an entry has a made-up name, as its own does not authenticate");
            }
        }
        let Known { ids, nameless, .. } = known;
        nameless.index.name(stored, |name| Ok(self.holder(ids, name)?.is_some())).map(Some)
    }

    /// The entry that `name` was made up for. It has only its true name once that is known.
    pub(super) fn nameless_entry(&self, known: &mut Known, name: &[u8]) -> Result<Option<StoredName>> {
        if known.nameless.index.recall(name).is_none() && !known.nameless.index.is_complete {
            self.below.for_each(&mut |stored| self.shown_with(known, stored).map(drop))?;
            known.nameless.index.is_complete = true;
        }
        let Some(stored) = known.nameless.index.recall(name) else { return Ok(None) };
        Ok((self.below.contains(&stored)? && self.open(known, &stored)?.is_none()).then_some(stored))
    }

    /// The made-up names that may lead elsewhere now that `stored` or its side file has changed from outside.
    pub(super) fn outdate_made_up(&self, known: &mut Known, stored: &StoredName) -> Result<Vec<Vec<u8>>> {
        if !may_be_entry(stored) {
            return Ok(Vec::new());
        }
        let index = &mut known.nameless.index;
        let names = index.outdate(stored);
        if index.knows(stored) && !self.below.contains(stored)? {
            index.forget(stored);
        }
        Ok(names)
    }

    fn is_ours(&self, known: &mut Known, stored: &StoredName) -> Result<bool> {
        let (claimed, own) = (FolderId::claimed_by(stored.as_bytes()), self.own_id());
        if claimed.is_some_and(|id| id == own || known.has_id(id)) {
            // Otherwise it is a side file whose own name is damaged. No stored file with contents is as short.
            return Ok(side_file(stored)?.is_some() || self.small_contents(stored)?.is_empty());
        }
        let strikes = &mut known.nameless.strikes;
        if claimed.and_then(|id| strikes.get(&id)).is_some_and(|found| found.len() >= STRIKES) {
            return Ok(false);
        }
        Ok(match self.examiner.examine(self.below, stored)? {
            Evidence::Ours => true,
            Evidence::Foreign => {
                // An entry that is still arriving is examined at each listing, and must count once.
                if let Some(found) = claimed.map(|id| strikes.entry(id).or_default())
                    && !found.contains(stored)
                {
                    found.push(stored.clone());
                }
                false
            }
            // Its name is all that it has, and only the folder ID in that may be damaged.
            Evidence::Blank => known.ids.iter().chain([&own]).any(|&id| {
                rescue::with_folder_id(stored.as_bytes(), id)
                    .is_some_and(|name| self.cipher.open(&name).is_ok())
            }),
        })
    }

    /// A sync tool may not have brought the side file yet, or only just have created it.
    fn may_await_side_file(&self, stored: &StoredName) -> Result<bool> {
        side_file(stored)?.map_or(Ok(false), |side| Ok(self.small_contents(&side)?.is_empty()))
    }

    /// Nothing, unless `stored` could be a side file.
    fn small_contents(&self, stored: &StoredName) -> Result<Vec<u8>> {
        match self.below.read_side_file(stored, MAX_REST_LEN) {
            Err(error) if is_fault_of_one_file(&error) => Ok(Vec::new()),
            contents => Ok(contents?.unwrap_or_default()),
        }
    }
}

fn may_be_entry(stored: &StoredName) -> bool {
    !is_side_file_or_copy(stored.as_bytes()) && !name::is_never_an_entry(stored.as_bytes())
}
