//! Write-protects the folder that a view is mounted on, which shows again however the view ends.
//!
//! What is saved there is not encrypted, so it is left with permission to read and nothing else. `fusermount3` mounts
//! only on a folder that its caller may enter and write to, so that is allowed again for the moment of mounting.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, StatVfsMountFlags, fchmod, fstat, fstatvfs, fsync};

use super::paths;

const WRITE: Mode = Mode::WUSR.union(Mode::WGRP).union(Mode::WOTH);
/// rsync, tar and `cp -a` make their destination writable if they can enter it.
const SEARCH: Mode = Mode::XUSR.union(Mode::XGRP).union(Mode::XOTH);

/// A mount point whose mode has been widened for its owner. Dropping this restores the mode.
pub struct MountPointDir {
    folder: OwnedFd,
    /// The mode to restore.
    mode: Option<Mode>,
}

impl MountPointDir {
    /// Makes it ready to be mounted on.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::allowing(path, Mode::WUSR | Mode::XUSR)
    }

    /// Lets its owner reach what it holds, and save nothing.
    pub fn enter(path: &Path) -> io::Result<Self> {
        Self::allowing(path, Mode::XUSR)
    }

    fn allowing(path: &Path, permission: Mode) -> io::Result<Self> {
        let folder = paths::open_folder(path)?;
        let mode = mode_of(&folder)?;
        // If this is another user's folder, the next step will tell whether it matters.
        let _ = fchmod(&folder, mode | permission);
        Ok(Self { folder, mode: Some(mode) })
    }

    /// Durably takes away all permission to write and search. Returns whether ordinary users are refused now.
    pub fn write_protect(mut self) -> bool {
        if let Some(mode) = self.mode.take() {
            let _ = fchmod(&self.folder, mode - WRITE - SEARCH).and_then(|()| fsync(&self.folder));
        }
        // Some storage keeps no modes, and yet lets `fchmod` succeed.
        mode_of(&self.folder).is_ok_and(|mode| !mode.intersects(WRITE))
            || fstatvfs(&self.folder).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    /// Leaves it fit for another program to mount on.
    pub fn leave_writable(mut self) {
        self.mode = None;
    }
}

impl Drop for MountPointDir {
    fn drop(&mut self) {
        if let Some(mode) = self.mode {
            let _ = fchmod(&self.folder, mode);
        }
    }
}

fn mode_of(folder: &OwnedFd) -> io::Result<Mode> {
    Ok(Mode::from_raw_mode(fstat(folder)?.st_mode))
}
