//! Paths that the page has given.

use std::io::Result;
use std::path::{Path, PathBuf};

use super::dir::Dir;
use super::file::{Status, read_small};

/// A path, and the folder that it starts from.
#[derive(Clone, Copy)]
pub struct GivenPath<'a> {
    base: &'a Path,
    path: &'a Path,
}

impl<'a> GivenPath<'a> {
    /// A path from the top of the page's tree.
    pub fn new(path: &'a Path) -> Self {
        Self { base: Path::new("/"), path }
    }

    /// A path from `base`. An empty one is `base` itself.
    pub fn from_dir(base: &'a Dir, path: &'a Path) -> Self {
        Self { base: &base.path, path }
    }

    /// Opens the folder that it leads to.
    pub fn open_dir(self) -> Result<Dir> {
        Dir::at(self.whole(), None)
    }

    /// The status of what it leads to.
    pub fn status(self) -> Result<Status> {
        Status::at(&self.whole())
    }

    /// The same, since there are no links.
    pub fn link_status(self) -> Result<Status> {
        self.status()
    }

    /// As [`Dir::read_small`].
    pub fn read_small(self, limit: usize) -> Result<Option<Vec<u8>>> {
        read_small(&self.whole(), limit)
    }

    fn whole(self) -> PathBuf {
        self.base.join(self.path)
    }
}
