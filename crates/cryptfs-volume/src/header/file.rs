//! Reads one copy of a header from its file.

use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, HeaderError, MAX_LEN};
use lowerfs::StoredName;
use rustix::io::Errno;

use crate::names::{is_temp_name, temp_name};
use crate::{Error, HeaderFault, Location};

/// What was found at the path of a header, a spare or a copy.
#[derive(Debug)]
pub struct HeaderFile {
    path: PathBuf,
    /// `Ok(None)` if it is not a regular file.
    parsed: Result<Option<Result<Header, HeaderError>>, Errno>,
}

impl HeaderFile {
    pub(crate) fn read(location: &Location, path: PathBuf) -> Self {
        let bytes = location.resolve(&path).read_small(MAX_LEN);
        let bytes = bytes.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO));
        Self { parsed: bytes.map(|bytes| bytes.map(|bytes| Header::parse(&bytes))), path }
    }

    /// Where it lies.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The header, or why there is none. After the inner error the other copy may still serve. The outer one is final:
    /// the other copy could only be the same or out of date.
    pub fn contents(&self) -> Result<Result<&Header, HeaderFault>, Error> {
        let path = || self.path.clone();
        match &self.parsed {
            Ok(Some(Ok(header))) => Ok(Ok(header)),
            Ok(None) => Ok(Err(HeaderFault::NotAFile)),
            Err(Errno::NOENT) => Ok(Err(HeaderFault::Missing)),
            Err(errno) => Ok(Err(HeaderFault::Unreadable((*errno).into()))),
            Ok(Some(Err(error))) => match error.clone() {
                HeaderError::Damaged(damage) => Ok(Err(HeaderFault::Damaged(damage))),
                HeaderError::NewerFormat(format) => Err(Error::NewerFormat { path: path(), format }),
                HeaderError::Unsupported(feature) => Err(Error::Unsupported { path: path(), feature }),
                HeaderError::OverCap(cap) => Err(Error::OverCap { path: path(), cap }),
            },
        }
    }

    /// The header, if it is well formed and this version can use it.
    pub(crate) fn header(&self) -> Option<&Header> {
        self.contents().ok()?.ok()
    }

    /// The header, if its MAC shows that it was written with `key`.
    pub(crate) fn written_with(&self, key: &VolumeKey) -> Option<&Header> {
        self.header().filter(|header| header.verify(key.master.clone()).is_ok())
    }

    /// Whether `name` is that of a temporary file that was to become the header at `path`.
    pub fn is_temp_name(name: &StoredName, path: &Path) -> bool {
        is_temp_name(name, &temp_prefix(path))
    }

    /// A new such name.
    pub(super) fn temp_name(path: &Path) -> StoredName {
        temp_name(&temp_prefix(path))
    }
}

fn temp_prefix(path: &Path) -> Vec<u8> {
    [path.file_name().unwrap_or_default().as_encoded_bytes(), b"."].concat()
}

/// The error for a copy with this fault. One that cannot be read, most often for lack of permission, need not be damaged.
pub(crate) fn unusable(path: &Path, fault: HeaderFault) -> Error {
    match fault {
        HeaderFault::Unreadable(source) => Error::Io { path: path.into(), source },
        fault => Error::HeaderDamaged { path: path.into(), fault },
    }
}
