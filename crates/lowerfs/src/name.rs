//! The name of an entry on the lower storage.

use std::ffi::{OsStr, OsString};
use std::io::{Error, ErrorKind, Result};
use std::path::Path;

use rustix::fs::FileType;

use crate::ffi::{OsStrExt, OsStringExt};

/// The kernel's `NAME_MAX`.
pub const MAX_NAME_LEN: usize = 255;

/// The name of an entry in the level below. Clear names are plain [`OsStr`]s, so that mixing the
/// two does not compile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StoredName(Box<OsStr>);

impl StoredName {
    /// The name with these bytes.
    ///
    /// # Errors
    /// `InvalidInput` if `bytes` is empty, `.` or `..`, or holds a slash or a NUL.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let bytes = bytes.into();
        if !is_valid_name(&bytes) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a stored name is empty, . or .., or holds / or NUL",
            ));
        }
        Ok(Self(OsString::from_vec(bytes).into()))
    }

    /// The name's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The name as the standard library and system calls take it.
    pub fn as_os_str(&self) -> &OsStr {
        &self.0
    }
}

/// An entry of a listing.
#[derive(Clone, Debug)]
pub struct DirEntry {
    /// Its name.
    pub name: StoredName,
    /// Its `d_type`, which some storage leaves unknown.
    pub kind: FileType,
}

/// Whether `name` is a single component of a path, and so cannot lead out of its folder.
pub fn is_valid_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}

/// A name that the program has made itself.
///
/// # Panics
/// If it is not [valid](is_valid_name).
pub fn known_name(name: impl Into<Vec<u8>>) -> StoredName {
    StoredName::new(name).expect("the program makes only valid names")
}

/// The folder that holds `path`. For a bare name that is `.`.
pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
