//! Finds unencrypted files in a lower folder.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;

use cryptfs_volume::Naming;
use serde::{Deserialize, Serialize};

use crate::output::{NAMED, escape};
use crate::warning::Warning;

/// The unencrypted entries at the top of a lower folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClearFiles {
    pub count: usize,
    /// A few of the names, escaped.
    pub first: Vec<String>,
}

impl ClearFiles {
    /// Looks through `lower`. A folder that cannot be listed gives no warning. Nor do `header_entries`:
    /// moved into the view, the key would be locked inside its own volume.
    pub fn find(lower: impl AsFd, naming: Naming, header_entries: &[OsString]) -> Self {
        let mut names = cryptfs_volume::clear_files(lower.as_fd(), naming).unwrap_or_default();
        names.retain(|name| !header_entries.contains(name));
        Self { count: names.len(), first: names.iter().take(NAMED).map(escape).collect() }
    }

    /// The warning about them, if there are any in `dir`.
    pub fn warning<'a>(&'a self, dir: &'a Path) -> Option<Warning<'a>> {
        (self.count > 0).then_some(Warning::ClearFiles { dir, found: self })
    }
}
