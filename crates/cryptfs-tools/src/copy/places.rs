//! Finds each copy's name in the target, and tells a copy that is there from something else.

use std::ffi::{OsStr, OsString};
use std::io;

use lowerfs::Status;
use rustix::fs::FileType;
use wrapfs::{Layer, StoredName};

use super::Trouble;
use super::contents::{Source, pieces};
use super::engine::{Engine, Existing, Job, Name};
use super::pairs::{Pair, names_for};
use super::tree::Entry;

/// A name in the target.
pub(super) struct Place {
    pub(super) clear: OsString,
    pub(super) stored: StoredName,
    pub(super) state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Free,
    /// By something that is to be replaced.
    Taken,
    /// It has had the same contents from the start.
    Present,
}

impl Engine<'_> {
    /// `found` gets the first copy that is there already.
    pub(super) fn find_place(
        &self,
        job: &Job,
        name: &Name,
        source: &Source,
        found: &mut Option<Entry>,
    ) -> Result<Place, Trouble> {
        let (pair, existing) = (self.pairs.get(name.folder)?, self.rules.existing);
        for clear in names_for(&name.clear) {
            let stored = pair.target.stored_name(&clear)?;
            let mut is_copy = |there: &Status| -> Result<bool, Trouble> {
                // It would get new metadata, under its names outside the target too.
                let is_someone_elses =
                    existing == Existing::Replace && there.links as usize > job.names.len();
                if there.kind != source.status.kind || is_someone_elses {
                    return Ok(false);
                }
                if let Some(found) = found.as_ref()
                    && pair.target.is_name_of(&stored, found)?
                {
                    return Ok(true);
                }
                let entry = pair.target.open(&stored, there.kind)?;
                let is_same = has_same_outline(source, &entry)? && has_same_contents(source, &entry)?;
                *found = found.take().or(is_same.then_some(entry));
                Ok(is_same)
            };
            let state = match if pair.is_new { None } else { pair.target.fresh_status_of(&stored)? } {
                None => State::Free,
                Some(_) if pair.is_other_spelling(&stored)? => continue,
                Some(there) if is_copy(&there)? => State::Present,
                Some(_) if existing == Existing::KeepBoth => continue,
                Some(there) if existing == Existing::Replace && !there.kind.is_dir() => State::Taken,
                Some(_) => break,
            };
            pair.target.prepare(&clear, &stored, pair.durability())?;
            return Ok(Place { clear, stored, state });
        }
        Err(Trouble::Exists)
    }
}

/// The first free one of the names for `name` that follow `taken`.
pub(super) fn next_place(pair: &Pair, name: &OsStr, taken: &Place) -> Result<Place, Trouble> {
    for clear in names_for(name).skip_while(|clear| *clear != taken.clear).skip(1) {
        let stored = pair.target.stored_name(&clear)?;
        if pair.target.status_of(&stored)?.is_none() {
            pair.target.prepare(&clear, &stored, pair.durability())?;
            return Ok(Place { clear, stored, state: State::Free });
        }
    }
    Err(Trouble::Exists)
}

/// Compares all but a regular file's bytes.
pub(super) fn has_same_outline(source: &Source, copy: &Entry) -> io::Result<bool> {
    let status = copy.status()?;
    Ok(status.kind == source.status.kind
        && match status.kind {
            FileType::RegularFile => copy.layer().clear_size(status.size) == source.size,
            FileType::Symlink => copy.target().ok() == Some(source.entry.target()?),
            _ => status.special_device == source.status.special_device,
        })
}

fn has_same_contents(source: &Source, copy: &Entry) -> Result<bool, Trouble> {
    for piece in pieces([&source.entry, copy], source.size, source.is_dense()) {
        if !source.matches_piece(copy, piece)? {
            return Ok(false);
        }
    }
    Ok(true)
}
