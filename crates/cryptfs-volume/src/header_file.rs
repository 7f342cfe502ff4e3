//! Reading one copy of a header from its file.

use std::io;
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{self, Header, HeaderError};
use rustix::fs::CWD;

use crate::disk::{Links, read_regular};
use crate::{Error, HeaderFault, Location};

/// The inner error leaves room for the other copy. The outer one is final: the other copy could
/// only be the same or out of date.
pub fn load(path: &Path) -> Result<Result<Header, HeaderFault>, Error> {
    let bytes = match read_regular(CWD, path, Links::Follow, header::MAX_LEN) {
        Ok(Some(bytes)) => bytes,
        Ok(None) => return Ok(Err(HeaderFault::NotAFile)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Err(HeaderFault::Missing)),
        Err(error) => return Ok(Err(HeaderFault::Unreadable(error))),
    };
    let path = path.into();
    match Header::parse(&bytes) {
        Ok(header) => Ok(Ok(header)),
        Err(HeaderError::Damaged(damage)) => Ok(Err(HeaderFault::Damaged(damage))),
        Err(HeaderError::NewerFormat(format)) => Err(Error::NewerFormat { path, format }),
        Err(HeaderError::Unsupported(feature)) => Err(Error::Unsupported { path, feature }),
        Err(HeaderError::OverCap(cap)) => Err(Error::OverCap { path, cap }),
    }
}

/// A header that cannot be read, most often for lack of permission, need not be damaged.
pub fn unusable(path: PathBuf, fault: HeaderFault) -> Error {
    match fault {
        HeaderFault::Unreadable(source) => Error::Io { path, source },
        fault => Error::HeaderDamaged { path, fault },
    }
}

/// Whether either copy of the header was written with `key`.
pub fn vouches_for(location: &Location, key: &VolumeKey) -> bool {
    written_with(location, key).is_some()
}

/// The first such copy.
pub fn written_with(location: &Location, key: &VolumeKey) -> Option<Header> {
    [location.header_path(), location.spare_path()].iter().find_map(|path| load_if_written_with(path, key))
}

pub fn load_if_written_with(path: &Path, key: &VolumeKey) -> Option<Header> {
    load(path).ok()?.ok().filter(|header| header.verify(key.master.clone()).is_ok())
}
