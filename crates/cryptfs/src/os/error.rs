//! The error of this module's functions, where an `io::Error` alone would not say what failed.

use std::io;
use std::path::{Path, PathBuf};

pub type OsResult<T> = Result<T, OsError>;

#[derive(Debug)]
pub enum OsError {
    /// `action` is a verb, such as "read".
    Path {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    Unmount {
        point: PathBuf,
        source: io::Error,
    },
    NoFusermount,
}

impl OsError {
    /// For `map_err`.
    pub(super) fn at(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Path { action, path: path.to_owned(), source }
    }
}
