//! The end of a copy: folders get their metadata, and a move removes the originals that are empty.

use std::cmp::Reverse;
use std::io::{self, ErrorKind};

use super::Trouble;
use super::engine::Engine;
use super::inventory::{Index, ROOT};
use super::metadata::Original;
use super::pairs::{is_marked, vanished};

impl Engine<'_> {
    pub(super) fn finish_folders(&self) -> io::Result<()> {
        // Children come first, as a parent's mode may close it.
        let opened = (0..self.inventory.folders.len() as Index).rev().filter(|&index| self.pairs.has(index));
        let mut spare = Vec::from_iter(opened.filter(|&index| {
            self.dress_folder(index).unwrap_or_else(|trouble| self.give_up_folder(index, trouble))
        }));
        self.syncfs()?;
        self.reporter.check_room()?;
        if !self.rules.moves() {
            return Ok(());
        }
        // A folder's side files may go only once all that needed them is gone for good.
        let depth = |index: &Index| self.inventory.node(*index).depth;
        spare.sort_by_key(|index| Reverse(depth(index)));
        for level in spare.chunk_by(|one, other| depth(one) == depth(other)) {
            for &index in level {
                if let Err(trouble) = self.remove_folder(index) {
                    self.give_up_folder(index, trouble);
                }
            }
            self.syncfs()?;
        }
        Ok(())
    }

    fn give_up_folder(&self, index: Index, trouble: Trouble) -> bool {
        self.reporter.tell([self.inventory.paths(index)], trouble);
        false
    }

    /// Says whether the original is no longer needed.
    fn dress_folder(&self, index: Index) -> Result<bool, Trouble> {
        let pair = self.pairs.get(index)?;
        let look = self.inventory.node(index).look;
        // Setting an ACL sets the permissions, and leaves the mark.
        let is_half_done = is_marked(pair.target.entry().status()?.mode, look.mode);
        let is_due = match index {
            ROOT => pair.is_unfinished && !self.rules.moves(),
            _ => pair.is_unfinished || is_half_done || self.rules.updates_metadata(),
        };
        if !is_due {
            return Ok(self.rules.distrusts && index != ROOT);
        }
        let entry = pair.source.entry();
        let original = Original {
            entry,
            status: &entry.status()?,
            look,
            sole_form: (index != ROOT).then_some(self.source.form),
            is_trusted: !self.rules.distrusts,
        };
        let remarks = self.tolerate(original.dress(pair.target.entry(), true))?;
        if pair.syncs_alone {
            pair.target.sync()?;
        }
        let is_damaged = remarks.iter().any(Trouble::is_damage);
        remarks.into_iter().for_each(|remark| self.reporter.tell([self.inventory.paths(index)], remark));
        Ok(!is_damaged)
    }

    /// A folder that still holds more than litter stays.
    fn remove_folder(&self, index: Index) -> Result<(), Trouble> {
        let (pair, parent) = (self.pairs.get(index)?, self.pairs.get(self.inventory.node(index).parent)?);
        let (folder, mut has_litter) = (&pair.source, false);
        for name in folder.stored_names()? {
            if !folder.is_litter(&name?)? {
                return Ok(());
            }
            has_litter = true;
        }
        if has_litter {
            if pair.syncs_alone {
                folder.sync()?;
            }
            for name in folder.stored_names()? {
                let name = name?;
                if folder.is_litter(&name)? {
                    folder.remove(&name)?;
                }
            }
        }
        match parent.source.remove_folder(&self.inventory.stored(index)) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => removed.map_err(vanished),
        }
    }
}
