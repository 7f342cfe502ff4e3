//! The lower storage in a browser: a folder that the page serves through WASI, for reading alone.
//!
//! Each item is the one of the same name on Linux, less what a browser does not show. It hands over regular files and
//! their folders, and so no links, modes, holes or xattrs.

mod dir;
mod file;
mod given_path;

use std::io::{Error, Result};

pub use dir::{Dir, Entries};
pub use file::{File, Status};
pub use given_path::GivenPath;
use rustix::io::Errno;

pub(crate) fn descriptor_limit() -> Option<u64> {
    None
}

fn read_only<T>() -> Result<T> {
    Err(Error::from(Errno::ROFS))
}

/// Calls on an open inode.
pub mod inode {
    use super::{Errno, File, Result};

    /// Fails as `readlink` does on a file that is no link.
    pub fn read_link(_: &File) -> Result<Vec<u8>> {
        Err(Errno::INVAL.into())
    }
}

/// Extended attributes, of which every file has none.
pub mod xattr {
    use super::{File, Result};
    use crate::Widening;

    /// The names of a file's xattrs.
    pub fn names(_: &File) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::new())
    }

    /// The value of an xattr, if the file has it.
    pub fn find(_: &File, _: &[u8], _: Widening) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}
