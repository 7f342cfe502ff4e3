//! Where a mirror has work to do, so that its copy can pass over the rest.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;

use lowerfs::{Identity, Status};
use parking_lot::Mutex;

use super::dir_pair::DirPair;
use super::inventory::DirIndex;
use super::quick_check::QuickCheck;
use super::report::Workload;

/// What a folder needs. Its subfolders have needs of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DirWork {
    /// It is up to date, and is not touched.
    Nothing,
    /// It or one of its entries is not.
    Copy,
    /// It has been reported, and stays as it is with all that it holds.
    Skip,
}

pub(super) struct MirrorPlan {
    pub(super) check: QuickCheck,
    /// One for each folder of the inventory.
    pub(super) dirs: Mutex<Vec<DirWork>>,
    /// Outdated copies with several names. Replacing one name moves the ctime, and the others would then pass the check.
    pub(super) outdated_links: HashSet<Identity>,
    /// Without folders, and without the files that are up to date.
    pub(super) workload: Workload,
}

impl MirrorPlan {
    pub(super) fn work(&self, index: DirIndex) -> DirWork {
        self.dirs.lock()[index as usize]
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.dirs.lock().contains(&DirWork::Copy)
    }

    /// As [`QuickCheck::has_contents`].
    pub(super) fn has_contents(&self, original: &Status, copy: &Status) -> bool {
        self.check.has_contents(original, copy) && !self.outdated_links.contains(&copy.identity)
    }

    /// Whether the target of `pair` has a copy by this name that needs nothing.
    pub(super) fn is_current(&self, pair: &DirPair, name: &OsStr, original: &Status) -> io::Result<bool> {
        if pair.is_new {
            return Ok(false);
        }
        let stored = pair.target.stored_name(name)?;
        let is_current = |copy: Status| {
            self.check.is_current(original, &copy) && !self.outdated_links.contains(&copy.identity)
        };
        // Only plain names can differ in nothing but case.
        Ok(pair.target.lower.status_of(&stored)?.is_some_and(is_current)
            && !(stored.as_os_str() == name && pair.differs_in_case(&stored)?))
    }
}
