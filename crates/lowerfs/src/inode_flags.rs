//! The flags that `chattr` sets.

use std::os::fd::AsFd;

use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
use rustix::io::Result;

use crate::errno::retry;

/// Whether the inode is immutable or append-only. Not even root can then rename or remove it, or an entry in it.
pub fn is_undeletable(fd: impl AsFd) -> Result<bool> {
    let status = retry(|| statx(&fd, c"", AtFlags::EMPTY_PATH, StatxFlags::empty()))?;
    Ok(status.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND))
}
