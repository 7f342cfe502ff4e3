//! Which entries of a source are to be copied.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use lowerfs::{StoredName, known_name};

use super::exclusions::Exclusions;

/// The entries of one folder.
pub(crate) enum Selection {
    All,
    /// For a mirror's clear source. Its survey examines each file, so the inventory only counts those, and finds neither
    /// their size nor their hard links.
    Except(Exclusions),
    Only(BTreeMap<StoredName, Selection>),
}

impl Selection {
    /// The entries with these stored paths, which must consist of plain names. With `recursive`, also all that they hold.
    pub(super) fn of(paths: &[PathBuf], recursive: bool) -> Self {
        let mut top = Self::Only(BTreeMap::new());
        for path in paths {
            let mut selection = &mut top;
            for name in path {
                if let Self::Only(names) = selection {
                    selection =
                        names.entry(known_name(name.as_bytes())).or_insert(Self::Only(BTreeMap::new()));
                }
            }
            if recursive {
                *selection = Self::All;
            }
        }
        top
    }

    /// What is selected in a subfolder that is selected itself.
    pub(super) fn within(&self, name: &StoredName) -> &Self {
        if let Self::Only(names) = self { &names[name] } else { self }
    }
}
