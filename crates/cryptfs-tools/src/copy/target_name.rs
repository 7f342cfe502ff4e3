//! Chooses a copy's name in the target, and recognises a copy that is there already.

use std::ffi::{OsStr, OsString};

use lowerfs::{Status, StoredName};

use super::contents::SourceFile;
use super::dir_pair::{DirPair, candidate_names};
use super::error::EntryError;
use super::mode::CopyMode;
use crate::layered::LayeredFile;

/// A name in the target, whose side file has been written.
pub(super) struct TargetName {
    pub(super) clear: OsString,
    pub(super) stored: StoredName,
    pub(super) occupant: NameOccupant,
}

/// What had a name before the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NameOccupant {
    Nothing,
    /// An entry that is to be replaced.
    Different,
    /// An entry with the contents of the original.
    Same,
}

impl TargetName {
    /// The name for one of the `name_count` names of `source`. `found` gets the first copy that is there already.
    pub(super) fn choose(
        pair: &DirPair,
        name: &OsStr,
        (source, name_count): (&SourceFile, usize),
        found: &mut Option<LayeredFile>,
    ) -> Result<Self, EntryError> {
        let replaces = pair.mode == CopyMode::Replace;
        let mut is_copy = |stored: &StoredName, there: &Status| -> Result<bool, EntryError> {
            // An inode with further names would get the new metadata under those too, even outside the target.
            if there.kind != source.status.kind || (replaces && there.links as usize > name_count) {
                return Ok(false);
            }
            if let Some(found) = found.as_ref()
                && pair.target.is_name_of(stored, found)?
            {
                return Ok(true);
            }
            let file = pair.target.open(stored, there.kind)?;
            let is_same = source.matches(&file)?;
            *found = found.take().or(is_same.then_some(file));
            Ok(is_same)
        };
        for clear in candidate_names(name) {
            let stored = pair.target.stored_name(&clear)?;
            let occupant =
                match if pair.is_new { None } else { pair.target.lower.fresh_status_of(&stored)? } {
                    None => NameOccupant::Nothing,
                    Some(_) if pair.differs_in_case(&stored)? => continue,
                    Some(there) if is_copy(&stored, &there)? => NameOccupant::Same,
                    Some(_) if pair.mode.is_move() => continue,
                    Some(there) if replaces && !there.kind.is_dir() => NameOccupant::Different,
                    Some(_) => break,
                };
            pair.target.before_create(&clear, &stored, pair.side_file_durability())?;
            return Ok(Self { clear, stored, occupant });
        }
        Err(EntryError::Exists)
    }

    /// The first free candidate for `name` that follows this one.
    pub(super) fn next_free(&self, pair: &DirPair, name: &OsStr) -> Result<Self, EntryError> {
        for clear in candidate_names(name).skip_while(|clear| *clear != self.clear).skip(1) {
            let stored = pair.target.stored_name(&clear)?;
            if pair.target.lower.status_of(&stored)?.is_none() {
                pair.target.before_create(&clear, &stored, pair.side_file_durability())?;
                return Ok(Self { clear, stored, occupant: NameOccupant::Nothing });
            }
        }
        Err(EntryError::Exists)
    }
}
