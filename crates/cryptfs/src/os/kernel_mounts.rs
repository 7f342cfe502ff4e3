//! Asking the kernel about mounts, and having it remove one.

use std::io;
use std::path::Path;

use rustix::mount::{self, UnmountFlags};

use super::error::{OsError, OsResult};

/// This process's `mountinfo`.
pub fn table() -> OsResult<Vec<u8>> {
    let path = Path::new("/proc/self/mountinfo");
    std::fs::read(path).map_err(OsError::at("read", path))
}

/// Needs root. `lazily` takes it from under the programs inside it.
pub fn unmount(point: &Path, lazily: bool) -> io::Result<()> {
    let detach = if lazily { UnmountFlags::DETACH } else { UnmountFlags::empty() };
    Ok(mount::unmount(point, UnmountFlags::NOFOLLOW | detach)?)
}

/// Unmounts lazily, and ends a view's connection.
pub fn unmount_by_force(point: &Path) -> io::Result<()> {
    Ok(mount::unmount(point, UnmountFlags::NOFOLLOW | UnmountFlags::DETACH | UnmountFlags::FORCE)?)
}
