//! Lets a folder go that holds nothing but hidden files which the layer can spare.

use std::io::Result;
use std::os::fd::AsFd;

use lowerfs::{Widening, side_file};
use rustix::io::Errno;

use super::folder::Folder;
use super::{Tree, errno};
use crate::{Durability, Layer, LowerFolder, StoredName};

/// Files up to this size are put back if their folder stays, until they add up to the second.
const RESTORABLE: usize = 8 << 10;
const RESTORABLE_IN_ALL: usize = 16 << 20;

impl<L: Layer> Tree<L> {
    /// Runs `remove`, and again if nothing but litter kept the folder `stored` from going.
    pub(super) fn despite_litter(
        &self,
        parent: &Folder<'_, L>,
        stored: &StoredName,
        remove: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let refusal = match remove() {
            Err(error) if matches!(errno(&error), Some(Errno::NOTEMPTY | Errno::EXIST)) => error,
            result => return result,
        };
        let Some(status) = parent.status_of(stored)? else { return Err(refusal) };
        let node = self.adopt(parent, stored, status)?.0;
        let id = node.id;
        let result = match self.folder(node).and_then(|folder| Ok((folder.litter()?, folder))) {
            Ok((litter, folder)) => folder.without(&litter, remove),
            Err(_) => Err(refusal),
        };
        self.forget(id, 1);
        result
    }
}

impl<L: Layer> Folder<'_, L> {
    /// All entries, unless one is not litter.
    fn litter(&self) -> Result<Vec<StoredName>> {
        let mut litter = Vec::new();
        self.for_each(&mut |name| {
            // Whatever the layer says, nothing that programs can see is deleted.
            if !self.ask(|layer, state| layer.is_litter(state, self, name))?
                || matches!(self.clear_name(name), Ok(Some(_)))
            {
                return Err(Errno::NOTEMPTY.into());
            }
            litter.push(name.clone());
            Ok(())
        })?;
        Ok(litter)
    }

    /// A folder that stays may need its side files, as may an entry that has just arrived in it.
    fn without(&self, litter: &[StoredName], remove: impl Fn() -> Result<()>) -> Result<()> {
        let (mut removed, mut room) = (Vec::new(), RESTORABLE_IN_ALL);
        let swept = litter.iter().try_for_each(|name| {
            let contents = match self.read_side_file(name, RESTORABLE.min(room)) {
                // What cannot be read for good is lost already, and must not keep the folder.
                Err(error) if matches!(errno(&error), Some(Errno::IO | Errno::ACCESS)) => None,
                read => read?,
            };
            room -= contents.as_ref().map_or(0, Vec::len);
            side_file::remove(self.as_fd(), name, Widening::Always).map_err(|_| Errno::NOTEMPTY)?;
            removed.extend(contents.map(|contents| (name, contents)));
            Ok(())
        });
        swept.and_then(|()| remove()).inspect_err(|_| {
            for (name, contents) in removed {
                if let Err(error) = self.write_side_file(name, &contents, Durability::Synced) {
                    tracing::error!(%error, "could not put a side file back");
                }
            }
        })
    }
}
