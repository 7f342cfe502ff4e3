//! Where a view is mounted.

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use lowerfs::{Status, device_of, is_one_inode};
use rustix::fs::{Mode, OFlags};

use crate::sys::mounts;

const READAHEAD_KIB: u32 = 4096;

#[derive(Clone)]
pub(super) struct Place {
    /// `None` if the view is in another mount namespace.
    pub(super) path: Option<PathBuf>,
    /// The view's device, as major and minor number.
    pub(super) device: (u32, u32),
}

impl Place {
    /// Something else may have been mounted there since.
    fn is_ours(&self) -> bool {
        self.path.as_ref().is_some_and(|path| device_of(path).is_ok_and(|device| device == self.device))
    }

    /// The view's root, if it can be reached and lets us in.
    pub(super) fn open(&self) -> Option<File> {
        File::open(self.path.as_ref().filter(|_| self.is_ours())?).ok()
    }

    /// Leaves alone whatever else is there by now.
    pub(super) fn detach(&self) -> Result<()> {
        self.path.as_deref().filter(|_| self.is_ours()).map_or(Ok(()), mounts::detach)
    }

    /// The kernel caps what FUSE negotiates at 128 KiB. Only root can raise that.
    pub(super) fn raise_readahead(&self) {
        let (major, minor) = self.device;
        let _ = std::fs::write(
            format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb"),
            READAHEAD_KIB.to_string(),
        );
    }
}

/// A view inside its lower folder would hold itself, and requests would wait for each other.
pub(super) fn check(lower: BorrowedFd<'_>, view: &Path) -> Result<()> {
    if !view.metadata()?.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    let identity = Status::of(lower)?.identity;
    let is_lower = |path| {
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).is_ok_and(|it| {
            Status::of(it.as_fd()).is_ok_and(|it| it.identity == identity)
                && is_one_inode(it.as_fd(), lower) != Some(false)
        })
    };
    if view.ancestors().skip(1).any(is_lower) {
        return Err(Error::new(ErrorKind::InvalidInput, "the view lies inside the lower folder"));
    }
    Ok(())
}
