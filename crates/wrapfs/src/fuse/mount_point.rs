//! Where a view is mounted.

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use lowerfs::{Dir, Status, Widening, device_of, is_one_inode};
use rustix::fs::{major, makedev, minor};

use super::mount_call;
use super::options::MountOptions;

const READAHEAD_KIB: u32 = 4096;

/// Where a view is to be.
pub enum MountTarget<'a> {
    /// On this folder.
    Dir(&'a Path),
    /// Another process has mounted it, in a mount namespace of its own. It is never detached. That
    /// process must call [`await_workers`](super::threads::await_workers).
    Mounted {
        /// The open `/dev/fuse`, from which nothing has been read.
        connection: OwnedFd,
        /// The view's device number.
        device: u64,
    },
}

#[derive(Clone)]
pub(super) struct MountPoint {
    /// `None` if the view is in another mount namespace.
    pub(super) path: Option<PathBuf>,
    pub(super) device: u64,
}

impl MountTarget<'_> {
    /// A view inside its lower folder would contain itself, and requests would wait for each other.
    pub(super) fn check(&self, lower: BorrowedFd<'_>) -> Result<()> {
        let Self::Dir(view) = self else { return Ok(()) };
        let view = view.canonicalize()?;
        if !view.metadata()?.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        let identity = Status::of(lower)?.identity;
        let is_lower = |dir: Dir| {
            Status::of(&dir).is_ok_and(|status| status.identity == identity)
                && is_one_inode(dir.as_fd(), lower) != Some(false)
        };
        if view.ancestors().skip(1).any(|path| Dir::open(path, Widening::Never).is_ok_and(is_lower)) {
            return Err(Error::new(ErrorKind::InvalidInput, "the view lies inside the lower folder"));
        }
        Ok(())
    }

    /// Mounts the view if need be, and returns its open `/dev/fuse`.
    pub(super) fn connect(self, options: &MountOptions) -> Result<(OwnedFd, MountPoint)> {
        Ok(match self {
            Self::Dir(view) => {
                let view = view.canonicalize()?;
                let connection = mount_call::mount_unserved(&view, options)?;
                let (major, minor) = device_of(&view).inspect_err(|_| _ = mount_call::detach(&view))?;
                (connection, MountPoint { device: makedev(major, minor), path: Some(view) })
            }
            Self::Mounted { connection, device } => (connection, MountPoint { device, path: None }),
        })
    }
}

impl MountPoint {
    /// Opens the view's root, if it can be reached and lets this process in.
    pub(super) fn open(&self) -> Option<File> {
        File::open(self.current_path()?).ok()
    }

    pub(super) fn detach(&self) -> Result<()> {
        self.current_path().map_or(Ok(()), mount_call::detach)
    }

    /// The kernel caps the readahead that FUSE negotiates at 128 KiB. Only root can raise that.
    pub(super) fn raise_readahead(&self) {
        let setting = format!("/sys/class/bdi/{}:{}/read_ahead_kb", major(self.device), minor(self.device));
        let _ = std::fs::write(setting, READAHEAD_KIB.to_string());
    }

    /// The path, unless something else has been mounted there since.
    pub(super) fn current_path(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| device_of(path) == Ok((major(self.device), minor(self.device))))
    }
}
