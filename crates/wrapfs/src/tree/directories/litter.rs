//! Removes a directory that holds nothing but *litter*: hidden files that the layer allows to be deleted.

use std::io::Result;
use std::os::fd::AsFd;

use lowerfs::{Widening, side_file};
use rustix::io::Errno;

use super::Directories;
use crate::tree::dir_ref::DirRef;
use crate::{Durability, Layer, LowerFolder, StoredName};

/// If the directory stays after all, files up to this size are put back.
const MAX_RESTORED_FILE: usize = 8 << 10;
/// No more than this is put back in all.
const MAX_RESTORED: usize = 16 << 20;

impl<L: Layer> Directories<L> {
    /// Runs `remove`, and again if nothing but litter kept the directory `stored` from going.
    pub(super) fn retry_without_litter(
        &self,
        parent: &DirRef<'_, L>,
        stored: &StoredName,
        remove: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let refusal = match remove() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOTEMPTY | Errno::EXIST)) => {
                error
            }
            result => return result,
        };
        let Some(status) = parent.status_of(stored)? else { return Err(refusal) };
        let node = self.acquire(parent, stored, status)?.0;
        let id = node.id;
        let result = match DirRef::open(&self.sb, node).and_then(|dir| Ok((list_litter(&dir)?, dir))) {
            Ok((litter, dir)) => without_litter(&dir, &litter, remove),
            Err(_) => Err(refusal),
        };
        self.forget(id, 1);
        result
    }
}

/// Gives all entries, or fails if one is not litter.
fn list_litter<L: Layer>(dir: &DirRef<'_, L>) -> Result<Vec<StoredName>> {
    let mut litter = Vec::new();
    dir.for_each(&mut |name| {
        // Whatever the layer says, nothing that programs can see is deleted.
        if !dir.call_layer(|layer, state| layer.is_litter(state, dir, name))?
            || matches!(dir.clear_name(name), Ok(Some(_)))
        {
            return Err(Errno::NOTEMPTY.into());
        }
        litter.push(name.clone());
        Ok(())
    })?;
    Ok(litter)
}

/// Deletes the litter and runs `remove`. After a failure it puts the litter back: a directory that stays may need its side
/// files, as may an entry that has just arrived in it.
fn without_litter<L: Layer>(
    dir: &DirRef<'_, L>,
    litter: &[StoredName],
    remove: impl Fn() -> Result<()>,
) -> Result<()> {
    let (mut removed, mut room) = (Vec::new(), MAX_RESTORED);
    let swept = litter.iter().try_for_each(|name| {
        let contents = match dir.read_side_file(name, MAX_RESTORED_FILE.min(room)) {
            // A file that can never be read is lost already, and must not keep the directory.
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::IO | Errno::ACCESS)) => None,
            read => read?,
        };
        room -= contents.as_ref().map_or(0, Vec::len);
        side_file::remove(dir.as_fd(), name, Widening::Always).map_err(|_| Errno::NOTEMPTY)?;
        removed.extend(contents.map(|contents| (name, contents)));
        Ok(())
    });
    swept.and_then(|()| remove()).inspect_err(|_| {
        for (name, contents) in removed {
            if let Err(error) = dir.write_side_file(name, &contents, Durability::Synced) {
                tracing::error!(%error, "could not put a side file back");
            }
        }
    })
}
