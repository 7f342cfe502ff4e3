//! Tells by its contents whether an entry is this key's, where its name does not open.

use std::io::{ErrorKind, Result};

use wrapfs::{LowerEntry, LowerFile, LowerFolder, StoredName};

use crate::is_fault_of_one_file;

/// How many pages or blocks at the start of a file are tried, beside the last one.
const FIRST_UNITS: u64 = 8;
/// How many of a folder's entries are looked at.
const CHILDREN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// Something in it authenticates.
    Ours,
    /// It holds something, and none of that authenticates or can be read.
    Foreign,
    /// It is empty, or a special file.
    Blank,
}

/// A format's tests of contents.
pub(crate) trait Examiner {
    fn file(&self, file: &dyn LowerFile) -> Result<Evidence>;

    fn opens_link(&self, target: &[u8]) -> bool;

    /// `children` are its first entries.
    fn folder(&self, folder: &dyn LowerFolder, children: &[StoredName]) -> Result<Evidence>;

    /// A fault of this one entry must not fail its folder's listing. Any other error does, so that
    /// a lack of descriptors cannot hide the entry.
    fn examine(&self, below: &dyn LowerFolder, stored: &StoredName) -> Result<Evidence> {
        let evidence = below.open_entry(stored).and_then(|entry| match entry {
            Some(LowerEntry::File(file)) => self.file(&*file),
            Some(LowerEntry::Folder(folder)) => self.folder(&*folder, &first_children(&*folder)?),
            Some(LowerEntry::Link(target)) if self.opens_link(&target) => Ok(Evidence::Ours),
            Some(LowerEntry::Link(_)) | None => Ok(Evidence::Foreign),
            Some(_) => Ok(Evidence::Blank),
        });
        match evidence {
            Err(error)
                if is_fault_of_one_file(&error)
                    || matches!(
                        error.kind(),
                        ErrorKind::Unsupported | ErrorKind::NotFound | ErrorKind::PermissionDenied
                    ) =>
            {
                Ok(Evidence::Foreign)
            }
            evidence => evidence,
        }
    }
}

/// What a file of `count` pages or blocks shows, given the test of one.
pub(crate) fn of_units(count: u64, mut is_authentic: impl FnMut(u64) -> Result<bool>) -> Result<Evidence> {
    for index in (0..count.min(FIRST_UNITS)).chain((count > FIRST_UNITS).then(|| count - 1)) {
        if is_authentic(index)? {
            return Ok(Evidence::Ours);
        }
    }
    Ok(Evidence::Foreign)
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
