//! Removes the original of a file that has been moved, unless it has changed.

use std::collections::HashMap;
use std::io::{self, ErrorKind};

use wrapfs::{Durability, StoredName};

use super::Trouble;
use super::engine::{Engine, Job, Name};
use super::inventory::{Index, ROOT};
use super::pairs::names_for;
use super::places::State;
use super::tree::{Folder, draft_name};
use super::work::Work;

impl Engine<'_> {
    /// Whether a source folder is still where it was found. `known` has the answers so far.
    pub(super) fn is_in_place(&self, index: Index, known: &mut HashMap<Index, bool>) -> bool {
        let up = std::iter::successors(Some(index), |&index| Some(self.inventory.node(index).parent));
        let unknown = Vec::from_iter(up.take_while(|index| *index != ROOT && !known.contains_key(index)));
        for index in unknown.into_iter().rev() {
            let parent = self.inventory.node(index).parent;
            let is_there = || -> Result<bool, Trouble> {
                let there = self.pairs.get(parent)?.source.status_of(&self.inventory.stored(index))?;
                Ok(there.map(|it| it.identity)
                    == Some(self.pairs.get(index)?.source.entry().status()?.identity))
            };
            let is_in_place = (parent == ROOT || known[&parent]) && is_there().unwrap_or(false);
            known.insert(index, is_in_place);
        }
        index == ROOT || known[&index]
    }

    pub(super) fn remove_original(&self, job: &Job, work: &Work) -> Result<(), Trouble> {
        // Each rename changes what this looks at.
        let is_as_seen = work.is_as_seen()?;
        for (name, place) in job.names.iter().zip(&work.places) {
            let pair = self.pairs.get(name.folder)?;
            let objection = match objection(work, &pair.source, &name.stored) {
                Ok(None) if is_as_seen => remove_unless_changed(work, &pair.source, name),
                Ok(None) => Ok(Some(Trouble::Changed)),
                other => other,
            };
            let objection = match objection {
                // Whoever has removed the original may count on the copy.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                objection => objection?,
            };
            if let Some(trouble) = objection {
                // The name is for the version that is copied next.
                if place.state == State::Free {
                    pair.target.remove(&place.stored)?;
                }
                self.reporter.tell([self.paths_of(name)], trouble);
            }
        }
        Ok(())
    }
}

/// Why the entry `stored` must not be deleted as the original of `work`.
fn objection(work: &Work, folder: &Folder, stored: &StoredName) -> io::Result<Option<Trouble>> {
    let seen = &work.source.status;
    if seen.kind.is_file() && work.source.entry.has_writers() {
        return Ok(Some(Trouble::InUse));
    }
    let now = folder.status_of(stored)?.ok_or(ErrorKind::NotFound)?;
    let is_untouched = (now.identity, now.size, now.modified) == (seen.identity, seen.size, seen.modified);
    Ok((!is_untouched).then_some(Trouble::Changed))
}

/// The last look is taken under a name that no program knows, so nothing can come between it and the deletion.
fn remove_unless_changed(work: &Work, folder: &Folder, name: &Name) -> io::Result<Option<Trouble>> {
    let aside = draft_name();
    folder.rename(&name.stored, folder, &aside, false)?;
    let objection = objection(work, folder, &aside);
    if let Ok(None) = objection {
        return folder.remove(&aside).map(|()| None);
    }
    let mut others = names_for(&name.clear).skip(1);
    let mut back = name.stored.clone();
    while let Err(error) = folder.rename(&aside, folder, &back, false) {
        let other = others.next().filter(|_| error.kind() == ErrorKind::AlreadyExists).ok_or(error)?;
        back = folder.stored_name(&other)?;
        folder.prepare(&other, &back, Durability::Synced)?;
    }
    objection
}
