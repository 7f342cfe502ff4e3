//! Tells by its contents whether an entry is this key's, where its name does not open.

use std::io::{ErrorKind, Result};

use wrapfs::{LowerEntry, LowerFile, LowerFolder, StoredName};

use crate::resolver::is_fault_of_one_file;

/// How many pages or blocks at the start of a file a listing tries, beside the last one.
pub(crate) const QUICK: u64 = 8;
/// How many are tried where no program waits for a listing. Another key's files must still stay cheap.
pub(crate) const THOROUGH: u64 = 64;
/// How many of a folder's entries are looked at.
const CHILDREN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// Something in it authenticates.
    Ours,
    /// It holds something, and none of that authenticates or can be read.
    Foreign,
    /// It is empty, or a special file.
    Blank,
}

/// A format's tests of contents.
pub(crate) trait ContentProbe {
    fn file(&self, file: &dyn LowerFile) -> Result<Ownership>;

    fn opens_link(&self, target: &[u8]) -> bool;

    /// `children` are its first entries.
    fn folder(&self, folder: &dyn LowerFolder, children: &[StoredName]) -> Result<Ownership>;

    /// Fails if the storage cannot read the entry.
    fn entry(&self, below: &dyn LowerFolder, stored: &StoredName) -> Result<Ownership> {
        let ownership = below.open_entry(stored).and_then(|entry| match entry {
            Some(LowerEntry::File(file)) => self.file(&*file),
            Some(LowerEntry::Folder(folder)) => self.folder(&*folder, &first_children(&*folder)?),
            Some(LowerEntry::Link(target)) if self.opens_link(&target) => Ok(Ownership::Ours),
            Some(LowerEntry::Link(_)) | None => Ok(Ownership::Foreign),
            Some(_) => Ok(Ownership::Blank),
        });
        ownership.or_else(|error| match error.kind() {
            ErrorKind::Unsupported | ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                Ok(Ownership::Foreign)
            }
            _ => Err(error),
        })
    }

    /// A fault of this one entry must not fail its folder's listing. Any other error does, so that
    /// a lack of descriptors cannot hide the entry.
    fn listed_entry(&self, below: &dyn LowerFolder, stored: &StoredName) -> Result<Ownership> {
        match self.entry(below, stored) {
            Err(error) if is_fault_of_one_file(&error) => Ok(Ownership::Foreign),
            ownership => ownership,
        }
    }
}

/// Tries the first `depth` and the last of a file's `count` pages or blocks. A failed read counts only if no other
/// one authenticates.
pub(crate) fn of_units(
    count: u64,
    depth: u64,
    mut is_authentic: impl FnMut(u64) -> Result<bool>,
) -> Result<Ownership> {
    let mut ownership = Ok(Ownership::Foreign);
    for index in (0..count.min(depth)).chain((count > depth).then(|| count - 1)) {
        match is_authentic(index) {
            Ok(true) => return Ok(Ownership::Ours),
            Ok(false) => {}
            Err(error) => ownership = Err(error),
        }
    }
    ownership
}

fn first_children(folder: &dyn LowerFolder) -> Result<Vec<StoredName>> {
    let mut children = Vec::new();
    let listed = folder.for_each(&mut |child| {
        children.push(child.clone());
        // Only an error ends a listing early.
        if children.len() < CHILDREN { Ok(()) } else { Err(ErrorKind::Other.into()) }
    });
    if children.len() < CHILDREN { listed.map(|()| children) } else { Ok(children) }
}
