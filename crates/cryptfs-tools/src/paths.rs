//! How a report names an entry.

use std::ffi::OsStr;
use std::path::PathBuf;

use lowerfs::StoredName;

/// An entry's path in clear names and in stored ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    /// Its path in the view, which is `.` for the root. A damaged name appears as the one that a repair
    /// would give. A header has none.
    pub clear: Option<PathBuf>,
    /// Its path from the lower folder. An outside header has the path that it was given by.
    pub stored: PathBuf,
}

impl Paths {
    /// Those of an entry in this folder.
    pub(crate) fn join(&self, stored: &StoredName, clear: Option<&OsStr>) -> Self {
        Self {
            clear: self.clear.as_ref().zip(clear).map(|(folder, name)| folder.join(name)),
            stored: self.stored.join(stored.as_os_str()),
        }
    }
}

/// The paths of the top of a tree, which are both empty.
pub(crate) fn top_paths() -> Paths {
    Paths { clear: Some(PathBuf::new()), stored: PathBuf::new() }
}
