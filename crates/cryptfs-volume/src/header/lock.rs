//! Lets one process at a time write a header and its spare.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use lowerfs::locks::{LockKind, try_flock};
use lowerfs::parent_of;
use rustix::io::Errno;

use crate::Location;
use crate::diagnostic::{Cause, Diagnostic, Result, escape};

/// Whoever can read the folder can take its lock, and must not be able to hold up a login for ever. `flock` has no
/// timeout, so the lock is polled.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// A `flock` on the folder that holds the header, since the file itself is replaced. It leaves nothing on
/// the disk, and goes with its process.
pub struct HeaderLock {
    _dir: OwnedFd,
}

impl HeaderLock {
    /// Waits for the lock, and fails with [`Cause::HeaderBusy`] after 20 seconds.
    pub fn take(location: &Location) -> Result<Self> {
        let given = location.header_path();
        let path = follow_links(location, &given).unwrap_or(given);
        let parent = parent_of(&path);
        let dir = location.resolve(parent).open_dir().and_then(|dir| dir.open_for_reading());
        let (dir, began) = (dir.map_err(Diagnostic::at(parent))?, Instant::now());
        // On storage without locks, only the comparison before the rename guards the header.
        while !try_flock(dir.as_fd(), LockKind::Write).unwrap_or(true) {
            if began.elapsed() > LOCK_TIMEOUT {
                return Err(header_busy(&path));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { _dir: dir })
    }
}

/// Follows symbolic links in the last component of `path` only. The result need not exist.
pub(super) fn follow_links(location: &Location, path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        match location.resolve(&path).open_parent().and_then(|(dir, name)| dir.read_link(&name)) {
            Ok(target) => path = parent_of(&path).join(OsStr::from_bytes(&target)),
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
                return Ok(path);
            }
            Err(error) => return Err(error),
        }
    }
    Err(Errno::LOOP.into())
}

pub(crate) fn header_busy(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("another program is changing the header {}", escape(path)),
        "wait until that has ended, then try again",
    )
    .with_cause(Cause::HeaderBusy)
}
