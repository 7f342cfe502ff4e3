//! Nothing can be mounted.

use std::io::{ErrorKind, Result};
use std::os::fd::OwnedFd;
use std::path::Path;

use crate::MountOptions;

pub use self::mount_directly as mount;

pub fn mount_directly(_: &Path, _: &MountOptions) -> Result<OwnedFd> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) fn detach(_: &Path) -> Result<()> {
    Err(ErrorKind::Unsupported.into())
}
